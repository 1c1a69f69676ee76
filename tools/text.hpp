// Names that come from elsewhere, such as those of hosts and devices, can hold any bytes.
#pragma once

#include <string>
#include <string_view>

namespace braid::tools {

/// Safe for a terminal: U+FFFD stands for each control character, and for each byte that is not UTF-8.
std::string printable(std::string_view text);

/// Printable, and safe as the content of an HTML element or of a quoted attribute.
std::string escape_html(std::string_view text);

}  // namespace braid::tools
