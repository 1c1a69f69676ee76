#include "driver/opening.hpp"

#include <fmt/core.h>

#include <mutex>
#include <set>

#include "driver/log.hpp"
#include "driver/per_process.hpp"
#include "driver/registration_cache.hpp"

namespace braid::driver {
namespace {

/// Each endpoint of a process would meet the same failure.
void warn_once(const std::string& line) {
    struct Warnings {
        std::mutex mutex;
        std::set<std::string> given;
    };
    auto& warnings = per_process<Warnings>();
    const std::lock_guard lock(warnings.mutex);
    if (warnings.given.insert(line).second) log(LogLevel::warn, line);
}

std::unique_ptr<Link> open_link(const Driver& driver, const DeviceSpec& spec, const LinkRequest& request) {
    try {
        return driver.open(spec, request);
    } catch (const Error& error) {
        // Cached registrations count against the memlock limit, as a link's queues and packets do.
        if (error.status() != Status::out_of_memory || !RegistrationCache::make_room(UINT64_MAX)) throw;
    }
    return driver.open(spec, request);
}

}  // namespace

std::unique_ptr<Link> open_or_replace(const Driver& driver, const DeviceSpec& spec,
                                      std::span<const std::string> spares, const LinkRequest& request) {
    try {
        return open_link(driver, spec, request);
    } catch (const Error& error) {
        for (const std::string& name : spares) {
            try {
                auto link = open_link(driver, {spec.kind, name, spec.options}, request);
                warn_once(fmt::format("{} (using {}:{} instead)", error.what(), spec.kind, name));
                return link;
            } catch (const Error& refusal) {
                log(LogLevel::debug, refusal.what());
            }
        }
        throw;
    }
}

void open_each(std::span<const LinkChoice> choices, const std::function<void(const LinkChoice&)>& open) {
    std::set<std::string> served;
    std::vector<std::pair<std::string, Error>> failures;
    for (const LinkChoice& choice : choices) {
        try {
            open(choice);
            served.insert(choice.group);
        } catch (const Error& error) {
            if (!choice.is_optional) throw;
            failures.emplace_back(choice.group, error);
        }
    }
    for (const auto& [group, error] : failures) {
        if (!served.contains(group)) throw Error(error);
    }
    for (const auto& [group, error] : failures)
        warn_once(fmt::format("{} (going on without it)", error.what()));
}

std::unique_ptr<LocalTransport> open_local(const Selection& selection, std::uint64_t id) {
    try {
        return selection.open_local ? selection.open_local(id) : nullptr;
    } catch (const Error& error) {
        if (selection.links.empty()) throw;
        warn_once(fmt::format("{} (using the network instead)", error.what()));
        return nullptr;
    }
}

}  // namespace braid::driver
