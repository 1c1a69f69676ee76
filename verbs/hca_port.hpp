#pragma once

#include <string>

#include "verbs/addressing.hpp"
#include "verbs/context.hpp"
#include "verbs/options.hpp"

namespace braid::verbs {

/// The port of an open device that a link uses, with its source GID, partition and traffic class.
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
    unsigned gid_index() const { return gid_.gid_index; }
    std::uint16_t partition() const { return partition_; }
    Network network() const { return network_of(gid_); }
    std::uint32_t mtu() const { return 128U << attributes_.active_mtu; }

    /// Soft-RoCE, where the kernel does the NIC's work, with the kernel's delays.
    bool is_software() const;

    /// Why this link does no RDMA, or null if it does.
    const char* rdma_obstacle() const;

    UdAddress address(std::uint32_t queue_pair, std::uint32_t qkey) const;
    /// Only RoCE v2 uses the flow label.
    ibv_ah_attr path_to(const UdAddress& remote, std::uint32_t flow_label) const;

    Device describe() const;

private:
    void choose_port();
    std::vector<ibv_gid_entry> eligible_gids(unsigned port) const;
    void choose_gid();
    bool is_working(const ibv_gid_entry& entry) const;
    void choose_partition();
    void choose_traffic_class();

    std::shared_ptr<const Context> context_;
    Options options_;
    std::uint8_t number_ = 1;
    ibv_port_attr attributes_{};
    ibv_gid_entry gid_{};
    std::uint16_t partition_ = 0;
    std::uint8_t traffic_class_ = 0;
};

}  // namespace braid::verbs
