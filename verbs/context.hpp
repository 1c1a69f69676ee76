// An RDMA device that is open, and what it tells of its ports.
#pragma once

#include "verbs/adapter.hpp"
#include "verbs/address_handles.hpp"
#include "verbs/async_events.hpp"
#include "verbs/handles.hpp"

namespace braid::verbs {

/// A NIC's ibv context, protection domain and address handles. Any thread may use it.
class Context {
public:
    /// The one that all links of this process share. It closes with its last user, and a forked child opens
    /// its own. Throws as the constructor does.
    static std::shared_ptr<const Context> share(const Adapter& adapter);

    /// Throws Error, naming a missing device node or provider library.
    explicit Context(Adapter adapter);

    ibv_context* get() const { return context_.get(); }
    ibv_pd* domain() const { return domain_.get(); }
    AddressHandles& address_handles() const { return address_handles_; }
    AsyncEvents& async_events() const { return async_events_; }
    const Adapter& adapter() const { return adapter_; }
    const std::string& label() const { return label_; }
    const ibv_device_attr& limits() const { return limits_; }
    /// Whether the kernel registers GPU memory by its address.
    bool has_peer_memory() const { return has_peer_memory_; }
    /// Whether GPU memory can be registered at all: by address or as a dmabuf.
    bool registers_gpus() const { return takes_dmabuf_ || has_peer_memory_; }

    /// Ports count from 1. Throws Error if there is no such port, or it is not active.
    ibv_port_attr active_port(unsigned port) const;
    /// The state of a port that is not active, and the remedy.
    std::string explain_inactive(unsigned port, const ibv_port_attr& attributes) const;
    /// Throws Error.
    ibv_gid gid(unsigned port, unsigned index) const;

    /// True in a forked child, which must leave the queues alone.
    bool inherited() const { return context_.get_deleter().maker != getpid(); }

private:
    Adapter adapter_;
    std::string label_;
    ContextHandle context_;
    ProtectionDomain domain_;
    mutable AddressHandles address_handles_;
    mutable AsyncEvents async_events_;
    ibv_device_attr limits_{};
    bool takes_dmabuf_;
    bool has_peer_memory_;
};

/// Zero if unknown.
std::uint64_t bits_per_second(const ibv_port_attr& port);

/// In the notation of IPv6.
std::string to_string(const ibv_gid& gid);

}  // namespace braid::verbs
