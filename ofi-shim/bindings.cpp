#include "ofi-shim/bindings.hpp"

namespace braid::ofi {
namespace {

using Counters = EndpointOptions::Counters;

constexpr std::array<std::pair<std::uint64_t, braid::Counter * Counters::*>, 6> counter_kinds{{
    {FI_SEND, &Counters::send},
    {FI_RECV, &Counters::receive},
    {FI_WRITE, &Counters::write},
    {FI_READ, &Counters::read},
    {FI_REMOTE_WRITE, &Counters::remote_write},
    {FI_REMOTE_READ, &Counters::remote_read},
}};

}  // namespace

void Bindings::check_domain(const Use<Domain>& domain) const {
    require(&*domain == &domain_, FI_EDOMAIN, "the object to bind belongs to another domain");
}

void Bindings::bind(AddressVector& vector) {
    check_domain(vector.domain);
    require(!addresses || &*addresses == &vector, FI_EINVAL, "the endpoint has an address vector already");
    addresses = Use(vector);
}

void Bindings::bind(CompletionQueue& queue, std::uint64_t flags) {
    check_domain(queue.domain);
    const bool transmits = (flags & FI_TRANSMIT) != 0;
    const bool receives = (flags & FI_RECV) != 0;
    require((transmits || receives) && (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) == 0,
            FI_EBADFLAGS,
            "bind a completion queue with FI_TRANSMIT, FI_RECV or both, and perhaps FI_SELECTIVE_COMPLETION");
    require(!(transmits && transmit_queue) && !(receives && receive_queue), FI_EINVAL,
            "the endpoint has a completion queue for that direction already");

    queue.core.claim(owner_);
    if (transmits) transmit_queue = Use(queue);
    if (receives) receive_queue = Use(queue);
}

void Bindings::bind(Counter& counter, std::uint64_t flags) {
    check_domain(counter.domain);
    std::uint64_t unknown = flags;
    for (std::size_t kind = 0; kind < counters_.size(); ++kind) {
        const std::uint64_t flag = counter_kinds[kind].first;
        require((flags & flag) == 0 || !counters_[kind], FI_EINVAL,
                "the endpoint has a counter for that kind of operation already");
        unknown &= ~flag;
    }
    require(unknown == 0, FI_EBADFLAGS, "bind a counter with the kinds of operation that it is to count");

    counter.core.claim(owner_);
    for (std::size_t kind = 0; kind < counters_.size(); ++kind) {
        if ((flags & counter_kinds[kind].first) != 0) counters_[kind] = Use(counter);
    }
}

void Bindings::list_placements(std::vector<Placement*>& placements) const {
    if (transmit_queue) placements.push_back(&transmit_queue->core);
    if (receive_queue) placements.push_back(&receive_queue->core);
    for (const Use<Counter>& counter : counters_) {
        if (counter) placements.push_back(&counter->core);
    }
}

void Bindings::add_counters(Counters& counters) const {
    for (std::size_t kind = 0; kind < counters_.size(); ++kind) {
        if (counters_[kind]) counters.*counter_kinds[kind].second = &counters_[kind]->core.fixed();
    }
}

}  // namespace braid::ofi
