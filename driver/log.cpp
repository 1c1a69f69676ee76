#include "driver/log.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>

#include <braid/status.hpp>

#include "driver/per_process.hpp"
#include "driver/text.hpp"

namespace braid {
namespace {

constexpr std::array<const char*, 5> level_names = {"off", "error", "warn", "info", "debug"};

std::optional<LogLevel> level_from_environment() {
    const std::string wanted = fold(environment("BRAID_LOG"));
    if (wanted.empty() || wanted == "warning") return LogLevel::warn;
    for (std::size_t i = 0; i < level_names.size(); ++i) {
        if (wanted == level_names[i]) return static_cast<LogLevel>(i);
    }
    return std::nullopt;
}

std::atomic<LogLevel>& current_level() {
    static std::atomic<LogLevel> level{level_from_environment().value_or(LogLevel::warn)};
    return level;
}

constinit std::atomic<bool> is_level_overridden = false;

/// Never destroyed, since other threads may log while the process exits.
constinit std::atomic<LogSink*> current_sink = nullptr;
thread_local bool is_in_sink = false;

struct SinkLock {
    std::mutex mutex;
};

bool write_to_sink(LogLevel level, std::string_view line) noexcept {
    if (current_sink == nullptr || is_in_sink) return false;
    is_in_sink = true;
    bool is_written = false;
    try {
        const std::lock_guard lock(driver::per_process<SinkLock>().mutex);
        const LogSink* sink = current_sink;
        if (sink != nullptr) (*sink)(level, line);
        is_written = sink != nullptr;
    } catch (...) {
        is_written = false;
    }
    is_in_sink = false;
    return is_written;
}

void write_to_standard_error(LogLevel level, std::string_view line) noexcept {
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

}  // namespace

void check_log_setting() {
    if (is_level_overridden || level_from_environment()) return;
    throw Error(Status::invalid_argument,
                fmt::format("BRAID_LOG is '{}'; the choices are off, error, warn, info and debug",
                            environment("BRAID_LOG")));
}

void set_log_level(LogLevel level) noexcept {
    is_level_overridden = true;
    current_level().store(level, std::memory_order_relaxed);
}

bool log_enabled(LogLevel level) noexcept {
    return level != LogLevel::off && level <= current_level().load(std::memory_order_relaxed);
}

void set_log_sink(LogSink sink) {
    if (is_in_sink) throw Error(Status::invalid_argument, "a log sink cannot replace itself");
    std::unique_ptr<LogSink> other = sink ? std::make_unique<LogSink>(std::move(sink)) : nullptr;
    const std::lock_guard lock(driver::per_process<SinkLock>().mutex);
    other.reset(current_sink.exchange(other.release()));  // Destroyed after the lock is released.
}

void log(LogLevel level, std::string_view line) noexcept {
    if (log_enabled(level) && !write_to_sink(level, line)) write_to_standard_error(level, line);
}

}  // namespace braid
