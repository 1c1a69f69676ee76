#pragma once

#include <rdma/fi_domain.h>

#include <braid/domain.hpp>

#include "ofi-shim/address_format.hpp"
#include "ofi-shim/event_queue.hpp"
#include "ofi-shim/fabric.hpp"

namespace braid::ofi {

class Domain : public Object<Domain, fid_domain> {
public:
    Domain(Fabric& parent, const fi_info& info, void* context);

    int bind(struct fid* other, std::uint64_t flags);
    int control(int command, void* argument);

    const Use<Fabric> fabric;
    const AddressFormat format;
    const fi_av_type av_type;
    /// With FI_MR_BASIC spelled out as its three bits.
    const int mr_mode;
    braid::Domain core;
    /// Where registrations complete, if the program asked for them to be asynchronous.
    Use<EventQueue> registration_events;
};

}  // namespace braid::ofi
