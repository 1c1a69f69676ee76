#include "driver/log.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>

#include <braid/status.hpp>

#include "driver/text.hpp"

namespace braid {
namespace {

constexpr std::array<const char*, 5> level_names = {"off", "error", "warn", "info", "debug"};

std::optional<LogLevel> level_from_environment() {
    const std::string wanted = fold(environment("BRAID_LOG"));
    if (wanted.empty()) return LogLevel::warn;
    for (std::size_t i = 0; i < level_names.size(); ++i) {
        if (wanted == level_names[i]) return static_cast<LogLevel>(i);
    }
    return std::nullopt;
}

std::atomic<LogLevel>& current_level() {
    static std::atomic<LogLevel> level{level_from_environment().value_or(LogLevel::warn)};
    return level;
}

}  // namespace

void check_log_setting() {
    if (level_from_environment()) return;
    throw Error(Status::invalid_argument,
                fmt::format("BRAID_LOG is '{}'; the choices are off, error, warn, info and debug",
                            environment("BRAID_LOG")));
}

void set_log_level(LogLevel level) noexcept {
    current_level().store(level, std::memory_order_relaxed);
}

bool log_enabled(LogLevel level) noexcept {
    return level != LogLevel::off && level <= current_level().load(std::memory_order_relaxed);
}

void log(LogLevel level, std::string_view line) noexcept {
    if (!log_enabled(level)) return;
    std::array<char, 48> prefix{};
    const int length = std::snprintf(prefix.data(), prefix.size(), "braid[%d] %s: ", getpid(),
                                     level_names[static_cast<std::size_t>(level)]);
    char newline = '\n';
    // One call, so that the lines of several ranks do not mix.
    const std::array<iovec, 3> parts = {{{prefix.data(), static_cast<std::size_t>(length)},
                                         {const_cast<char*>(line.data()), line.size()},
                                         {&newline, 1}}};
    [[maybe_unused]] const ssize_t written = writev(STDERR_FILENO, parts.data(), parts.size());
}

}  // namespace braid
