// Braid logs to standard error. BRAID_LOG sets the level; the default is warn.
#pragma once

#include <string_view>

#include <braid/types.hpp>

namespace braid {

enum class LogLevel : std::uint8_t { off, error, warn, info, debug };

/// Overrides BRAID_LOG for the whole process.
BRAID_API void set_log_level(LogLevel level) noexcept;

BRAID_API bool log_enabled(LogLevel level) noexcept;

/// Writes one line, if the level is enabled.
BRAID_API void log(LogLevel level, std::string_view line) noexcept;

}  // namespace braid
