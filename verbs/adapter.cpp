#include "verbs/adapter.hpp"

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>

#include <braid/status.hpp>

#include "driver/descriptor.hpp"
#include "driver/text.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {
namespace {

// libibverbs honours SYSFS_PATH, and the two views must agree.
std::string class_folder(std::string_view name) {
    const std::string root = environment("SYSFS_PATH");
    return fmt::format("{}/class/{}/", root.empty() ? "/sys" : root, name);
}

std::vector<std::string> entries(const std::string& folder) {
    std::vector<std::string> names;
    const std::unique_ptr<DIR, Destroyer<closedir>> listing(opendir(folder.c_str()));
    while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
        if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
    }
    std::ranges::sort(names);
    return names;
}

std::string read_attribute(const std::string& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 256> text{};
    const ssize_t length = file ? read(file.get(), text.data(), text.size()) : 0;
    return std::string(trim({text.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))}));
}

std::string link_target_name(const std::string& path) {
    std::array<char, PATH_MAX> text{};
    if (readlink(path.c_str(), text.data(), text.size() - 1) < 0) return {};
    const std::string_view target = text.data();
    return std::string(target.substr(target.rfind('/') + 1));
}

Adapter read_adapter(const std::string& name) {
    const std::string device = class_folder("infiniband") + name + "/device";
    const std::string alias = fold(read_attribute(device + "/modalias"));
    Adapter adapter{.name = name};
    if (alias.starts_with("pci:v00001d0f")) adapter.kind = Kind::efa;  // Amazon's vendor number.
    if (alias.starts_with("pci:")) adapter.pci_address = link_target_name(device);
    if (const auto node = parse_number(read_attribute(device + "/numa_node"))) adapter.numa_node = *node;
    return adapter;
}

// Empty if nothing is wrong with it.
std::string device_node_problem(const Adapter& adapter) {
    const std::string folder = class_folder("infiniband_verbs");
    for (const std::string& node : entries(folder)) {
        if (read_attribute(folder + node + "/ibdev") != adapter.name) continue;
        const std::string path = "/dev/infiniband/" + node;
        if (Descriptor(open(path.c_str(), O_RDWR | O_CLOEXEC))) return {};
        if (errno != ENOENT) return explain(adapter.label(), "open " + path, errno);
        return fmt::format(
            "{}: the device node {} is missing; pass it into the container (docker's '--device "
            "/dev/infiniband'), or run 'udevadm trigger'",
            adapter.label(), path);
    }
    return adapter.label() + ": the kernel offers no device node for it; run 'modprobe ib_uverbs'";
}

ibv_context* open_adapter(const Adapter& adapter) {
    int count = 0;
    const std::unique_ptr<ibv_device*, Destroyer<ibv_free_device_list>> list(ibv_get_device_list(&count));
    std::string problem = adapter.label() + ": libibverbs has no provider for it; install ibverbs-providers";
    for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
        if (adapter.name != ibv_get_device_name(device)) continue;
        if (ibv_context* context = ibv_open_device(device)) return context;
        const int error = errno;
        problem = explain(adapter.label(), "open the device", error);
    }
    const std::string node_problem = device_node_problem(adapter);
    throw Error(Status::device_error, node_problem.empty() ? problem : node_problem);
}

}  // namespace

std::vector<Adapter> list_adapters(Kind kind) {
    std::vector<Adapter> adapters;
    for (const std::string& name : entries(class_folder("infiniband"))) {
        Adapter adapter = read_adapter(name);
        if (adapter.kind == kind) adapters.push_back(std::move(adapter));
    }
    return adapters;
}

Adapter find_adapter(Kind kind, const std::string& name) {
    for (const Adapter& adapter : list_adapters(kind)) {
        if (adapter.name == name) return adapter;
    }
    throw Error(Status::device_error,
                fmt::format("there is no RDMA device '{}'; 'braid info' lists the devices", name));
}

Context::Context(Kind kind, const std::string& name) : Context(find_adapter(kind, name)) {}

Context::Context(Adapter adapter)
    : adapter_(std::move(adapter)),
      label_(adapter_.label()),
      context_(open_adapter(adapter_)),
      domain_(require(ibv_alloc_pd(get()), label_, "make a protection domain")) {
    check(ibv_query_device(get(), &limits_), label_, "query the device");
}

ibv_port_attr Context::active_port(unsigned port) const {
    if (port < 1 || port > limits_.phys_port_cnt) {
        throw Error(Status::invalid_argument, fmt::format("{}: there is no port {}; the choices are 1 to {}",
                                                          label_, port, limits_.phys_port_cnt));
    }
    ibv_port_attr attributes{};
    check(ibv_query_port(get(), port, &attributes), label_, "query the port");
    if (attributes.state == IBV_PORT_ACTIVE) return attributes;

    const bool is_down = attributes.state == IBV_PORT_DOWN;
    const char* remedy = "check the cable, and bring its network interface up with 'ip link set NAME up'";
    if (attributes.link_layer == IBV_LINK_LAYER_INFINIBAND) {
        remedy = is_down ? "check the cable and the switch" : "start a subnet manager, such as opensm";
    }
    if (adapter_.kind == Kind::efa) remedy = "check that the EFA interface is attached, and see dmesg";
    throw Error(Status::device_error,
                fmt::format("{}: port {} is {}; {}", label_, port, is_down ? "down" : "not active", remedy));
}

ibv_gid Context::gid(unsigned port, unsigned index) const {
    ibv_gid gid{};
    check(ibv_query_gid(get(), port, index, &gid), label_, "read its GID");
    return gid;
}

Device to_device(const Adapter& adapter) {
    return {.name = adapter.label(), .pci_address = adapter.pci_address, .numa_node = adapter.numa_node};
}

std::string reason_of(const Error& error, const Adapter& adapter) {
    const std::string prefix = adapter.label() + ": ";
    const std::string_view text = error.what();
    return std::string(text.starts_with(prefix) ? text.substr(prefix.size()) : text);
}

std::uint64_t bits_per_second(const ibv_port_attr& port) {
    // Each field has one bit set. Speeds run from SDR to NDR.
    constexpr std::array<std::uint64_t, 8> lanes = {1, 4, 8, 12, 2};
    constexpr std::array<std::uint64_t, 8> megabits = {2'500,  5'000,  10'000, 10'000,
                                                       14'000, 25'000, 50'000, 100'000};
    if (port.active_width == 0 || port.active_speed == 0) return 0;
    return lanes[std::countr_zero(port.active_width)] * megabits[std::countr_zero(port.active_speed)] *
           1'000'000;
}

std::string to_string(const ibv_gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
    return text.data();
}

}  // namespace braid::verbs
