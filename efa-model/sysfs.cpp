#include "efa-model/sysfs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <span>
#include <vector>

#include "efa-model/device_id.hpp"
#include "efa-model/system.hpp"

namespace efa_model {
namespace {

constexpr std::uint32_t devices_on_a_switch = 4;
/// The root bus, and the buses above and inside the switch. Each port's bus follows.
constexpr std::uint32_t buses_before_ports = 3;

template <class... Values>
std::string printed(const char* format, Values... values) {
    char text[64];
    std::snprintf(text, sizeof text, format, values...);
    return text;
}

/// As sysfs prints addresses: groups of four digits.
std::string hex_groups(std::span<const std::uint8_t> bytes) {
    std::string text;
    for (std::size_t i = 0; i < bytes.size(); i += 2) text += printed(":%02x%02x", bytes[i], bytes[i + 1]);
    return text.substr(1);
}

/// Several processes may build one tree at once. They write the same bytes, and nothing is truncated.
class Tree {
public:
    explicit Tree(std::string root) : root_(std::move(root)) {}

    void file(const std::string& name, const std::string& line) const { bytes(name, line + "\n"); }

    void bytes(const std::string& name, const std::string& content) const {
        const std::string path = prepare(name);
        const File file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
        if (!file || write(file.fd(), content.data(), content.size()) < 0) fail("write " + path);
    }

    void link(const std::string& name, const std::string& target) const {
        link_out(name, root_ + "/" + target);
    }

    /// To an absolute path. A name that is taken stays as it is.
    void link_out(const std::string& name, const std::string& target) const {
        const std::string path = prepare(name);
        if (symlink(target.c_str(), path.c_str()) != 0 && errno != EEXIST) fail("make " + path);
    }

private:
    std::string prepare(const std::string& name) const {
        std::string path = root_ + "/" + name;
        for (auto slash = root_.size(); slash != std::string::npos; slash = path.find('/', slash + 1)) {
            mkdir(path.substr(0, slash).c_str(), 0700);
        }
        return path;
    }

