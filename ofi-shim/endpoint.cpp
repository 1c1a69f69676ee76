#include "ofi-shim/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

#include <algorithm>
#include <cstring>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

constexpr std::size_t default_min_multi_receive = 64;
constexpr std::uint64_t both_sides = FI_TRANSMIT | FI_RECV;
constexpr std::array<std::size_t, 8> size_limits{max_transfer_size, max_transfer_size, max_transfer_size,
                                                 max_atomic_size,   max_inject_size,   max_inject_size,
                                                 max_inject_size,   max_inject_size};

EndpointOptions options_for(const fi_info& info) {
    require(info.ep_attr != nullptr && info.tx_attr != nullptr && info.rx_attr != nullptr, FI_EINVAL,
            "fi_endpoint needs an fi_info from fi_getinfo");
    const fi_ep_attr& attributes = *info.ep_attr;
    require(attributes.type == FI_EP_RDM || attributes.type == FI_EP_UNSPEC, FI_EINVAL,
            "Braid's endpoints are FI_EP_RDM only");

    EndpointOptions options;
    options.listen = listen_address(info);
    if (info.tx_attr->size != 0) options.transmit_depth = info.tx_attr->size;
    options.ordered = ((info.tx_attr->msg_order | info.rx_attr->msg_order) & FI_ORDER_SAS) != 0;
    options.report_unknown_senders = (info.caps & FI_SOURCE_ERR) != 0;
    if (attributes.auth_key != nullptr && attributes.auth_key_size > 0) {
        options.job_key.emplace(reinterpret_cast<const char*>(attributes.auth_key), attributes.auth_key_size);
    }
    return options;
}

/// Finding nothing to cancel is no error: the operation has ended, or is about to.
ssize_t cancel(Endpoint& endpoint, void* context) noexcept {
    if (endpoint.core == nullptr) return -FI_EOPBADSTATE;
    endpoint.core->cancel(context);
    return 0;
}

fi_ops_ep endpoint_ops{
    .size = sizeof(fi_ops_ep),
    .cancel = call<&cancel>,
    .getopt = call<&Endpoint::get_option>,
    .setopt = call<&Endpoint::set_option>,
    .tx_ctx = unsupported,
    .rx_ctx = unsupported,
    .rx_size_left = unsupported,
    .tx_size_left = unsupported,
};

fi_ops_cm naming_ops{
    .size = sizeof(fi_ops_cm),
    .setname = call<&Endpoint::set_name>,
    .getname = call<&Endpoint::get_name>,
    .getpeer = unsupported,
    .connect = unsupported,
    .listen = unsupported,
    .accept = unsupported,
    .reject = unsupported,
    .shutdown = unsupported,
    .join = unsupported,
};

fi_ops_collective collective_ops{
    .size = sizeof(fi_ops_collective),
    .barrier = unsupported,
    .broadcast = unsupported,
    .alltoall = unsupported,
    .allreduce = unsupported,
    .allgather = unsupported,
    .reduce_scatter = unsupported,
    .reduce = unsupported,
    .scatter = unsupported,
    .gather = unsupported,
    .msg = unsupported,
};

void install_tables(fid_ep& handle) noexcept {
    handle.ops = &endpoint_ops;
    handle.cm = &naming_ops;
    handle.msg = &message_ops;
    handle.rma = &rma_ops;
    handle.tagged = &tagged_ops;
    handle.atomic = &atomic_ops;
    handle.collective = &collective_ops;
}

}  // namespace

Endpoint::Endpoint(Domain& domain, const fi_info& info, void* context)
    : Object(FI_CLASS_EP, context),
      min_multi_receive(default_min_multi_receive),
      caps_(info.caps),
      options_(options_for(info)),
      sizes_(size_limits),
      domain_(domain) {
    install_tables(*this);
    domain.fix_mr_mode(info);
    if (!options_.listen) options_.listen = domain.default_listen;
    if (const std::size_t limit = info.ep_attr->max_msg_size; limit != 0 && limit < max_transfer_size) {
        *size_option(abi::max_msg_size) = *size_option(abi::max_tagged_size) = limit;
    }
    if ((caps_ & FI_DIRECTED_RECV) == 0) {
        source_masks_ = {FI_ADDR_UNSPEC, (caps_ & abi::tagged_directed_recv) != 0 ? 0 : FI_ADDR_UNSPEC};
    }
    set_default_flags((info.tx_attr->op_flags & ~both_sides) | FI_TRANSMIT);
    set_default_flags((info.rx_attr->op_flags & ~both_sides) | FI_RECV);
}

