// An RDMA device that is open, and what it tells of its ports.
#pragma once

#include "verbs/adapter.hpp"
#include "verbs/handles.hpp"

namespace braid::verbs {

/// Each link has its own, with its own protection domain, so links share no lock and no key.
class Context {
public:
    /// Throws Error, naming a missing device node or provider library.
    explicit Context(Adapter adapter);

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

/// Zero if unknown.
std::uint64_t bits_per_second(const ibv_port_attr& port);

/// In the notation of IPv6.
std::string to_string(const ibv_gid& gid);

}  // namespace braid::verbs
