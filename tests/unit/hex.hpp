// Bytes as the tests spell them: hex digits, with spaces between fields.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include <braid/types.hpp>

namespace braid::test {

inline std::string hex(ConstBytes bytes) {
    std::string digits;
    for (const std::byte byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned>(byte));
    return digits;
}

/// Without the spaces, and filled with zeros up to `size` bytes.
inline std::string spelled(std::string digits, std::size_t size = 0) {
    std::erase(digits, ' ');
    digits.resize(std::max(digits.size(), 2 * size), '0');
    return digits;
}

inline std::vector<std::byte> from_hex(const std::string& text) {
    const std::string digits = spelled(text);
    std::vector<std::byte> bytes;
    for (std::size_t at = 0; at < digits.size(); at += 2)
        bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(at, 2), nullptr, 16)));
    return bytes;
}

inline ConstBytes bytes_of(std::string_view text) {
    return std::as_bytes(std::span(text));
}

}  // namespace braid::test
