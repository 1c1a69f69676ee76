#pragma once

#include <fmt/core.h>

#include <braid/log.hpp>

namespace braid {

/// Formats only if the level is enabled. Safe on the data path: it never throws.
template <class... Args>
void logf(LogLevel level, fmt::format_string<Args...> format, Args&&... args) noexcept {
    if (!log_enabled(level)) return;
    try {
        log(level, fmt::format(format, std::forward<Args>(args)...));
    } catch (const std::exception& error) {
        log(level, error.what());
    }
}

/// Throws Error if BRAID_LOG is set to something that is no level, unless set_log_level() has overridden it.
void check_log_setting();

}  // namespace braid
