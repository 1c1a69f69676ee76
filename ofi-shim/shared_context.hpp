// fi_stx_context and fi_srx_context.
#pragma once

#include <rdma/fi_tagged.h>

#include <map>

#include <braid/shared_receive_queue.hpp>

#include "ofi-shim/endpoint.hpp"

namespace braid::ofi {

/// A domain's endpoints share its transmit queues anyway, so this one has nothing to do.
class SharedTransmitContext : public Object<SharedTransmitContext, fid_stx> {
public:
    SharedTransmitContext(Domain& parent, void* context);

    const Use<Domain> domain;
};

class SharedReceiveContext : public Object<SharedReceiveContext, fid_ep> {
public:
    SharedReceiveContext(Domain& parent, const fi_rx_attr* attributes, void* context);

    int control(int command, void* argument);
    int get_option(int level, int name, void* value, std::size_t* length) const;
    int set_option(int level, int name, const void* value, std::size_t length);

    /// For an endpoint that is enabled.
    void add(Endpoint& member);
    void remove(Endpoint& member);

    ssize_t post(const fi_msg_tagged& message, bool is_tagged, std::uint64_t flags);

    const Use<Domain> domain;
    SharedReceiveQueue core;
    const std::uint64_t default_flags;

private:
    ssize_t look(const fi_msg_tagged& message, const ReceiveOptions& options, std::uint64_t flags);

    std::uint64_t caps_;
    std::size_t min_multi_receive_ = default_min_multi_receive;
    /// A receive without FI_COMPLETION is quiet only if every member has FI_SELECTIVE_COMPLETION.
    std::atomic<bool> is_selective_ = false;

    std::mutex mutex_;
    std::vector<Endpoint*> members_;
    std::map<void*, Endpoint*> claims_;  ///< By the context of FI_PEEK | FI_CLAIM.
};

int open_shared_transmit_context(Domain& domain, fi_tx_attr* attributes, fid_stx** handle, void* context);
int open_shared_receive_context(Domain& domain, fi_rx_attr* attributes, fid_ep** handle, void* context);

}  // namespace braid::ofi
