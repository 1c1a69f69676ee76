// Sizes in bytes, as people write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace braid::tools {

/// Reads "4096", "4k" or "4 KiB". Throws.
std::uint64_t parse_size(std::string_view text);

/// Reads a list such as "0,8,1k:64k", where FROM:TO doubles from one to the other. Throws.
std::vector<std::uint64_t> parse_sizes(std::string_view text);

/// In the largest binary unit that loses nothing: "1500 B", "4 KiB".
std::string format_size(std::uint64_t bytes);

}  // namespace braid::tools
