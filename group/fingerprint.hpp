#pragma once

#include <string>

#include <braid/address.hpp>

namespace braid::group {

/// FNV-1a, which is the same on every host and in every build.
class Fingerprint {
public:
    Fingerprint& add(std::uint64_t number) { return mix(std::as_bytes(std::span(&number, 1))); }
    Fingerprint& add(const std::string& text) { return add(text.size()).mix(std::as_bytes(std::span(text))); }
    Fingerprint& add(const Address& address) { return mix(address.bytes()); }

    template <class Range>
    Fingerprint& add_all(const Range& range) {
        for (const auto& item : range) add(item);
        return *this;
    }

    std::uint64_t value() const { return value_; }

private:
    Fingerprint& mix(ConstBytes bytes) {
        constexpr std::uint64_t prime = 0x100000001b3;
        for (const std::byte byte : bytes) value_ = (value_ ^ std::to_integer<std::uint64_t>(byte)) * prime;
        return *this;
    }

    std::uint64_t value_ = 0xcbf29ce484222325;
};

}  // namespace braid::group
