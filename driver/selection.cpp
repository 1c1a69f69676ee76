#include "driver/selection.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "driver/device_spec.hpp"
#include "driver/ip/interfaces.hpp"
#include "driver/opening.hpp"
#include "driver/routing.hpp"
#include "driver/sysfs.hpp"
#include "driver/text.hpp"
#include "driver/topology.hpp"

namespace braid::driver {
namespace {

/// The network kinds that are chosen when BRAID_DEVICES is unset, best first.
constexpr std::array<std::string_view, 3> automatic_kinds = {"efa", "verbs", "udp"};

struct Choice {
    const Driver* driver = nullptr;
    DeviceSpec spec{};
    Device device{};
    bool named = false;                 ///< By the user, rather than as the best of its kind.
    std::vector<std::string> spares{};  ///< The names of the NICs to try if this one does not open.
};

struct Plan {
    const Placement& placement;
    bool is_automatic = false;  ///< BRAID_DEVICES is unset.
    std::vector<Choice> choices{};
    /// Why a device lost to another of its kind.
    std::map<std::string, std::string> passed_over{};
    std::map<const Driver*, std::vector<Device>> discovered{};
};

void find_bridges(Device& device) {
    if (device.pci_address.empty() || !device.pci_bridges.empty()) return;
    device.pci_bridges = sysfs::pci_bridges(device.pci_address);
}

/// Once for each driver, since discovery opens every NIC.
const std::vector<Device>& discover(Plan& plan, const Driver& driver) {
    const auto [found, is_new] = plan.discovered.try_emplace(&driver);
    if (is_new) found->second = driver.discover();
    return found->second;
}

/// The devices of a kind to choose among. A subnet rules out the RoCE NICs that have no GID in it.
std::vector<Device> candidates(Plan& plan, const Driver& driver, DeviceSpec spec) {
    std::vector<Device> devices = discover(plan, driver);
    if (spec.kind != "verbs" || !spec.options.contains("ip")) return devices;
    for (Device& device : devices) {
        spec.name = name_without_kind(device.name);
        device = driver.describe(spec).value_or(device);
    }
    return devices;
}

std::string usable_choices(const Driver& driver, const std::vector<Device>& devices) {
    std::vector<std::string> usable;
    std::string faults;
    for (const Device& device : devices) {
        if (device.usable) usable.push_back(device.name);
        if (!device.usable) faults += fmt::format("; {}: {}", device.name, device.reason);
    }
    if (!usable.empty()) return fmt::format("the choices are {}", fmt::join(usable, ", "));
    return fmt::format("this host has no usable {} device{}", driver.kind(), faults);
}

Choice look_up(const Driver& driver, DeviceSpec spec) {
    std::optional<Device> device = driver.describe(spec);
    if (!device) {
        refuse_devices(Status::device_error,
                       fmt::format("there is no device '{}:{}'; {}", spec.kind, spec.name,
                                   usable_choices(driver, driver.discover())));
    }
    if (!device->usable) {
        refuse_devices(Status::device_error,
                       fmt::format("{} cannot be used: {}", device->name, device->reason));
    }
    spec.name = name_without_kind(device->name);
    return {.driver = &driver, .spec = std::move(spec), .device = std::move(*device)};
}

void add(Plan& plan, Choice choice) {
    const auto earlier = std::ranges::find_if(plan.choices, [&](const Choice& other) {
        return other.device.name == choice.device.name && other.spec.options == choice.spec.options;
    });
    if (earlier == plan.choices.end()) {
        plan.choices.push_back(std::move(choice));
    } else if (choice.named) {
        *earlier = std::move(choice);
    }
}

void add_rails(Plan& plan, const Driver& driver, DeviceSpec spec, std::vector<Device> nics) {
    std::ranges::for_each(nics, find_bridges);
    const NicShare share = share_nics(nics, plan.placement);
    for (std::size_t i = 0; i < share.chosen.size(); ++i) {
        const Device& nic = share.chosen[i];
        spec.name = name_without_kind(nic.name);
        // Looking a NIC up opens it, and only options can change what discovery has found.
        Choice choice = spec.options.empty() ? Choice{&driver, spec, nic} : look_up(driver, spec);
        choice.device.why_chosen = nic.why_chosen;
        // Each spare goes to one choice only, so no NIC is opened twice.
        for (std::size_t spare = i; spare < share.spares.size(); spare += share.chosen.size()) {
            choice.spares.push_back(name_without_kind(share.spares[spare].name));
        }
        add(plan, std::move(choice));
    }
    for (const Device& nic : share.spares) plan.passed_over[nic.name] = nic.reason;
    for (const Device& nic : share.unsuitable) plan.passed_over[nic.name] = nic.reason;
}

/// Adds the best devices of a kind, and says whether it has any. A host's RDMA NICs serve as rails; its IP
/// interfaces often lead to different networks, so only one is chosen.
bool add_best(Plan& plan, const Driver& driver, DeviceSpec spec) {
    std::vector<Device> usable = candidates(plan, driver, spec);
    std::erase_if(usable, [](const Device& device) { return !device.usable; });
    if (usable.empty()) return false;

    if (is_rdma_kind(spec.kind)) {
        add_rails(plan, driver, spec, std::move(usable));
        return true;
    }
    const Device& best = usable.front();
    spec.name = name_without_kind(best.name);
    Choice choice = look_up(driver, spec);
    choice.device.why_chosen = spec.kind == "shm" ? "it serves the peers on this host"
                                                  : fmt::format("it is the best {} device", spec.kind);
    add(plan, std::move(choice));
    for (const Device& other : std::span(usable).subspan(1)) {
        plan.passed_over[other.name] =
            best.name + " is preferred" + (other.reason.empty() ? "" : ": " + other.reason);
    }
    return true;
}

/// Gives up NICs that Braid chose, from the kind that has the most, until the links fit an endpoint.
void fit(Plan& plan) {
    std::vector<Choice>& choices = plan.choices;
    const auto is_link = [](const Choice& choice) { return choice.spec.kind != "shm"; };
    const auto rivals = [&](const Choice& choice) {
        return std::ranges::count_if(choices, [&](const Choice& other) {
            const bool is_alike = other.driver == choice.driver && other.spec.options == choice.spec.options;
            return !choice.named && !other.named && is_alike && &other != &choice;
        });
    };
    const std::string limit = fmt::format("an endpoint has at most {} devices besides shm", max_links);
    while (std::cmp_greater(std::ranges::count_if(choices, is_link), max_links)) {
        const auto loser = std::ranges::max_element(choices.rbegin(), choices.rend(), {}, rivals);
        if (rivals(*loser) == 0) {
            const Choice& last = *std::find_if(choices.rbegin(), choices.rend(), is_link);
            refuse_devices(Status::invalid_argument,
                           fmt::format("{} is one too many; {}", last.device.name, limit));
        }
        plan.passed_over[loser->device.name] = limit;
        choices.erase(std::next(loser).base());
    }
}

bool add_best_of_kind(Plan& plan, Drivers drivers, std::string_view kind) {
    const Driver* driver = find_driver(drivers, kind);
    return driver != nullptr && add_best(plan, *driver, {.kind = std::string(kind)});
}

void add_entry(Plan& plan, Drivers drivers, const DeviceSpec& spec) {
    const Driver& driver = driver_of(drivers, spec.kind);
    if (spec.name.empty()) {
        if (!add_best(plan, driver, spec)) {
            refuse_devices(Status::device_error, usable_choices(driver, candidates(plan, driver, spec)));
        }
        return;
    }
    Choice choice = look_up(driver, spec);
    choice.named = true;
    choice.device.why_chosen = "BRAID_DEVICES names it";
    add(plan, std::move(choice));
}

Plan make_plan(Drivers drivers, std::string_view devices, const Placement& placement) {
    Plan plan{.placement = placement, .is_automatic = trim(devices).empty()};
    if (plan.is_automatic) {
        add_best_of_kind(plan, drivers, "shm");
        for (const std::string_view kind : automatic_kinds) {
            if (add_best_of_kind(plan, drivers, kind)) break;
        }
        return plan;
    }
    for (const std::string_view entry : split(devices, ',')) {
        if (!entry.empty()) add_entry(plan, drivers, parse_entry(drivers, entry));
        fit(plan);
    }
    if (plan.choices.empty()) {
        refuse_devices(
            Status::invalid_argument,
            fmt::format("'{}' names no device; write a list such as shm,udp:eth0, or unset it", devices));
    }
    return plan;
}

std::string why_not_chosen(const Plan& plan, const Driver& driver, const Device& device) {
    const auto lost = plan.passed_over.find(device.name);
    if (lost != plan.passed_over.end()) return lost->second;
    if (!plan.is_automatic) return "not in BRAID_DEVICES";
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

/// Adds the udp interface that has this address. It replaces a udp choice that the user did not name.
void add_owner(Plan& plan, Drivers drivers, const ip::Host& host) {
    const std::optional<ip::Interface> owner = ip::interface_with(host);
    if (!owner) {
        throw Error(Status::invalid_argument,
                    fmt::format("cannot listen on {}: it is not an address of this host, which has {}",
                                to_string(host), ip::list_addresses()));
    }
    DeviceSpec spec{.kind = "udp", .name = owner->name};
    // A +ports range is the firewall's, so it also applies to an interface that BRAID_DEVICES leaves out.
    for (const Choice& choice : plan.choices) {
        const auto ports = choice.spec.options.find("ports");
        if (ports != choice.spec.options.end()) spec.options.insert(*ports);
    }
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
    fit(plan);
}

/// The spec of the udp links that the kernel's routes may add. Empty if the user has decided on the links.
std::optional<DeviceSpec> routed_spec(const Plan& plan) {
    std::optional<DeviceSpec> routed;
    if (plan.is_automatic) routed = {.kind = "udp"};
    int udp_links = 0;
    for (const Choice& choice : plan.choices) {
        if (choice.spec.kind != "udp") continue;
        const auto ip = choice.spec.options.find("ip");
        const bool names_address = ip != choice.spec.options.end() && ip->second != "4" && ip->second != "6";
        if (choice.named || names_address || ++udp_links > 1) return std::nullopt;
        routed = choice.spec;
    }
    return routed;
}

std::shared_ptr<const Routing> make_routing(const Plan& plan, Drivers drivers,
                                            const std::optional<Locator>& listen) {
    const Driver* udp = find_driver(drivers, "udp");
    const auto is_dpdk = [](const Choice& choice) { return choice.spec.kind == "dpdk"; };
    if (udp == nullptr || std::ranges::any_of(plan.choices, is_dpdk)) return nullptr;
    return kernel_routing(*udp, routed_spec(plan), listen);
}

}  // namespace

bool is_rdma_kind(std::string_view kind) {
    return kind == "efa" || kind == "verbs";
}

std::vector<Device> survey(Drivers drivers, std::string_view devices, const Placement& placement) {
    Plan plan = make_plan(drivers, devices, placement);
    std::vector<Device> all;
    for (const Choice& choice : plan.choices) {
        all.push_back(choice.device);
        all.back().chosen = true;
    }
    for (const Driver* driver : drivers) {
        for (Device device : discover(plan, *driver)) {
            if (std::ranges::count(all, device.name, &Device::name) > 0) continue;
            if (device.usable) device.reason = why_not_chosen(plan, *driver, device);
            all.push_back(std::move(device));
        }
    }
    std::ranges::for_each(all, find_bridges);
    return all;
}

Selection select_devices(Drivers drivers, std::string_view devices, const std::optional<Locator>& listen,
                         const Placement& placement) {
    Plan plan = make_plan(drivers, devices, placement);
    put_best_first(plan, drivers);
    if (listen) put_listener_first(plan, drivers, *listen);
    if (plan.choices.empty()) {
        throw Error(Status::device_error, "this host has no usable device; `braid info` tells why");
    }
    Selection selection{.routing = make_routing(plan, drivers, listen)};
    for (const Choice& choice : plan.choices) {
        const Driver* driver = choice.driver;
        if (choice.spec.kind == "shm") {
            selection.open_local = [driver](std::uint64_t id) { return driver->open_local(id); };
            continue;
        }
        const bool listens = listen && selection.links.empty();
        const auto open = [choice](const LinkRequest& request) {
            return open_or_replace(*choice.driver, choice.spec, choice.spares, request);
        };
        selection.links.push_back({
            .key = sharing_key(choice.device.name, choice.spec, listens ? listen : std::nullopt),
            .open = open,
            .is_optional = !choice.named && !listens,
            .group = plan.is_automatic ? "" : choice.spec.kind,
            .can_share_port = choice.spec.kind == "udp",
        });
    }
    return selection;
}

std::string sharing_key(const std::string& device, const DeviceSpec& spec,
                        const std::optional<Locator>& listen) {
    std::string key = device;
    for (const auto& [name, value] : spec.options) key += fmt::format("+{}={}", name, value);
    return listen ? key + "@" + to_string(ip::host_of(*listen)) : key;
}

}  // namespace braid::driver
