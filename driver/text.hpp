// Reading settings as people type them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

std::string_view trim(std::string_view text);

/// Trimmed, and in lower case.
std::string fold(std::string_view text);

/// The trimmed pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Empty unless the whole text, spaces aside, is one number.
std::optional<std::uint64_t> parse_number(std::string_view text, int base = 10);

/// Likewise for a number of bytes: "4096", "4k" or "4 KiB".
std::optional<std::uint64_t> parse_size(std::string_view text);

using Milliseconds = std::chrono::duration<double, std::milli>;

/// Likewise for a time: "500ms" or "1.5 s". A number alone is in milliseconds.
std::optional<Milliseconds> parse_duration(std::string_view text);

/// The variable's value, or an empty string.
std::string environment(const char* name);

}  // namespace braid
