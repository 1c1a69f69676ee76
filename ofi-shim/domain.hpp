#pragma once

#include <rdma/fi_domain.h>

#include <braid/domain.hpp>

#include "ofi-shim/address_format.hpp"
#include "ofi-shim/event_queue.hpp"
#include "ofi-shim/fabric.hpp"
#include "ofi-shim/gpu_options.hpp"
#include "ofi-shim/shards.hpp"

namespace braid::ofi {

Settings settings_for(const Fabric& fabric, const fi_info& info);
/// See Domain::default_listen.
std::optional<Address> default_listen_for(const fi_info& info);

class Domain : public Object<Domain, fid_domain> {
public:
    Domain(Fabric& parent, const fi_info& info, void* context);

    int bind(struct fid* other, std::uint64_t flags);
    int control(int command, void* argument);

    /// Open MPI opens a domain for messages, asks again with more modes for RMA, and uses that answer on
    /// the same domain. So the first fi_info with RMA or atomics decides how regions are addressed, and any
    /// with FI_HMEM lets the domain have device memory.
    void adopt_modes(const fi_info& info);

    braid::Domain& core_of(Shard* shard) noexcept { return shard != nullptr ? shard->core : core; }

    const Use<Fabric> fabric;
    const AddressFormat format;
    const fi_av_type av_type;
    /// With FI_MR_BASIC spelled out as its three bits.
    std::atomic<int> mr_mode;
    /// Where endpoints listen that have no address of their own: any port of the domain's IP address, if it
    /// has one. So all of a program's endpoints reach the same peers.
    const std::optional<Address> default_listen;
    const Settings settings;
    braid::Domain core;
    Shards shards;
    GpuPolicy gpu;
    /// For connected endpoints that have no event queue of their own.
    Use<EventQueue> events;
    /// Where registrations complete, if the program asked for them to be asynchronous.
    Use<EventQueue> registration_events;

private:
    std::atomic<bool> is_mr_mode_fixed_ = false;
};

}  // namespace braid::ofi