Endpoint::Endpoint(Endpoint& original, std::uint64_t flags)
    : Object(FI_CLASS_EP, original.fid.context),
      core(original.core),
      transmit(original.transmit),
      receive(original.receive),
      min_multi_receive(original.min_multi_receive),
      source_masks_(original.source_masks_),
      sizes_(original.sizes_),
      domain_(*original.domain_),
      original_(original),
      addresses_(*original.addresses_),
      receive_queue_(*original.receive_queue_) {
    install_tables(*this);
    set_default_flags(flags);
}

int Endpoint::bind(struct fid* other, std::uint64_t flags) {
    require(core == nullptr, FI_EOPBADSTATE, "bind everything before fi_enable and fi_getname");
    const auto check_domain = [this](const Use<Domain>& domain) {
        require(&*domain == &*domain_, FI_EDOMAIN, "the object to bind belongs to another domain");
    };
    switch (other->fclass) {
    case FI_CLASS_AV:
        check_domain(object_of<AddressVector>(other).domain);
        require(!addresses_, FI_EINVAL, "the endpoint has an address vector already");
        addresses_ = Use(object_of<AddressVector>(other));
        return 0;
    case FI_CLASS_CQ:
        check_domain(object_of<CompletionQueue>(other).domain);
        bind_queue(object_of<CompletionQueue>(other), flags);
        return 0;
    case FI_CLASS_CNTR:
        check_domain(object_of<Counter>(other).domain);
        bind_counter(object_of<Counter>(other), flags);
        return 0;
    case FI_CLASS_EQ: events_ = Use(object_of<EventQueue>(other)); return 0;
    default: throw Refusal(FI_EINVAL, "an endpoint binds address vectors, queues and counters only");
    }
}

void Endpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags) {
    require((flags & both_sides) != 0 && (flags & ~(both_sides | FI_SELECTIVE_COMPLETION)) == 0, FI_EBADFLAGS,
            "bind a completion queue with FI_TRANSMIT, FI_RECV or both, and perhaps FI_SELECTIVE_COMPLETION");
    const bool transmits = (flags & FI_TRANSMIT) != 0;
    const bool receives = (flags & FI_RECV) != 0;
    require(!(transmits && transmit_queue_) && !(receives && receive_queue_), FI_EINVAL,
            "the endpoint has a completion queue for that direction already");

    const std::uint64_t forced = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
    if (transmits) {
        transmit_queue_ = Use(queue);
        transmit.forced_flags = forced;
    }
    if (receives) {
        receive_queue_ = Use(queue);
        receive.forced_flags = forced;
    }
}

void Endpoint::bind_counter(Counter& counter, std::uint64_t flags) {
    EndpointOptions::Counters bound = options_.counters;
    const std::pair<std::uint64_t, braid::Counter**> kinds[] = {
        {FI_SEND, &bound.send},
        {FI_RECV, &bound.receive},
        {FI_WRITE, &bound.write},
        {FI_READ, &bound.read},
        {FI_REMOTE_WRITE, &bound.remote_write},
        {FI_REMOTE_READ, &bound.remote_read},
    };
    for (const auto& [flag, slot] : kinds) {
        if ((flags & flag) == 0) continue;
        require(*slot == nullptr, FI_EINVAL, "the endpoint has a counter for that kind of operation already");
        *slot = &counter.core;
        flags &= ~flag;
    }
    require(flags == 0, FI_EBADFLAGS, "bind a counter with the kinds of operation that it is to count");
    counters_.emplace_back(counter);
    options_.counters = bound;
}

void Endpoint::enable() {
    if (core != nullptr) return;
    require(bool(addresses_), FI_ENOAV, "bind an address vector before fi_enable and fi_getname");
    const bool lacks_transmit = !transmit_queue_ && (caps_ & (FI_SEND | FI_READ | FI_WRITE)) != 0;
    const bool lacks_receive = !receive_queue_ && (caps_ & FI_RECV) != 0;
    require(!lacks_transmit && !lacks_receive && (transmit_queue_ || receive_queue_), FI_ENOCQ,
            "bind a completion queue for each direction in caps before fi_enable and fi_getname");
    if (!transmit_queue_) transmit_queue_ = Use(*receive_queue_);
    if (!receive_queue_) receive_queue_ = Use(*transmit_queue_);

    // Braid has one limit for both kinds of send.
    const std::size_t plain_limit = (caps_ & FI_MSG) != 0 ? *size_option(abi::max_msg_size) : 0;
    const std::size_t tagged_limit = (caps_ & FI_TAGGED) != 0 ? *size_option(abi::max_tagged_size) : 0;
    if (plain_limit + tagged_limit > 0) options_.max_send_size = std::max(plain_limit, tagged_limit);
    options_.receive_queue = &receive_queue_->core;

    addresses_->catch_up();
    core = &owned_.emplace(addresses_->core, transmit_queue_->core, options_);
    transmit_defaults = post_options(transmit.default_flags, nullptr, 0);
}

