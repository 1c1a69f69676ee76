#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include <braid/domain.hpp>
#include <braid/status.hpp>

#include "driver/log.hpp"
#include "driver/text.hpp"
#include "driver/time.hpp"

namespace braid {
namespace {

[[noreturn]] void reject(const char* name, const char* choices) {
    throw Error(Status::invalid_argument, fmt::format("{} is '{}'; {}", name, environment(name), choices));
}

// A misspelt name would otherwise do nothing, in silence.
void warn_of_unknown_settings() {
    constexpr std::array<std::string_view, 7> known = {
        "BRAID_DEVICES", "BRAID_PEER_TIMEOUT_MS", "BRAID_PROGRESS", "BRAID_JOB_KEY", "BRAID_CAPTURE",
        "BRAID_LOG",     "BRAID_REPLACE"};
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view name = split(*entry, '=').front();
        if (!fold(name).starts_with("braid_") || std::ranges::find(known, name) != known.end()) continue;
        logf(LogLevel::warn, "{} is not a setting; the settings are {}, {}, {}, {}, {}, {} and {}", name,
             known[0], known[1], known[2], known[3], known[4], known[5], known[6]);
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
                      .capture = std::string(trim(environment("BRAID_CAPTURE")))};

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
