#include "driver/gpus.hpp"

#include <algorithm>
#include <tuple>

#include <braid/device.hpp>

#include "datapath/api/settings.hpp"
#include "driver/selection.hpp"

namespace braid {
namespace {

/// Each once, in the order of their PCI addresses.
std::vector<const Device*> usable_rdma_nics(const std::vector<Device>& devices) {
    std::vector<const Device*> nics;
    for (const Device& device : devices) {
        const bool is_rdma = driver::is_rdma_kind(device.name.substr(0, device.name.find(':')));
        const bool is_new = std::ranges::count(nics, device.name, &Device::name) == 0;
        if (device.usable && is_rdma && is_new) nics.push_back(&device);
    }
    std::ranges::sort(nics, {}, [](const Device* nic) { return std::tie(nic->pci_address, nic->name); });
    return nics;
}

}  // namespace

std::vector<Gpu> list_gpus(const Settings& settings) {
    check_environment();
    const std::vector<Device> devices =
        driver::survey(driver::all_drivers(), settings.devices, driver::placement_for(settings.gpu, {}));
    const std::vector<const Device*> nics = usable_rdma_nics(devices);

    std::vector<Gpu> gpus;
    for (const driver::GpuSlot& slot : driver::find_gpus()) {
        Gpu& gpu = gpus.emplace_back(Gpu{.pci_address = slot.pci_address, .numa_node = slot.numa_node});
        for (const Device* nic : driver::nearest_nics(slot, nics)) gpu.nearest_nics.push_back(nic->name);
    }
    return gpus;
}

}  // namespace braid
