#include "driver/text.hpp"

#include <charconv>
#include <cstdlib>
#include <map>

namespace braid {

std::string_view trim(std::string_view text) {
    constexpr std::string_view spaces = " \t\r\n";
    const std::size_t first = text.find_first_not_of(spaces);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(spaces) - first + 1);
}

std::string fold(std::string_view text) {
    std::string folded(trim(text));
    for (char& letter : folded) {
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    return folded;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> pieces;
    for (;;) {
        const std::size_t end = text.find(separator);
        pieces.push_back(trim(text.substr(0, end)));
        if (end == std::string_view::npos) return pieces;
        text.remove_prefix(end + 1);
    }
}

std::optional<std::uint64_t> parse_number(std::string_view text, int base) {
    text = trim(text);
    std::uint64_t value = 0;
    const char* end = text.data() + text.size();
    const auto result = std::from_chars(text.data(), end, value, base);
    if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
    return value;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
    const std::string plain = fold(text);
    const std::size_t digits = std::min(plain.find_first_not_of("0123456789"), plain.size());
    const std::optional<std::uint64_t> number = parse_number(plain.substr(0, digits));
    const std::string unit = fold(plain.substr(digits));
    if (unit.empty() || unit == "b") return number;
    const std::size_t index = std::string_view("kmgt").find(unit[0]);
    const bool is_known = index != std::string_view::npos &&
                          (unit.size() == 1 || unit.substr(1) == "b" || unit.substr(1) == "ib");
    if (!number || !is_known) return std::nullopt;
    const std::size_t shift = 10 * (index + 1);
    return *number <= UINT64_MAX >> shift ? std::optional(*number << shift) : std::nullopt;
}

std::optional<Milliseconds> parse_duration(std::string_view text) {
    const std::map<std::string, double> units = {{"", 1},      {"us", 1e-3}, {"ms", 1},     {"s", 1e3},
                                                 {"sec", 1e3}, {"m", 60e3},  {"min", 60e3}, {"h", 3600e3}};
    text = trim(text);
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
    const auto unit = units.find(fold(text.substr(digits.size())));
    double number = 0;
    const auto result = std::from_chars(digits.begin(), digits.end(), number);
    if (result.ec != std::errc{} || result.ptr != digits.end() || unit == units.end()) return std::nullopt;
    return Milliseconds(number * unit->second);
}

std::string environment(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

}  // namespace braid