Side& Endpoint::side_named_in(std::uint64_t flags) {
    require((flags & both_sides) == FI_TRANSMIT || (flags & both_sides) == FI_RECV, FI_EINVAL,
            "default flags are for either FI_TRANSMIT or FI_RECV");
    return (flags & FI_TRANSMIT) != 0 ? transmit : receive;
}

void Endpoint::set_default_flags(std::uint64_t flags) {
    require((flags & unsupported_levels) == 0, FI_EBADFLAGS, "Braid's highest level is FI_DELIVERY_COMPLETE");
    side_named_in(flags).default_flags = flags & ~(both_sides | FI_REMOTE_CQ_DATA | FI_PEEK | FI_CLAIM);
    transmit_defaults = post_options(transmit.default_flags, nullptr, 0);
}

int Endpoint::control(int command, void* argument) {
    if (command == FI_ENABLE) {
        enable();
        return 0;
    }
    if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG && command != FI_ALIAS) return -FI_ENOSYS;
    require(argument != nullptr, FI_EINVAL, "fi_control needs an argument for this command");

    if (command == FI_ALIAS) {
        require(core != nullptr, FI_EOPBADSTATE, "enable an endpoint before making an alias of it");
        const auto& alias = *static_cast<struct fi_alias*>(argument);
        *alias.fid = &(new Endpoint(*this, alias.flags))->fid;
    } else if (auto& flags = *static_cast<std::uint64_t*>(argument); command == FI_GETOPSFLAG) {
        flags = side_named_in(flags).default_flags;
    } else {
        set_default_flags(flags);
    }
    return 0;
}

std::size_t* Endpoint::size_option(int name) noexcept {
    if (name == FI_OPT_MIN_MULTI_RECV) return &min_multi_receive;
    const bool is_limit = name >= abi::max_msg_size && name <= abi::inject_atomic_size;
    return is_limit ? &sizes_[name - abi::max_msg_size] : nullptr;
}

int Endpoint::get_option(int level, int name, void* value, std::size_t* length) {
    const std::size_t* option = level == FI_OPT_ENDPOINT ? size_option(name) : nullptr;
    if (option == nullptr) return -FI_ENOPROTOOPT;
    if (std::exchange(*length, sizeof *option) < sizeof *option) return -FI_ETOOSMALL;
    std::memcpy(value, option, sizeof *option);
    return 0;
}

int Endpoint::set_option(int level, int name, const void* value, std::size_t length) {
    if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
    if (name == abi::cuda_api_permitted) return 0;  // Braid never calls it.
    std::size_t* option = size_option(name);
    if (option == nullptr) return -FI_ENOPROTOOPT;

    std::size_t size = 0;
    require(value != nullptr && length == sizeof size, FI_EINVAL, "this endpoint option is a size_t");
    std::memcpy(&size, value, sizeof size);
    if (name != FI_OPT_MIN_MULTI_RECV) {
        require(core == nullptr, FI_EOPBADSTATE, "set size limits before fi_enable");
        require(size <= size_limits[name - abi::max_msg_size], FI_EINVAL, "a size limit can only be lowered");
    }
    *option = size;
    return 0;
}

/// An endpoint has no address until its links are open.
int Endpoint::get_name(void* buffer, std::size_t* length) {
    require(length != nullptr, FI_EINVAL, "fi_getname needs a length");
    enable();
    return domain_->format.encode(core->address(), buffer, *length) ? 0 : -FI_ETOOSMALL;
}

int Endpoint::set_name(void* buffer, std::size_t length) {
    require(core == nullptr, FI_EOPBADSTATE, "call fi_setname before fi_enable and fi_getname");
    const std::optional<Address> listen = bare_address(domain_->format.decode(buffer, length));
    require(listen.has_value(), FI_EINVAL, "fi_setname needs an IP address and a port");
    options_.listen = listen;
    return 0;
}

PostOptions Endpoint::post_options(std::uint64_t flags, void* context, std::uint64_t data) const noexcept {
    PostOptions options = options_of(flags | transmit.forced_flags);
    options.context = context;
    if ((flags & FI_REMOTE_CQ_DATA) != 0) options.data = data;
    return options;
}

ssize_t Endpoint::refused(Status status) noexcept {
    try {
        if (status == Status::unknown_peer && addresses_->catch_up()) status = Status::again;
    } catch (...) {
        return report_exception();
    }
    return refuse(error_number(status));
}

ssize_t Endpoint::refuse(int error) noexcept {
    // This sends what FI_MORE held back, and makes room for a caller that does nothing but try again.
    domain_->core.poll();
    return -error;
}

Status Endpoint::complete_receive(const Completion& completion) noexcept {
    return receive_queue_->core.push(completion);
}

}  // namespace braid::ofi
