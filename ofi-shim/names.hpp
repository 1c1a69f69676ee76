// Provider names. The preload shares this file, and so it needs nothing from the C++ runtime.
#pragma once

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace braid::ofi {

inline constexpr std::string_view own_name = "braid";
/// The utility provider whose place Braid takes, to answer to "tcp;ofi_rxm" and "verbs;ofi_rxm".
inline constexpr std::string_view layer_name = "ofi_rxm";
inline constexpr std::string_view default_replaced = "efa,verbs,tcp";
/// Braid's own name, the layer's, and those in BRAID_REPLACE.
inline constexpr std::size_t max_names = 16;

inline std::string_view variable(const char* name) noexcept {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

inline bool same_name(std::string_view left, std::string_view right) noexcept {
    return left.size() == right.size() && strncasecmp(left.data(), right.data(), left.size()) == 0;
}

/// Takes the first item off a list. Empty at its end.
inline std::string_view take_item(std::string_view& list, std::string_view separators = ",; \t") noexcept {
    list.remove_prefix(std::min(list.find_first_not_of(separators), list.size()));
    const std::string_view item(list.data(), std::min(list.find_first_of(separators), list.size()));
    list.remove_prefix(item.size());
    return item;
}

/// Whether a list such as "efa,tcp;ofi_rxm" has this name in it. A list of exclusions has none.
inline bool mentions(std::string_view list, std::string_view name) noexcept {
    if (list.starts_with('^')) return false;
    for (auto item = take_item(list); !item.empty(); item = take_item(list)) {
        if (same_name(item, name)) return true;
    }
    return false;
}

}  // namespace braid::ofi
