#pragma once

#include <string>
#include <vector>

#include <braid/domain.hpp>
#include <braid/types.hpp>

namespace braid {

/// A device of this host, as discovery sees it.
struct Device {
    std::string name{};                 ///< As BRAID_DEVICES spells it: "shm", "udp:eth0", "efa:efa_0".
    std::string address{};              ///< Its IP address or GID; empty if it has none.
    std::string pci_address{};          ///< "0000:00:06.0"; empty for a virtual device.
    std::string detail{};               ///< How Braid drives it: offloads, data path, RDMA.
    std::uint32_t mtu = 0;              ///< The largest Braid packet.
    std::uint64_t bits_per_second = 0;  ///< Zero if unknown.
    int numa_node = -1;                 ///< -1 if unknown.
    bool usable = true;
    bool chosen = false;       ///< Whether an endpoint with these settings opens it.
    std::string reason{};      ///< Why it is not usable, with the remedy, or why it is not chosen.
    std::string why_chosen{};  ///< Empty unless it is chosen.
    /// The PCI addresses of the bridges above it, from its root port down. Devices that share more are
    /// closer.
    std::vector<std::string> pci_bridges{};
    bool reaches_gpus = false;  ///< It can read and write GPU memory directly (GPUDirect RDMA).
};

/// An NVIDIA GPU of this host, as sysfs shows it.
struct Gpu {
    std::string pci_address{};
    int numa_node = -1;                       ///< -1 if unknown.
    std::vector<std::string> nearest_nics{};  ///< Usable RDMA NICs, as in Device::name.
};

/// Every device found, the chosen ones first. Throws Error if `settings.devices` is wrong.
BRAID_API std::vector<Device> list_devices(const Settings& settings = Settings::from_environment());

/// In the order of their PCI addresses. It does not load the CUDA driver. Throws as list_devices() does.
BRAID_API std::vector<Gpu> list_gpus(const Settings& settings = Settings::from_environment());

}  // namespace braid
