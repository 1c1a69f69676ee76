#pragma once

#include <string>

#include "verbs/addressing.hpp"
#include "verbs/context.hpp"
#include "verbs/options.hpp"

namespace braid::verbs {

/// The port of an open device that a link uses, and its source GID.
class HcaPort {
public:
    /// Throws Error, with the cause and the remedy.
    HcaPort(const Adapter& adapter, const Options& options);

    const Context& context() const { return *context_; }
    const std::shared_ptr<const Context>& shared_context() const { return context_; }
    const std::string& label() const { return context_->label(); }
    const Options& options() const { return options_; }
    const ibv_port_attr& attributes() const { return attributes_; }
    std::uint8_t number() const { return number_; }
    Network network() const { return network_of(gid_); }
    std::uint32_t mtu() const { return 128U << attributes_.active_mtu; }

    /// Soft-RoCE, where the kernel does the NIC's work, with the kernel's delays.
    bool is_software() const;

    /// Why this link does no RDMA, or null if it does.
    const char* rdma_obstacle() const;

    UdAddress address(std::uint32_t queue_pair, std::uint32_t qkey) const;
    ibv_ah_attr path_to(const UdAddress& remote) const;

    Device describe() const;

private:
    void choose_port();
    void choose_gid();

    std::shared_ptr<const Context> context_;
    Options options_;
    std::uint8_t number_ = 1;
    ibv_port_attr attributes_{};
    ibv_gid_entry gid_{};
};

}  // namespace braid::verbs
