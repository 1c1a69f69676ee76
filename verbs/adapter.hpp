// Finding RDMA devices in sysfs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <braid/device.hpp>
#include <braid/status.hpp>

namespace braid::verbs {

/// Which of Braid's drivers an RDMA device belongs to.
enum class Kind : std::uint8_t { verbs, efa };

/// What sysfs tells of an RDMA device, without opening it.
struct Adapter {
    Kind kind = Kind::verbs;
    std::string name{};  ///< The kernel's: "mlx5_0".
    std::string guid{};  ///< Tells a new device from an earlier one of the same name.
    std::string pci_address{};
    int numa_node = -1;
    std::uint16_t rank = 0;  ///< Its position among this host's devices of its kind.

    /// As in Device::name: "verbs:mlx5_0".
    std::string label() const { return (kind == Kind::efa ? "efa:" : "verbs:") + name; }
};

/// The kernel's devices of that kind, by name, with those that libibverbs cannot open.
std::vector<Adapter> list_adapters(Kind kind);

/// Letter case does not matter.
std::optional<Adapter> find_adapter(Kind kind, std::string_view name);
/// Throws Error if there is none of that name.
Adapter require_adapter(Kind kind, std::string_view name);

/// Why its device node cannot be opened, with the remedy. Empty if it can.
std::string device_node_problem(const Adapter& adapter);

/// A Device with the name, PCI address and NUMA node filled in.
Device to_device(const Adapter& adapter);
/// The same, for one that could not be opened.
Device to_unusable_device(const Adapter& adapter, const Error& cause);

}  // namespace braid::verbs
