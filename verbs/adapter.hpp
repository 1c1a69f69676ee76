// Finding RDMA devices, and opening one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <braid/device.hpp>
#include <braid/status.hpp>

#include "verbs/handles.hpp"

namespace braid::verbs {

/// Which of Braid's drivers an RDMA device belongs to.
enum class Kind : std::uint8_t { verbs, efa };

/// What sysfs tells of an RDMA device, without opening it.
struct Adapter {
    Kind kind = Kind::verbs;
    std::string name{};  ///< The kernel's: "mlx5_0".
    std::string pci_address{};
    int numa_node = -1;

    /// As in Device::name: "verbs:mlx5_0".
    std::string label() const { return (kind == Kind::efa ? "efa:" : "verbs:") + name; }
};

/// The kernel's devices of that kind, by name, with those that libibverbs cannot open.
std::vector<Adapter> list_adapters(Kind kind);

/// Throws Error if there is none of that name.
Adapter find_adapter(Kind kind, const std::string& name);

/// An open device with a protection domain. Each link has its own, so links share no lock and no key.
class Context {
public:
    /// Throws Error, naming a missing device node or provider library.
    explicit Context(Adapter adapter);
    /// Throws Error also if there is no such device.
    Context(Kind kind, const std::string& name);

    ibv_context* get() const { return context_.get(); }
    ibv_pd* domain() const { return domain_.get(); }
    const Adapter& adapter() const { return adapter_; }
    const std::string& label() const { return label_; }
    const ibv_device_attr& limits() const { return limits_; }

    /// Ports count from 1. Throws Error if there is no such port, or it is not active.
    ibv_port_attr active_port(unsigned port) const;
    /// Throws Error.
    ibv_gid gid(unsigned port, unsigned index) const;

    /// True in a forked child, which must leave the queues alone.
    bool inherited() const { return context_.get_deleter().maker != getpid(); }

private:
    Adapter adapter_;
    std::string label_;
    ContextHandle context_;
    ProtectionDomain domain_;
    ibv_device_attr limits_{};
};

/// A Device with the name, PCI address and NUMA node filled in.
Device to_device(const Adapter& adapter);

/// The error's text less the device's name, for Device::reason.
std::string reason_of(const Error& error, const Adapter& adapter);

/// Zero if unknown.
std::uint64_t bits_per_second(const ibv_port_attr& port);

/// In the notation of IPv6.
std::string to_string(const ibv_gid& gid);

}  // namespace braid::verbs
