#include "tools/sizes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <stdexcept>

namespace braid::tools {
namespace {

constexpr std::array units = {"B", "KiB", "MiB", "GiB", "TiB"};

/// In lower case, without spaces.
std::string folded(std::string_view text) {
    std::string result;
    for (const unsigned char letter : text) {
        if (!std::isspace(letter)) result += static_cast<char>(std::tolower(letter));
    }
    return result;
}

void append_range(std::vector<std::uint64_t>& sizes, std::string_view item) {
    const std::size_t colon = item.find(':');
    const std::uint64_t from = parse_size(item.substr(0, colon));
    const std::uint64_t to = colon == std::string_view::npos ? from : parse_size(item.substr(colon + 1));
    if (from > to) throw std::runtime_error(fmt::format("the sizes '{}' run backwards; write FROM:TO", item));
    for (std::uint64_t size = from; size < to; size = std::max<std::uint64_t>(2 * size, 1)) {
        sizes.push_back(size);
        if (size > to / 2) break;  // To double it might overflow.
    }
    sizes.push_back(to);
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
    const std::string plain = folded(text);
    std::uint64_t number = 0;
    const auto [rest, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
    const std::string suffix = rest;
    for (std::size_t power = 0; error == std::errc() && power < units.size(); ++power) {
        const std::string unit = folded(units[power]);
        const std::string letter = power == 0 ? "" : unit.substr(0, 1);
        const bool matches = suffix == unit || suffix == letter || suffix == letter + "b";
        if (matches && number <= UINT64_MAX >> 10 * power) return number << 10 * power;
    }
    throw std::runtime_error(fmt::format("'{}' is not a size; write it like 512, 4k or 2m", text));
}

std::vector<std::uint64_t> parse_sizes(std::string_view text) {
    std::vector<std::uint64_t> sizes;
    for (std::size_t start = 0; start <= text.size();) {
        const std::size_t end = std::min(text.find(',', start), text.size());
        const std::string_view item = text.substr(start, end - start);
        const bool follows_last_comma = start > 0 && end == text.size();
        if (!follows_last_comma || !folded(item).empty()) append_range(sizes, item);
        start = end + 1;
    }
    return sizes;
}

std::string format_size(std::uint64_t bytes) {
    std::size_t power = 0;
    for (; bytes >= 1024 && bytes % 1024 == 0 && power + 1 < units.size(); ++power) bytes /= 1024;
    return fmt::format("{} {}", bytes, units[power]);
}

}  // namespace braid::tools
