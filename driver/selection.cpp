#include "driver/selection.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <utility>

#include "driver/ip/interfaces.hpp"
#include "driver/text.hpp"

namespace braid::driver {
namespace {

/// The network kinds that are chosen when BRAID_DEVICES is unset, best first.
constexpr std::array<std::string_view, 3> automatic_kinds = {"efa", "verbs", "udp"};
constexpr std::size_t max_automatic_rails = 4;

struct Choice {
    const Driver* driver = nullptr;
    DeviceSpec spec{};
    Device device{};
    bool named = false;  ///< By the user, rather than as the best of its kind.
};

struct Plan {
    std::vector<Choice> choices{};
    /// Why a device lost to another of its kind.
    std::map<std::string, std::string> passed_over{};
};

[[noreturn]] void refuse(Status status, const std::string& problem) {
    throw Error(status, "BRAID_DEVICES: " + problem);
}

template <class Names>
std::string listed(const Names& names) {
    std::string text;
    for (const auto& name : names) text += fmt::format("{}{}", text.empty() ? "" : ", ", name);
    return text;
}

const Driver* find_driver(Drivers drivers, std::string_view kind) {
    const auto found = std::ranges::find(drivers, kind, &Driver::kind);
    return found == drivers.end() ? nullptr : *found;
}

const Driver& driver_of(Drivers drivers, std::string_view kind) {
    if (const Driver* driver = find_driver(drivers, kind)) return *driver;
    std::vector<std::string_view> kinds;
    for (const Driver* driver : drivers) kinds.push_back(driver->kind());
    refuse(Status::invalid_argument,
           fmt::format("'{}' is no kind of device in this build; the choices are {}", kind, listed(kinds)));
}

void add_option(const Driver& driver, DeviceSpec& spec, std::string_view text) {
    const std::size_t equals = text.find('=');
    const std::string name = fold(text.substr(0, equals));
    const std::vector<std::string_view> known = driver.option_names();
    if (std::ranges::find(known, name) == known.end()) {
        refuse(Status::invalid_argument,
               fmt::format("{} has no option '{}'; {}", spec.kind, name,
                           known.empty() ? "it takes none" : "the choices are " + listed(known)));
    }
    const std::string value = equals == std::string_view::npos ? "" : fold(text.substr(equals + 1));
    if (value.empty()) {
        refuse(Status::invalid_argument, fmt::format("the option '{0}' needs a value: +{0}=VALUE", name));
    }
    if (!spec.options.emplace(name, value).second) {
        refuse(Status::invalid_argument, fmt::format("the option '{}' is given twice", name));
    }
}

/// What follows the kind in a device's name.
std::string own_name(std::string_view full_name) {
    const std::size_t colon = full_name.find(':');
    return colon == std::string_view::npos ? "" : std::string(trim(full_name.substr(colon + 1)));
}

DeviceSpec parse_entry(Drivers drivers, std::string_view entry) {
    const std::vector<std::string_view> parts = split(entry, '+');
    DeviceSpec spec{.kind = fold(parts[0].substr(0, parts[0].find(':'))), .name = own_name(parts[0])};
    const Driver& driver = driver_of(drivers, spec.kind);
    for (const std::string_view option : std::span(parts).subspan(1)) add_option(driver, spec, option);
    return spec;
}

std::string usable_choices(const Driver& driver) {
    std::vector<std::string> usable;
    std::string faults;
    for (const Device& device : driver.discover()) {
        if (device.usable) usable.push_back(device.name);
        if (!device.usable) faults += fmt::format("; {}: {}", device.name, device.reason);
    }
    if (!usable.empty()) return "the choices are " + listed(usable);
    return fmt::format("this host has no usable {} device{}", driver.kind(), faults);
}

Choice look_up(const Driver& driver, DeviceSpec spec) {
    std::optional<Device> device = driver.describe(spec);
    if (!device) {
        refuse(Status::device_error,
               fmt::format("there is no device '{}:{}'; {}", spec.kind, spec.name, usable_choices(driver)));
    }
    if (!device->usable) {
        refuse(Status::device_error, fmt::format("{} cannot be used: {}", device->name, device->reason));
    }
    spec.name = own_name(device->name);
    return {.driver = &driver, .spec = std::move(spec), .device = std::move(*device)};
}

void add(Plan& plan, Choice choice) {
    const bool repeated = std::ranges::any_of(plan.choices, [&](const Choice& earlier) {
        return earlier.device.name == choice.device.name && earlier.spec.options == choice.spec.options;
    });
    if (repeated) return;
    if (plan.choices.size() == max_links) {
        refuse(Status::invalid_argument, fmt::format("{} is one too many; an endpoint has at most {} devices",
                                                     choice.device.name, max_links));
    }
    plan.choices.push_back(std::move(choice));
}

int this_numa_node() {
    unsigned cpu = 0;
    unsigned node = 0;
    return getcpu(&cpu, &node) == 0 ? static_cast<int>(node) : -1;
}

/// Adds the best devices of a kind, and says whether it has any. A host's RDMA NICs lead to one fabric, so
/// they serve as rails; its IP interfaces often lead to different networks, so only one is chosen.
bool add_best(Plan& plan, const Driver& driver, DeviceSpec spec) {
    std::vector<Device> usable = driver.discover();
    std::erase_if(usable, [](const Device& device) { return !device.usable; });

    const bool as_rails = spec.kind == "efa" || spec.kind == "verbs";
    const int node = this_numa_node();
    const bool only_near = as_rails && std::ranges::count(usable, node, &Device::numa_node) > 0;
    std::size_t room = as_rails ? max_automatic_rails : 1;
    for (const Device& device : usable) {
        if (only_near && device.numa_node != node) {
            plan.passed_over[device.name] = fmt::format("not on this thread's NUMA node ({})", node);
        } else if (room == 0) {
            plan.passed_over[device.name] =
                as_rails ? fmt::format("only {} rails are chosen unasked", max_automatic_rails)
                         : fmt::format("{} is preferred", usable.front().name);
        } else {
            spec.name = own_name(device.name);
            add(plan, look_up(driver, spec));
            --room;
        }
    }
    return !usable.empty();
}

bool add_best_of_kind(Plan& plan, Drivers drivers, std::string_view kind) {
    const Driver* driver = find_driver(drivers, kind);
    return driver != nullptr && add_best(plan, *driver, {.kind = std::string(kind)});
}

void add_entry(Plan& plan, Drivers drivers, const DeviceSpec& spec) {
    const Driver& driver = driver_of(drivers, spec.kind);
    if (spec.name.empty()) {
        if (!add_best(plan, driver, spec)) refuse(Status::device_error, usable_choices(driver));
        return;
    }
    Choice choice = look_up(driver, spec);
    choice.named = true;
    add(plan, std::move(choice));
}

Plan make_plan(Drivers drivers, std::string_view devices) {
    Plan plan;
    if (trim(devices).empty()) {
        add_best_of_kind(plan, drivers, "shm");
        for (const std::string_view kind : automatic_kinds) {
            if (add_best_of_kind(plan, drivers, kind)) break;
        }
        return plan;
    }
    for (const std::string_view entry : split(devices, ',')) {
        if (!entry.empty()) add_entry(plan, drivers, parse_entry(drivers, entry));
    }
    if (plan.choices.empty()) {
        refuse(Status::invalid_argument,
               fmt::format("'{}' names no device; write a list such as shm,udp:eth0, or unset it", devices));
    }
    return plan;
}

std::string why_not_chosen(const Plan& plan, const Driver& driver, const Device& device, bool automatic) {
    const auto lost = plan.passed_over.find(device.name);
    if (lost != plan.passed_over.end()) return lost->second;
    if (!automatic) return "not in BRAID_DEVICES";
    if (std::ranges::find(automatic_kinds, driver.kind()) == automatic_kinds.end()) {
        return "used only when BRAID_DEVICES names it";
    }
    return fmt::format("{} is preferred", plan.choices.back().spec.kind);
}

/// In the drivers' order, but with shm last: it is in an endpoint's address only if nothing else is.
void put_best_first(Plan& plan, Drivers drivers) {
    const auto rank = [&](const Choice& choice) {
        return choice.spec.kind == "shm" ? drivers.end() : std::ranges::find(drivers, choice.driver);
    };
    for (Choice& choice : std::exchange(plan.choices, {})) {
        const auto place = std::ranges::upper_bound(plan.choices, rank(choice), {}, rank);
        plan.choices.insert(place, std::move(choice));
    }
}

/// The udp interface that has this address. It takes the place of one that the user did not name.
void add_owner(Plan& plan, Drivers drivers, const ip::Host& host) {
    const std::optional<ip::Interface> owner = ip::interface_with(host);
    if (!owner) {
        throw Error(Status::invalid_argument,
                    fmt::format("cannot listen on {}: it is not an address of this host, which has {}",
                                to_string(host), ip::list_addresses()));
    }
    DeviceSpec spec{.kind = "udp", .name = owner->name};
    const auto guess = std::ranges::find_if(
        plan.choices, [](const Choice& choice) { return choice.spec.kind == "udp" && !choice.named; });
    if (guess != plan.choices.end()) {
        spec.options = guess->spec.options;
        plan.choices.erase(guess);
    }
    add(plan, look_up(driver_of(drivers, "udp"), spec));
}

/// Moves the device that serves `listen` to the front, adding one if need be.
void put_listener_first(Plan& plan, Drivers drivers, const Locator& listen) {
    const ip::Host host = ip::host_of(listen);
    const std::optional<ip::Interface> owner = ip::interface_with(host);
    const auto serves = [&](const Choice& choice) {
        const DeviceSpec& spec = choice.spec;
        if (spec.kind == "dpdk") return host.is_any() || choice.device.address == to_string(host);
        return spec.kind == "udp" && (host.is_any() || (owner && spec.name == owner->name));
    };
    if (std::ranges::none_of(plan.choices, serves)) {
        if (host.is_any()) {
            add_entry(plan, drivers, {.kind = "udp"});
        } else {
            add_owner(plan, drivers, host);
        }
    }
    const auto listener = std::ranges::find_if(plan.choices, serves);
    std::rotate(plan.choices.begin(), listener, listener + 1);
}

/// A link has one IP address, so endpoints that listen on different ones cannot share it.
std::string sharing_key(const Choice& choice, const std::optional<Locator>& listen) {
    std::string key = choice.device.name;
    for (const auto& [name, value] : choice.spec.options) key += fmt::format("+{}={}", name, value);
    return listen ? key + "@" + to_string(ip::host_of(*listen)) : key;
}

}  // namespace

std::vector<Device> survey(Drivers drivers, std::string_view devices) {
    const Plan plan = make_plan(drivers, devices);
    std::vector<Device> all;
    for (const Choice& choice : plan.choices) {
        all.push_back(choice.device);
        all.back().chosen = true;
    }
    for (const Driver* driver : drivers) {
        for (Device& device : driver->discover()) {
            if (std::ranges::count(all, device.name, &Device::name) > 0) continue;
            if (device.usable) device.reason = why_not_chosen(plan, *driver, device, trim(devices).empty());
            all.push_back(std::move(device));
        }
    }
    return all;
}

Selection select_devices(Drivers drivers, std::string_view devices, const std::optional<Locator>& listen) {
    Plan plan = make_plan(drivers, devices);
    put_best_first(plan, drivers);
    if (listen) put_listener_first(plan, drivers, *listen);
    if (plan.choices.empty()) {
        throw Error(Status::device_error, "this host has no usable device; `braid info` tells why");
    }
    Selection selection;
    for (const Choice& choice : plan.choices) {
        const Driver* driver = choice.driver;
        if (choice.spec.kind == "shm") {
            selection.open_local = [driver](std::uint64_t id) { return driver->open_local(id); };
            continue;
        }
        const auto open = [driver, spec = choice.spec](const LinkRequest& request) {
            return driver->open(spec, request);
        };
        selection.links.push_back(
            {sharing_key(choice, selection.links.empty() ? listen : std::nullopt), open});
    }
    return selection;
}

}  // namespace braid::driver
