#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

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

std::uint64_t read_cache_limit() {
    // Every field of Settings reads the environment, and the default reads /sys.
    static const std::uint64_t usual = driver::RegistrationCache::default_limit();
    const std::string value = fold(environment("BRAID_REGISTRATION_CACHE"));
    if (value.empty() || value == "on") return usual;
    const std::optional<std::uint64_t> limit = value == "off" ? 0 : parse_size(value);
    if (!limit) reject("BRAID_REGISTRATION_CACHE", "give on, off, or a size such as 512m");
    return *limit;
}

Thresholds read_thresholds() {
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

// A misspelt name would otherwise do nothing, in silence.
void warn_of_unknown_settings() {
    constexpr std::array<std::string_view, 10> known = {"BRAID_DEVICES",    "BRAID_PEER_TIMEOUT_MS",
                                                        "BRAID_PROGRESS",   "BRAID_JOB_KEY",
                                                        "BRAID_CAPTURE",    "BRAID_LOG",
                                                        "BRAID_REPLACE",    "BRAID_REGISTRATION_CACHE",
                                                        "BRAID_THRESHOLDS", "BRAID_PORTS"};
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view name = split(*entry, '=').front();
        if (!fold(name).starts_with("braid_") || std::ranges::find(known, name) != known.end()) continue;
        logf(LogLevel::warn, "{} is not a setting; the settings are {} and {}", name,
             fmt::join(known.begin(), known.end() - 1, ", "), known.back());
    }
}

}  // namespace

Settings Settings::from_environment() {
    check_log_setting();
    static std::once_flag warned;
    std::call_once(warned, warn_of_unknown_settings);

    // Each field is named, because its default is this function's result.
    Settings settings{.devices = std::string(trim(environment("BRAID_DEVICES"))),
                      .peer_timeout = std::chrono::seconds(30),
                      .progress = Progress::automatic,
                      .job_key = std::string(trim(environment("BRAID_JOB_KEY"))),
                      .capture = std::string(trim(environment("BRAID_CAPTURE"))),
                      .registration_cache = read_cache_limit(),
                      .thresholds = read_thresholds()};

    if (const std::string timeout = fold(environment("BRAID_PEER_TIMEOUT_MS")); !timeout.empty()) {
        const auto milliseconds = parse_number(timeout);
        if (!milliseconds || std::cmp_greater(*milliseconds, max_peer_timeout.count())) {
            reject("BRAID_PEER_TIMEOUT_MS", "give a whole number of milliseconds, or 0 for never");
        }
        settings.peer_timeout = std::chrono::milliseconds(*milliseconds);
    }

    const std::string progress = fold(environment("BRAID_PROGRESS"));
    if (progress == "manual") {
        settings.progress = Progress::manual;
    } else if (!progress.empty() && progress != "auto" && progress != "automatic") {
        reject("BRAID_PROGRESS", "the choices are auto and manual");
    }
    return settings;
}

}  // namespace braid
