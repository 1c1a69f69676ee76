// Braid logs to standard error, or to a sink. BRAID_LOG sets the level; the default is warn.
#pragma once

#include <functional>
#include <string_view>

#include <braid/types.hpp>

namespace braid {

enum class LogLevel : std::uint8_t { off, error, warn, info, debug };

/// Overrides BRAID_LOG for the whole process.
BRAID_API void set_log_level(LogLevel level) noexcept;

/// Gets each line of an enabled level, with no prefix or newline. Calls come one at a time, from any thread
/// and often inside a domain's lock, so it must not wait for Braid or call into it. If it throws, the line
/// goes to standard error.
using LogSink = std::function<void(LogLevel level, std::string_view line)>;

/// Replaces standard error for the whole process; null restores it. On return, the previous sink has had its
/// last call.
BRAID_API void set_log_sink(LogSink sink);

BRAID_API bool log_enabled(LogLevel level) noexcept;

/// Writes one line, if the level is enabled.
BRAID_API void log(LogLevel level, std::string_view line) noexcept;

}  // namespace braid
