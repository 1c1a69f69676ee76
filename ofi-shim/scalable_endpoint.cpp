#include "ofi-shim/scalable_endpoint.hpp"

#include <rdma/fi_cm.h>

#include "ofi-shim/location.hpp"

namespace braid::ofi {
namespace {

fi_ops_ep endpoint_ops{
    .size = sizeof(fi_ops_ep),
    .cancel = unsupported,
    .getopt = call<&ScalableEndpoint::get_option>,
    .setopt = call<&ScalableEndpoint::set_option>,
    .tx_ctx = call<&ScalableEndpoint::open_transmit_context>,
    .rx_ctx = call<&ScalableEndpoint::open_receive_context>,
    .rx_size_left = unsupported,
    .tx_size_left = unsupported,
};

fi_ops_cm naming_ops{
    .size = sizeof(fi_ops_cm),
    .setname = unsupported,
    .getname = call<&ScalableEndpoint::get_name>,
    .getpeer = unsupported,
    .connect = unsupported,
    .listen = unsupported,
    .accept = unsupported,
    .reject = unsupported,
    .shutdown = unsupported,
    .join = unsupported,
};

std::size_t side_of(std::size_t kind) {
    return kind == FI_CLASS_TX_CTX ? 0 : 1;
}

}  // namespace

ScalableEndpoint::ScalableEndpoint(Domain& parent, const fi_info& info, void* context)
    : Object(FI_CLASS_SEP, context),
      domain(parent),
      info_(copy_of(info)),
      options_(options_for(info)),
      provider_options_(parent, info),
      counts_{std::max<std::size_t>(info.ep_attr->tx_ctx_cnt, 1),
              std::max<std::size_t>(info.ep_attr->rx_ctx_cnt, 1)},
      bindings_(parent, nullptr) {
    require(info.ep_attr->type != FI_EP_MSG, FI_EINVAL, "a scalable endpoint cannot be FI_EP_MSG");
    require(std::ranges::max(counts_) <= max_contexts, FI_EINVAL,
            "a scalable endpoint has 256 contexts of each kind at most, and none that is shared");
    pairs_ = std::vector<Pair>(std::ranges::max(counts_));
    if (!options_.listen) options_.listen = parent.default_listen;
    parent.adopt_modes(info);
    install_unsupported_tables(*this);
    ops = &endpoint_ops;
    cm = &naming_ops;
}

int ScalableEndpoint::bind(struct fid* other, std::uint64_t /*flags*/) {
    const std::lock_guard lock(mutex_);
    if (other->fclass == FI_CLASS_EQ) {
        bindings_.events = Use(object_of<EventQueue>(other));
        return 0;
    }
    require(other->fclass == FI_CLASS_AV, FI_EINVAL,
            "a scalable endpoint binds an address vector; bind queues and counters to its contexts");
    bindings_.bind(object_of<AddressVector>(other));
    return 0;
}

int ScalableEndpoint::control(int command, void* /*argument*/) {
    if (command != FI_ENABLE) return -FI_ENOSYS;
    const std::lock_guard lock(mutex_);
    first();
    return 0;
}

int ScalableEndpoint::get_option(int level, int name, void* value, std::size_t* length) const {
    return level == FI_OPT_ENDPOINT ? provider_options_.get(name, value, length) : -FI_ENOPROTOOPT;
}

int ScalableEndpoint::set_option(int level, int name, const void* value, std::size_t length) {
    if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
    const std::lock_guard lock(mutex_);
    const int result = provider_options_.set(name, value, length, pairs_[0].core.has_value());
    options_.shared_memory = provider_options_.permits_shared_memory();
    return result;
}

int ScalableEndpoint::get_name(void* buffer, std::size_t* length) {
    require(length != nullptr, FI_EINVAL, "fi_getname needs a length");
    const std::lock_guard lock(mutex_);
    return domain->format.encode(first().core->address(), buffer, *length) ? 0 : -FI_ETOOSMALL;
}

int ScalableEndpoint::open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** handle,
                                            void* context) {
    require(handle != nullptr, FI_EINVAL, "a null argument to fi_tx_context");
    const std::uint64_t flags = (attributes != nullptr ? attributes : info_->tx_attr)->op_flags;
    *handle = open_context(index, FI_CLASS_TX_CTX, (flags & ~FI_RECV) | FI_TRANSMIT, context);
    return 0;
}

int ScalableEndpoint::open_receive_context(int index, fi_rx_attr* attributes, fid_ep** handle,
                                           void* context) {
    require(handle != nullptr, FI_EINVAL, "a null argument to fi_rx_context");
    const std::uint64_t flags = (attributes != nullptr ? attributes : info_->rx_attr)->op_flags;
    *handle = open_context(index, FI_CLASS_RX_CTX, (flags & ~FI_TRANSMIT) | FI_RECV, context);
    return 0;
}

