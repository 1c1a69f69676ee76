#include "verbs/adapter.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <braid/status.hpp>

#include "driver/descriptor.hpp"
#include "driver/sysfs.hpp"
#include "driver/text.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {
namespace {

using driver::sysfs::entries;
using driver::sysfs::link_target_name;
using driver::sysfs::read_attribute;

std::string class_folder(std::string_view name) {
    return driver::sysfs::path(fmt::format("class/{}/", name));
}

Adapter read_adapter(const std::string& name) {
    const std::string folder = class_folder("infiniband") + name;
    const std::string device = folder + "/device";
    const std::string alias = fold(read_attribute(device + "/modalias"));
    Adapter adapter{.name = name, .guid = read_attribute(folder + "/node_guid")};
    if (alias.starts_with("pci:v00001d0f")) adapter.kind = Kind::efa;  // Amazon's vendor number.
    if (alias.starts_with("pci:")) adapter.pci_address = link_target_name(device);
    if (const auto node = parse_number(read_attribute(device + "/numa_node"))) adapter.numa_node = *node;
    return adapter;
}

}  // namespace

std::vector<Adapter> list_adapters(Kind kind) {
    std::vector<Adapter> adapters;
    for (const std::string& name : entries(class_folder("infiniband"))) {
        Adapter adapter = read_adapter(name);
        adapter.rank = adapters.size();
        if (adapter.kind == kind) adapters.push_back(std::move(adapter));
    }
    return adapters;
}

std::optional<Adapter> find_adapter(Kind kind, std::string_view name) {
    for (const Adapter& adapter : list_adapters(kind)) {
        if (fold(adapter.name) == fold(name)) return adapter;
    }
    return std::nullopt;
}

Adapter require_adapter(Kind kind, std::string_view name) {
    if (const std::optional<Adapter> adapter = find_adapter(kind, name)) return *adapter;
    throw Error(Status::device_error,
                fmt::format("there is no RDMA device '{}'; 'braid info' lists the devices", name));
}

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

Device to_device(const Adapter& adapter) {
    return {.name = adapter.label(), .pci_address = adapter.pci_address, .numa_node = adapter.numa_node};
}

Device to_unusable_device(const Adapter& adapter, const Error& cause) {
    // The reason is always shown beside the device's name, so strip that prefix.
    const std::string prefix = adapter.label() + ": ";
    const std::string_view text = cause.what();
    Device device = to_device(adapter);
    device.usable = false;
    device.reason = text.starts_with(prefix) ? text.substr(prefix.size()) : text;
    return device;
}

}  // namespace braid::verbs
