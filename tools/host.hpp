// What a bug report needs to know of this host's software and hardware.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <braid/device.hpp>

namespace braid::tools {

std::string host_name();
/// With its release and architecture.
std::string kernel_name();
/// Empty where the kernel gives none.
std::string processor_name();

struct Fact {
    std::string label;
    std::string value;
};

/// What is unknown is left out. Nothing in it names the host.
std::vector<Fact> describe_host(const std::vector<Device>& devices);

bool is_rdma(const Device& device);

/// RDMA NICs that are equally near to everything else.
struct NicGroup {
    int numa_node = -1;
    std::string cpus;         ///< The node's, as in "0-47,96-143". Empty if unknown.
    std::string pcie_switch;  ///< The PCI address of its upstream port. Empty if they are behind none.
    std::vector<Device> nics;
};

/// In the order of the NUMA nodes and the PCIe tree.
std::vector<NicGroup> describe_topology(std::vector<Device> devices);

/// How many bytes a process may register with a NIC. Empty if there is no limit.
std::optional<std::uint64_t> locked_memory_limit();

}  // namespace braid::tools
