#include "datapath/api/settings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include <braid/domain.hpp>
#include <braid/status.hpp>

#include "driver/log.hpp"
#include "driver/registration_cache.hpp"
#include "driver/text.hpp"
#include "driver/time.hpp"

namespace braid {
namespace {

[[noreturn]] void reject(const char* name, const char* choices) {
    throw Error(Status::invalid_argument, fmt::format("{} is '{}'; {}", name, environment(name), choices));
}

// A misspelt name would otherwise do nothing, in silence.
void warn_of_unknown_settings() {
    constexpr std::array<std::string_view, 12> known = {"BRAID_DEVICES",    "BRAID_PEER_TIMEOUT_MS",
                                                        "BRAID_PROGRESS",   "BRAID_JOB_KEY",
                                                        "BRAID_CAPTURE",    "BRAID_LOG",
                                                        "BRAID_REPLACE",    "BRAID_REGISTRATION_CACHE",
                                                        "BRAID_THRESHOLDS", "BRAID_PORTS",
                                                        "BRAID_GPU_PATH",   "BRAID_GPU"};
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view name = split(*entry, '=').front();
        if (!fold(name).starts_with("braid_") || std::ranges::find(known, name) != known.end()) continue;
        logf(LogLevel::warn, "{} is not a setting; the settings are {} and {}", name,
             fmt::join(known.begin(), known.end() - 1, ", "), known.back());
    }
}

}  // namespace

void check_environment() {
    check_log_setting();
    static std::once_flag warned;
    std::call_once(warned, warn_of_unknown_settings);
}

Settings Settings::from_environment() {
    check_environment();
    return {};
}

std::string Settings::read_text(const char* variable) {
    return std::string(trim(environment(variable)));
}

std::chrono::milliseconds Settings::read_peer_timeout() {
    using std::chrono::milliseconds;
    const std::string value = fold(environment("BRAID_PEER_TIMEOUT_MS"));
    if (value.empty()) return std::chrono::seconds(30);
    const std::optional<Milliseconds> timeout = value == "never" ? Milliseconds(0) : parse_duration(value);
    if (!timeout || *timeout > max_peer_timeout) {
        reject("BRAID_PEER_TIMEOUT_MS", "give milliseconds, a time such as 5s or 500ms, or 0 for never");
    }
    if (timeout->count() == 0) return {};
    // A short time must not be rounded to never.
    return std::max(std::chrono::round<milliseconds>(*timeout), milliseconds(1));
}

Progress Settings::read_progress() {
    const std::string value = fold(environment("BRAID_PROGRESS"));
    if (value == "manual") return Progress::manual;
    if (value.empty() || value == "auto" || value == "automatic") return Progress::automatic;
    reject("BRAID_PROGRESS", "the choices are auto and manual");
}

GpuPath Settings::read_gpu_path() {
    const std::string value = fold(environment("BRAID_GPU_PATH"));
    if (value == "direct") return GpuPath::direct;
    if (value == "staged") return GpuPath::staged;
    if (value.empty() || value == "auto" || value == "automatic") return GpuPath::automatic;
    reject("BRAID_GPU_PATH", "the choices are auto, direct and staged");
}

std::uint64_t Settings::read_registration_cache() {
    // The default reads /sys.
    static const std::uint64_t usual = driver::RegistrationCache::default_limit();
    const std::string value = fold(environment("BRAID_REGISTRATION_CACHE"));
    if (value.empty() || value == "on") return usual;
    const std::optional<std::uint64_t> limit = value == "off" ? 0 : parse_size(value);
    if (!limit) reject("BRAID_REGISTRATION_CACHE", "give on, off, or a size such as 512m");
    return *limit;
}

Thresholds Settings::read_thresholds() {
    Thresholds thresholds;
    const std::string list = fold(environment("BRAID_THRESHOLDS"));
    for (const std::string_view entry : split(list, ',')) {
        if (entry.empty()) continue;
        const std::vector<std::string_view> parts = split(entry, '=');
        const std::optional<std::uint64_t> size = parts.size() == 2 ? parse_size(parts[1]) : std::nullopt;
        if (size && (parts[0] == "zero-copy" || parts[0] == "zero_copy")) {
            thresholds.zero_copy = *size;
        } else if (size && parts[0] == "registration") {
            thresholds.registration = *size;
        } else if (size && parts[0] == "rdma") {
            thresholds.rdma = size;
        } else if (size && parts[0] == "attach") {
            thresholds.attach = size;
        } else {
            reject("BRAID_THRESHOLDS",
                   "give any of zero-copy, registration, rdma and attach, as in zero-copy=4k,rdma=32k");
        }
    }
    return thresholds;
}

}  // namespace braid