    std::string root_;
};

/// Spreads `count` things evenly and in order over the nodes. With too few, the last nodes get none.
std::uint32_t node_of(std::uint32_t index, std::uint32_t count, std::uint32_t nodes) {
    return index * std::min(nodes, count) / count;
}

std::vector<std::uint32_t> online_cpus() {
    std::vector<std::uint32_t> cpus;
    std::ifstream list("/sys/devices/system/cpu/online");
    for (std::uint32_t first = 0; list >> first; list.ignore()) {
        std::uint32_t last = first;
        if (list.peek() == '-') list.ignore() >> last;
        while (first <= last) cpus.push_back(first++);
    }
    return cpus;
}

/// Each node's CPUs, as sysfs prints them: "0-3,8".
std::vector<std::string> cpu_lists(std::uint32_t nodes) {
    const std::vector<std::uint32_t> cpus = online_cpus();
    const auto node = [&](std::size_t i) { return node_of(i, cpus.size(), nodes); };
    std::vector<std::string> lists(nodes);
    for (std::size_t first = 0, end = 1; first < cpus.size(); first = end++) {
        while (end < cpus.size() && cpus[end] == cpus[end - 1] + 1 && node(end) == node(first)) ++end;
        std::string& list = lists[node(first)];
        list += printed(list.empty() ? "%u" : ",%u", cpus[first]);
        if (end - first > 1) list += printed("-%u", cpus[end - 1]);
    }
    return lists;
}

/// Where a device is plugged in.
struct Slot {
    std::uint32_t node;
    std::uint32_t pcie_switch;
    std::uint32_t port;
};

std::vector<Slot> slots(const Settings& settings) {
    std::vector<Slot> slots{{}};
    for (std::uint32_t device = 1; device < settings.devices; ++device) {
        const Slot last = slots.back();
        const std::uint32_t node = node_of(device, settings.devices, settings.nodes);
        const bool fits = node == last.node && last.port + 1 < devices_on_a_switch;
        slots.push_back(fits ? Slot{node, last.pcie_switch, last.port + 1}
                             : Slot{node, last.pcie_switch + 1, 0});
    }
    return slots;
}

/// Spreads the GPUs evenly and in order over the NICs' switches. They take the ports after those for NICs.
std::vector<Slot> gpu_slots(std::uint32_t gpus, const std::vector<Slot>& nics) {
    const std::uint32_t switches = nics.back().pcie_switch + 1;
    std::vector<Slot> slots;
    for (std::uint32_t gpu = 0; gpu < gpus; ++gpu) {
        Slot slot = *std::ranges::find(nics, gpu * switches / gpus, &Slot::pcie_switch);
        const bool shares = gpu > 0 && slots.back().pcie_switch == slot.pcie_switch;
        slot.port = shares ? slots.back().port + 1 : devices_on_a_switch;
        slots.push_back(slot);
    }
    return slots;
}

std::uint32_t buses_of_a_switch(const std::vector<Slot>& gpus) {
    std::uint32_t last_port = devices_on_a_switch;
    for (const Slot& gpu : gpus) last_port = std::max(last_port, gpu.port);
    return buses_before_ports + last_port + 1;
}

/// hwloc builds its tree from the bus numbers in the bridges' configuration headers.
void add_bridge(const Tree& tree, const std::string& pci, std::uint32_t first_bus, std::uint32_t last_bus) {
    constexpr std::size_t header_type = 0x0e, secondary_bus = 0x19, subordinate_bus = 0x1a;
    std::string header(64, '\0');
    header[header_type] = 1;
    header[secondary_bus] = static_cast<char>(first_bus);
    header[subordinate_bus] = static_cast<char>(last_bus);
    tree.bytes(pci + "/config", header);
    tree.file(pci + "/vendor", "0x1d0f");
    tree.file(pci + "/device", "0x0200");
}

/// Adds the root port, the switch's two ports and the device, each inside the last. Returns the device.
std::string add_pci_path(const Tree& tree, Slot slot, std::uint32_t buses, const char* device_class,
                         const std::string& cpus) {
    const std::uint32_t root_bus = slot.pcie_switch * buses;
    std::string path = printed("devices/pci0000:%02x", root_bus);
    const auto add_function = [&](std::uint32_t bus, std::uint32_t number, const char* pci_class) {
        const std::string address = printed("/0000:%02x:%02x.0", root_bus + bus, number);
        path += address;
        tree.file(path + "/class", pci_class);
        tree.file(path + "/numa_node", std::to_string(slot.node));
        tree.file(path + "/local_cpulist", cpus);
        for (const char* which : {"/max", "/current"}) {
            tree.file(path + which + "_link_speed", "32.0 GT/s PCIe");
            tree.file(path + which + "_link_width", "16");
        }
        tree.link("bus/pci/devices" + address, path);
    };
    const auto add_port = [&](std::uint32_t bus, std::uint32_t number, std::uint32_t first,
                              std::uint32_t last) {
        add_function(bus, number, "0x060400");
        add_bridge(tree, path, root_bus + first, root_bus + last);
    };
    const std::uint32_t own_bus = buses_before_ports + slot.port;
    add_port(0, 0, 1, buses - 1);
    add_port(1, 0, 2, buses - 1);
    add_port(2, slot.port, own_bus, own_bus);
    add_function(own_bus, 0, device_class);
    return path;
}

/// With the ids of a p5's H100.
void add_gpu(const Tree& tree, const std::string& pci) {
    tree.file(pci + "/vendor", "0x10de");
    tree.file(pci + "/device", "0x2330");
}

void add_device(const Tree& tree, const std::string& pci, DeviceId port, std::uint32_t id) {
    const std::string number = std::to_string(port.device);
    const Gid gid = port.gid();

    // Without netlink, libibverbs picks its provider by this, and an old libefa does not list the newest ids.
    tree.file(pci + "/modalias", "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00");
    tree.file(pci + "/vendor", "0x1d0f");
    tree.file(pci + "/device", printed("%#x", id));
    tree.link(pci + "/driver", "bus/pci/drivers/efa");

    const std::string device = "class/infiniband/efa_" + number;
    tree.link(device + "/device", pci);
    tree.file(device + "/node_type", "7: unspecified");
    tree.file(device + "/node_guid", hex_groups(std::span(gid).subspan(8)));
    tree.file(device + "/ports/1/gids/0", hex_groups(gid));
    tree.file(device + "/ports/1/pkeys/0", "0xffff");

    const std::string node = "class/infiniband_verbs/uverbs" + number;
    tree.link(node + "/device", pci);
    tree.file(node + "/ibdev", "efa_" + number);
    tree.file(node + "/abi_version", "1");
    // The device node is /dev/null, and libibverbs compares their numbers.
    tree.file(node + "/dev", "1:3");
}

/// Links each entry of this machine's `folder` under the same path, except the one named.
void mirror(const Tree& tree, const std::string& folder, std::string_view left_out) {
    std::error_code is_missing;
    for (const auto& entry : std::filesystem::directory_iterator(folder, is_missing)) {
        if (entry.path().filename() != left_out) tree.link_out(entry.path().relative_path(), entry.path());
    }
}

/// Differs for any two settings whose trees differ.
std::string name_of_tree(const Settings& settings) {
    std::string traits(settings.zones.begin(), settings.zones.end());
    traits.append(settings.generations.begin(), settings.generations.end());
    return printed("/sys-%u-%u-%u-%u-%zx", settings.host, settings.devices, settings.nodes, settings.gpus,
                   std::hash<std::string>()(traits));
}

}  // namespace

std::string build_sysfs(const std::string& directory, const Settings& settings) {
    std::string root = directory + name_of_tree(settings);
    if (access((root + "/complete").c_str(), F_OK) == 0) return root;
    const Tree tree(root);
    tree.file("class/infiniband_verbs/abi_version", "6");
    tree.file("bus/pci/drivers/efa/uevent", "");

    const std::vector<std::string> cpus = cpu_lists(settings.nodes);
    for (std::uint32_t node = 0; node < settings.nodes; ++node) {
        tree.file(printed("devices/system/node/node%u/cpulist", node), cpus[node]);
    }
    tree.file("devices/system/node/online", settings.nodes == 1 ? "0" : printed("0-%u", settings.nodes - 1));

    const std::vector<Slot> places = slots(settings);
    const std::vector<Slot> gpus = gpu_slots(settings.gpus, places);
    const std::uint32_t buses = buses_of_a_switch(gpus);
    const char* ethernet = "0x020000";
    const char* controller_3d = "0x030200";
    for (const Slot& gpu : gpus) add_gpu(tree, add_pci_path(tree, gpu, buses, controller_3d, cpus[gpu.node]));
    // Backwards, which is how libibverbs will list them.
    for (std::uint32_t device = settings.devices; device-- > 0;) {
        const std::string pci =
            add_pci_path(tree, places[device], buses, ethernet, cpus[places[device].node]);
        add_device(tree, pci, DeviceId::of(settings, device),
                   settings.for_device(device).capabilities.device_id());
    }
    tree.file("complete", "");
    return root;
}

std::string build_hwloc_root(const std::string& sysfs, const Settings& settings) {
    std::string root = sysfs + "-hwloc";
    if (access((root + "/complete").c_str(), F_OK) == 0) return root;
    const Tree tree(root);
    if (settings.gpus > 0) {
        // Programs pair GPUs with NICs by the bridges, whose buses would clash with this machine's.
        tree.link_out("sys/bus/pci/devices", sysfs + "/bus/pci/devices");
    } else {
        // First, so that a NIC takes the place of a real device that has its address.
        for (const auto& nic : std::filesystem::directory_iterator(sysfs + "/class/infiniband")) {
            const std::filesystem::path pci = std::filesystem::read_symlink(nic.path() / "device");
            tree.link_out("sys/bus/pci/devices" / pci.filename(), pci);
        }
        mirror(tree, "/sys/bus/pci/devices", "");
    }
    mirror(tree, "/sys/bus/pci", "devices");
    mirror(tree, "/sys/bus", "pci");
    mirror(tree, "/sys", "bus");
    tree.link_out("proc", "/proc");
    tree.file("complete", "");
    return root;
}

}  // namespace efa_model
