#pragma once

#include <array>

#include <braid/endpoint.hpp>

#include "ofi-shim/address_vector.hpp"
#include "ofi-shim/completion_queue.hpp"
#include "ofi-shim/counter.hpp"

namespace braid::ofi {

/// The address vector, queues and counters that fi_ep_bind has given an endpoint or a context.
class Bindings {
public:
    /// `owner` is for Placement::claim().
    Bindings(Domain& domain, const void* owner) : domain_(domain), owner_(owner) {}

    void bind(AddressVector& vector);
    void bind(CompletionQueue& queue, std::uint64_t flags);
    void bind(Counter& counter, std::uint64_t flags);

    bool counts_sends() const { return static_cast<bool>(counters_[0]); }
    void list_placements(std::vector<Placement*>& placements) const;
    /// Leaves the kinds that have no counter here as they are.
    void add_counters(EndpointOptions::Counters& counters) const;

    Use<AddressVector> addresses;
    Use<CompletionQueue> transmit_queue;
    Use<CompletionQueue> receive_queue;
    Use<EventQueue> events;

private:
    void check_domain(const Use<Domain>& domain) const;

    Domain& domain_;
    const void* owner_;
    std::array<Use<Counter>, 6> counters_;
};

}  // namespace braid::ofi