Endpoint* ScalableEndpoint::open_context(int index, std::size_t kind, std::uint64_t flags, void* context) {
    require(index >= 0 && std::cmp_less(index, counts_[side_of(kind)]), FI_EINVAL,
            "a context's index must be below tx_ctx_cnt or rx_ctx_cnt");
    Pair& pair = pairs_[index];
    auto opened = std::make_unique<Endpoint>(*this, *info_, kind, &pair, context);
    opened->control(FI_SETOPSFLAG, &flags);

    const std::lock_guard lock(mutex_);
    Endpoint*& slot = pair.contexts[side_of(kind)];
    require(slot == nullptr, FI_EBUSY, "that context is open already");
    return slot = opened.release();
}

ScalableEndpoint::Pair& ScalableEndpoint::first() {
    require(bool(bindings_.addresses), FI_ENOAV, "bind an address vector to the scalable endpoint first");
    if (!pairs_[0].core) {
        EndpointOptions options = options_;
        options.contexts = pairs_.size();
        open(pairs_[0], options);
    }
    return pairs_[0];
}

void ScalableEndpoint::open(Pair& pair, const EndpointOptions& options) {
    Shard* shard = pair.shard ? &*pair.shard : nullptr;
    pair.spare.emplace(domain->core_of(shard));
    pair.core.emplace(bindings_.addresses->table_in(shard), *pair.spare, options);
}

void ScalableEndpoint::enable(Endpoint& context) {
    const std::lock_guard lock(mutex_);
    Pair& pair = *std::ranges::find(
        pairs_, &context, [&](const Pair& each) { return each.contexts[side_of(context.fid.fclass)]; });
    braid::Endpoint& first_core = *first().core;
    context.bindings.bind(*bindings_.addresses);

    std::vector<Placement*> placements;
    for (const Endpoint* each : pair.contexts) {
        if (each != nullptr) each->bindings.list_placements(placements);
    }
    if (!pair.core) {
        const std::optional<Shard*> fixed = Placement::find_fixed(placements);
        pair.shard = !fixed ? domain->shards.take() : *fixed != nullptr ? Use(**fixed) : Use<Shard>();
        EndpointOptions options = options_;
        if (options.listen) options.listen = without_port(*options.listen);
        open(pair, options);
    }
    if (&pair != pairs_.data() && !pair.is_published)
        first_core.add_context(&pair - pairs_.data(), *pair.core);
    pair.is_published = true;
    Shard* shard = pair.shard ? &*pair.shard : nullptr;
    Placement::gather(placements, shard);
    context.attach(*pair.core, shard);
    rebind(pair);
}

void ScalableEndpoint::rebind(Pair& pair) {
    EndpointOptions::Counters counters;
    braid::CompletionQueue* transmit = &*pair.spare;
    braid::CompletionQueue* receive = &*pair.spare;
    for (const Endpoint* context : pair.contexts) {
        if (context == nullptr || context->core == nullptr) continue;
        const Bindings& bindings = context->bindings;
        bindings.add_counters(counters);
        const bool transmits = context->fid.fclass == FI_CLASS_TX_CTX;
        if (transmits && bindings.transmit_queue) transmit = &bindings.transmit_queue->core.fixed();
        if (!transmits && bindings.receive_queue) receive = &bindings.receive_queue->core.fixed();
    }
    // First, so that new completions cannot overtake them if this fails. Then again, for those that raced.
    forward_early(pair, *receive);
    pair.core->bind(*transmit, *receive, counters);
    forward_early(pair, *receive);
}

/// Peers' writes may have completed before the receive context had a queue. Throws std::bad_alloc.
void ScalableEndpoint::forward_early(Pair& pair, braid::CompletionQueue& receive) {
    if (&receive == &*pair.spare) return;
    while (pair.has_early || pair.spare->poll({&pair.early, 1}) == 1) {
        const Operation operation = pair.early.operation;
        const bool is_remote = operation == Operation::remote_write || operation == Operation::remote_atomic;
        pair.has_early = is_remote && receive.push(pair.early) != Status::ok;
        if (pair.has_early) throw std::bad_alloc();
    }
}

// The pair's endpoint stays open, so that the context can be opened again at the address that peers know.
void ScalableEndpoint::remove(Endpoint& context) noexcept {
    const std::lock_guard lock(mutex_);
    const std::size_t side = side_of(context.fid.fclass);
    const auto pair =
        std::ranges::find(pairs_, &context, [&](const Pair& each) { return each.contexts[side]; });
    if (pair == pairs_.end()) return;
    pair->contexts[side] = nullptr;
    if (!pair->core) return;

    // Also after a failed fi_enable, which may have bound the context's queue.
    try {
        rebind(*pair);
    } catch (...) {
        report_exception();
    }
    if (context.core == nullptr) return;
    using Direction = braid::Endpoint::Direction;
    pair->core->drain(side == 0 ? Direction::transmit : Direction::receive);
}

}  // namespace braid::ofi
