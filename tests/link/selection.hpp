// A fixture that selects among made-up devices.
#pragma once

#include <fmt/core.h>

#include <set>

#include "driver/opening.hpp"
#include "driver/selection.hpp"
#include "tests/link/rig.hpp"

namespace braid::driver {

using Names = std::vector<std::string>;

/// Its device name records the options and the address that it was opened with.
class FakeLink final : public Link {
public:
    explicit FakeLink(Traits traits) : traits_(std::move(traits)) {}

    const Traits& traits() const noexcept override { return traits_; }
    Status connect(const Locator&, std::uint32_t, Route&) noexcept override { return Status::unreachable; }
    void disconnect(Route) noexcept override {}
    std::size_t send(Route, std::span<const Outgoing>) noexcept override { return 0; }
    Events poll() noexcept override { return {}; }
    Duration arm() noexcept override { return forever; }
    int descriptor() const noexcept override { return -1; }

private:
    Traits traits_;
};

struct FakeDriver final : Driver {
    FakeDriver(std::string_view own_kind, std::vector<Device> own_devices)
        : name(own_kind), devices(std::move(own_devices)) {}

    std::string_view kind() const override { return name; }
    std::vector<Device> discover() const override { return devices; }

    std::vector<std::string_view> option_names() const override {
        if (name != "udp") return {};
        return {"mtu", "offload"};
    }

    std::unique_ptr<Link> open(const DeviceSpec& spec, const LinkRequest& request) const override {
        if (before_open) before_open(spec.name);
        std::string opened = spec.name.empty() ? spec.kind : spec.kind + ':' + spec.name;
        for (const auto& [option, value] : spec.options) opened.append("+" + option).append("=" + value);
        if (request.listen) opened += " on " + to_string(*request.listen);
        return std::make_unique<FakeLink>(Traits{.device = opened});
    }

    std::string_view name;
    std::vector<Device> devices;
    std::function<void(const std::string& name)> before_open;
};

inline Names nics(std::string_view kind, int first, int count) {
    Names names;
    for (int i = first; i < first + count; ++i) names.push_back(fmt::format("{}:nic{}", kind, i));
    return names;
}

class Selecting : public ::testing::Test {
protected:
    Names opened(std::string_view devices, std::string_view listen = "") const {
        Names names;
        LinkRequest request{parse_locator(listen)};
        const Selection selection = select_devices(drivers, devices, request.listen, placement);
        open_each(selection.links, [&](const LinkChoice& choice) {
            names.push_back(choice.open(std::exchange(request, {}))->traits().device);
        });
        if (selection.open_local) names.emplace_back("shm");
        return names;
    }

    std::string reason(std::string_view devices, std::string_view name) const {
        for (const Device& device : survey(drivers, devices, placement)) {
            if (device.name == name) return device.chosen ? "chosen" : device.reason;
        }
        return "not listed";
    }

    std::string error(Status status, std::string_view devices) const {
        return rig::error_of(status, [&] { survey(drivers, devices, placement); });
    }

    /// Four in a row share a PCIe switch. The other fields are those of `like`.
    static void add_nics(FakeDriver& driver, int count, int node, Device like = {}) {
        for (int i = 0; i < count; ++i) {
            const std::size_t number = driver.devices.size();
            like.name = fmt::format("{}:nic{}", driver.name, number);
            like.numa_node = node;
            like.pci_bridges = {fmt::format("0000:{:02x}:00.0", number / 4)};
            driver.devices.push_back(like);
        }
    }

    void be_rank(std::size_t rank, std::size_t size) { placement.rank = {{rank, size}, "LOCAL_RANK"}; }

    void bind_to(std::size_t node, std::size_t nodes) {
        placement.binding = {{static_cast<int>(node)}, {node, nodes}, {{node, 0}}};
    }

    /// How many ranks take each EFA, if each is bound to one of two nodes.
    std::vector<int> load(std::size_t ranks, const std::function<std::size_t(std::size_t)>& node_of) {
        std::vector<int> users(efa.devices.size());
        for (std::size_t rank = 0; rank < ranks; ++rank) {
            be_rank(rank, ranks);
            bind_to(node_of(rank), 2);
            for (const std::string& name : opened("efa")) ++users.at(std::stoi(name.substr(7)));
        }
        return users;
    }

    static void refuse_to_open(FakeDriver& driver, const std::set<std::string>& names) {
        driver.before_open = [names](const std::string& name) {
            if (names.contains(name)) throw Error(Status::device_error, name + " is full");
        };
    }

    Placement placement;
    FakeDriver shm{"shm", {{.name = "shm"}}};
    FakeDriver efa{"efa", {}};
    FakeDriver verbs{"verbs", {}};
    FakeDriver udp{"udp",
                   {{.name = "udp:eth9", .usable = false, .reason = "it is down"},
                    {.name = "udp:enP1s0"},
                    {.name = "udp:eth1"},
                    {.name = "udp:lo"}}};
    FakeDriver dpdk{"dpdk", {{.name = "dpdk:0000:00:06.0", .address = "10.9.8.7"}}};
    std::array<const Driver*, 5> drivers = {&shm, &efa, &verbs, &udp, &dpdk};
};

}  // namespace braid::driver
