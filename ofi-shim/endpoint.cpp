#include "ofi-shim/endpoint.hpp"

#include <algorithm>
#include <cstring>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/connection.hpp"
#include "ofi-shim/default_level.hpp"
#include "ofi-shim/option_value.hpp"
#include "ofi-shim/scalable_endpoint.hpp"
#include "ofi-shim/shared_context.hpp"
#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

constexpr std::uint64_t both_sides = FI_TRANSMIT | FI_RECV;
constexpr std::array<std::size_t, 8> size_limits{max_transfer_size, max_transfer_size, max_transfer_size,
                                                 max_atomic_size,   max_inject_size,   max_inject_size,
                                                 max_inject_size,   max_inject_size};

/// Finding nothing to cancel is no error: the operation has ended, or is about to. A receive that has
/// matched goes on, since MPI_Cancel must not lose its message.
ssize_t cancel(Endpoint& endpoint, void* context) noexcept {
    if (endpoint.core == nullptr) return -FI_EOPBADSTATE;
    if (endpoint.core->cancel(context) == Status::ok || context == nullptr) return 0;
    const Status status = endpoint.core->abort(context, braid::Endpoint::Direction::transmit);
    return status == Status::out_of_memory ? -FI_ENOMEM : 0;
}

template <auto Method, class... Arguments>
int on_connection(Endpoint& endpoint, Arguments... arguments) {
    return (endpoint.connection().*Method)(arguments...);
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

fi_ops_cm connection_ops{
    .size = sizeof(fi_ops_cm),
    .setname = call<&Endpoint::set_name>,
    .getname = call<&Endpoint::get_name>,
    .getpeer = call<&on_connection<&Connection::get_peer, void*, std::size_t*>>,
    .connect = call<&on_connection<&Connection::connect, const void*, const void*, std::size_t>>,
    .listen = unsupported,
    .accept = call<&on_connection<&Connection::accept, const void*, std::size_t>>,
    .reject = unsupported,
    .shutdown = call<&on_connection<&Connection::shutdown, std::uint64_t>>,
    .join = unsupported,
};

void install_tables(fid_ep& handle) noexcept {
    install_unsupported_tables(handle);
    handle.ops = &endpoint_ops;
    handle.cm = &connection_ops;
    handle.msg = &message_ops;
    handle.rma = &rma_ops;
    handle.tagged = &tagged_ops;
    handle.atomic = &atomic_ops;
}

}  // namespace

EndpointOptions options_for(const fi_info& info) {
    require(info.ep_attr != nullptr && info.tx_attr != nullptr && info.rx_attr != nullptr, FI_EINVAL,
            "an endpoint needs an fi_info from fi_getinfo");
    const fi_ep_attr& attributes = *info.ep_attr;
    require(attributes.type <= FI_EP_RDM, FI_EINVAL,
            "Braid's endpoints are FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM");

    EndpointOptions options;
    options.listen = listen_address(info);
    if (info.tx_attr->size != 0) options.transmit_depth = info.tx_attr->size;
    options.ordered = ((info.tx_attr->msg_order | info.rx_attr->msg_order) & FI_ORDER_SAS) != 0;
    options.report_unknown_senders = (info.caps & FI_SOURCE_ERR) != 0;
    if (attributes.auth_key != nullptr && attributes.auth_key_size > 0) {
        options.job_key.emplace(reinterpret_cast<const char*>(attributes.auth_key), attributes.auth_key_size);
    }
    // MPI has no barrier in its finalize, and lets a program free a send that has not been matched.
    options.receives_outlast_peers = options.close_awaits_matches = true;
    options.datagrams = attributes.type == FI_EP_DGRAM;
    if (attributes.max_msg_size != 0) options.max_send_size = attributes.max_msg_size;
    return options;
}

Endpoint::Endpoint(Domain& parent, const fi_info& info, std::size_t kind, const void* owner, void* context)
    : Object(kind, context),
      domain(parent),
      bindings(parent, owner),
      caps_(info.caps),
      options_(options_for(info)),
      provider_options_(parent, info),
      sizes_(size_limits) {
    install_tables(*this);
    parent.adopt_modes(info);
    if (!options_.listen) options_.listen = parent.default_listen;
    for (const int name :
         {abi::max_msg_size, abi::max_tagged_size, abi::inject_msg_size, abi::inject_tagged_size})
        *size_option(name) = std::min(*size_option(name), options_.max_send_size);
    if (info.ep_attr->type == FI_EP_MSG) {
        source_masks_ = {FI_ADDR_UNSPEC, FI_ADDR_UNSPEC};
        destination_mask_ = 0;
    } else if ((caps_ & FI_DIRECTED_RECV) == 0) {
        source_masks_ = {FI_ADDR_UNSPEC, (caps_ & abi::tagged_directed_recv) != 0 ? 0 : FI_ADDR_UNSPEC};
    }
    set_default_flags(with_default_level(info.tx_attr->op_flags & ~both_sides, caps_) | FI_TRANSMIT);
    set_default_flags((info.rx_attr->op_flags & ~both_sides) | FI_RECV);
}

Endpoint::Endpoint(Domain& parent, const fi_info& info, void* context)
    : Endpoint(parent, info, FI_CLASS_EP, this, context) {
    if (info.ep_attr->type == FI_EP_MSG) connection_ = std::make_unique<Connection>(*this, info, options_);
}

Endpoint::Endpoint(ScalableEndpoint& parent, const fi_info& info, std::size_t kind, const void* pair,
                   void* context)
    : Endpoint(*parent.domain, info, kind, pair, context) {
    parent_ = Use(parent);
}

Endpoint::Endpoint(Endpoint& original, std::uint64_t flags)
    : Object(FI_CLASS_EP, original.fid.context),
      core(original.core),
      transmit(original.transmit),
      receive(original.receive),
      min_multi_receive(original.min_multi_receive),
      domain(*original.domain),
      bindings(*domain, nullptr),
      destination_mask_(original.destination_mask_),
      context_bits_(original.context_bits_),
      source_masks_(original.source_masks_),
      provider_options_(original.provider_options_),
      sizes_(original.sizes_),
      shard_(original.shard_),
      original_(original) {
    if (original.bindings.addresses) bindings.bind(*original.bindings.addresses);
    if (original.bindings.receive_queue) bindings.bind(*original.bindings.receive_queue, FI_RECV);
    install_tables(*this);
    set_default_flags(flags);
}

Endpoint::~Endpoint() {
    if (parent_) parent_->remove(*this);
    if (shared_receives_) shared_receives_->remove(*this);
}

int Endpoint::bind(struct fid* other, std::uint64_t flags) {
    require(!original_, FI_EOPBADSTATE, "an alias has the bindings of its endpoint");
    if (other->fclass == FI_CLASS_CNTR) {
        bind_counter(object_of<Counter>(other), flags);
        return 0;
    }
    if (other->fclass == FI_CLASS_EQ) {
        bindings.events = Use(object_of<EventQueue>(other));
        return 0;
    }
    require(core == nullptr, FI_EOPBADSTATE, "bind all but counters before fi_enable and fi_getname");
    const std::uint64_t forced = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
    switch (other->fclass) {
    case FI_CLASS_AV: bindings.bind(object_of<AddressVector>(other)); break;
    case FI_CLASS_CQ:
        bindings.bind(object_of<CompletionQueue>(other), flags);
        if ((flags & FI_TRANSMIT) != 0) transmit.forced_flags = forced;
        if ((flags & FI_RECV) != 0) receive.forced_flags = forced;
        break;
    case FI_CLASS_STX_CTX: shared_transmits_ = Use(object_of<SharedTransmitContext>(other)); break;
    case FI_CLASS_SRX_CTX:
        require(!parent_ && !shared_receives_, FI_EINVAL, "the endpoint has a receive context already");
        shared_receives_ = Use(object_of<SharedReceiveContext>(other));
        options_.shared_receives = &shared_receives_->core;
        break;
    default:
        throw Refusal(FI_EINVAL,
                      "an endpoint binds address vectors, queues, counters and shared contexts only");
    }
    return 0;
}

void Endpoint::bind_counter(Counter& counter, std::uint64_t flags) {
    if (core != nullptr) Placement::gather(std::array<Placement*, 1>{&counter.core}, shard_);
    bindings.bind(counter, flags);
    if (core == nullptr) return;
    if (parent_) return parent_->enable(*this);
    bindings.add_counters(options_.counters);
    core->bind(bindings.transmit_queue->core.fixed(), bindings.receive_queue->core.fixed(),
               options_.counters);
}

void Endpoint::enable() try {
    if (core != nullptr) return;
    if (parent_) return parent_->enable(*this);
    require(bindings.addresses || connection_, FI_ENOAV,
            "bind an address vector before fi_enable and fi_getname");
    Use<CompletionQueue>& transmit_queue = bindings.transmit_queue;
    Use<CompletionQueue>& receive_queue = bindings.receive_queue;
    const bool lacks_transmit = !transmit_queue && (caps_ & (FI_SEND | FI_READ | FI_WRITE)) != 0;
    const bool lacks_receive = !receive_queue && (caps_ & FI_RECV) != 0;
    require(!lacks_transmit && !lacks_receive && (transmit_queue || receive_queue), FI_ENOCQ,
            "bind a completion queue for each direction in caps before fi_enable and fi_getname");
    if (!transmit_queue) transmit_queue = Use(*receive_queue);
    if (!receive_queue) receive_queue = Use(*transmit_queue);
    open();
} catch (...) {
    core = nullptr;  // Or the next call would succeed with steps left out.
    throw;
}

void Endpoint::open() {
    std::vector<Placement*> placements;
    bindings.list_placements(placements);
    Shard* shard = Placement::find_fixed(placements).value_or(nullptr);
    Placement::gather(placements, shard);

    // Braid has one limit for both kinds of send.
    const std::size_t plain_limit = (caps_ & FI_MSG) != 0 ? *size_option(abi::max_msg_size) : 0;
    const std::size_t tagged_limit = (caps_ & FI_TAGGED) != 0 ? *size_option(abi::max_tagged_size) : 0;
    // With eager messages off, aws-ofi-nccl sets a limit that its own connection messages exceed.
    if (plain_limit + tagged_limit > 0 && !has_device_memory())
        options_.max_send_size = std::max(plain_limit, tagged_limit);
    options_.receive_queue = &bindings.receive_queue->core.fixed();
    options_.shared_memory = provider_options_.permits_shared_memory();
    bindings.add_counters(options_.counters);

    AddressTable& table = connection_ ? connection_->table.emplace(domain->core_of(shard))
                                      : bindings.addresses->table_in(shard);
    attach(owned_.emplace(table, bindings.transmit_queue->core.fixed(), options_), shard);
    if (shared_receives_) shared_receives_->add(*this);
}

void Endpoint::attach(braid::Endpoint& opened, Shard* shard) {
    if (bindings.addresses && !connection_) {
        if (bindings.receive_queue) bindings.receive_queue->report_sources_of(bindings.addresses->user_ids);
        context_bits_ = bindings.addresses->context_bits;
    }
    shard_ = shard;
    core = &opened;
    transmit_defaults = post_options(transmit.default_flags, nullptr, 0);
}

Connection& Endpoint::connection() {
    require(connection_ != nullptr, FI_ENOSYS, "only an FI_EP_MSG endpoint has a connection");
    return *connection_;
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
    if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
    if (name == FI_OPT_CM_DATA_SIZE && connection_)
        return write_option<std::size_t>(max_private_data, value, length);
    const std::size_t* option = size_option(name);
    return option != nullptr ? write_option<std::size_t>(*option, value, length)
                             : provider_options_.get(name, value, length);
}

int Endpoint::set_option(int level, int name, const void* value, std::size_t length) {
    if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
    std::size_t* option = size_option(name);
    if (option == nullptr)
        return provider_options_.set(name, value, length, core != nullptr || bool(parent_));

    const std::size_t size = read_option<std::size_t>(value, length);
    if (name != FI_OPT_MIN_MULTI_RECV) {
        require(core == nullptr, FI_EOPBADSTATE, "set size limits before fi_enable");
        const std::size_t limit = options_.datagrams ? *option : size_limits[name - abi::max_msg_size];
        require(size <= limit, FI_EINVAL, "a size limit can only be lowered");
    }
    *option = size;
    return 0;
}

/// An endpoint has no address until its links are open.
int Endpoint::get_name(void* buffer, std::size_t* length) {
    require(length != nullptr, FI_EINVAL, "fi_getname needs a length");
    if (parent_) return parent_->get_name(buffer, length);
    std::optional<Address> name = connection_ ? connection_->name : std::nullopt;
    if (!name) {
        enable();
        name = core->address();
    }
    return domain->format.encode(*name, buffer, *length) ? 0 : -FI_ETOOSMALL;
}

int Endpoint::set_name(void* buffer, std::size_t length) {
    require(core == nullptr, FI_EOPBADSTATE, "call fi_setname before fi_enable and fi_getname");
    const std::optional<Address> listen = bare_address(domain->format.decode(buffer, length));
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
    const bool is_connected = destination_mask_ == 0;
    if (is_connected && (status == Status::unknown_peer || status == Status::closed))
        return refuse(FI_ENOTCONN);
    try {
        if (status == Status::unknown_peer && bindings.addresses->catch_up()) status = Status::again;
    } catch (...) {
        return report_exception();
    }
    return refuse(error_number(status));
}

ssize_t Endpoint::refuse(int error) noexcept {
    // Polling sends what FI_MORE held back, and frees room for a caller that retries without polling.
    domain->core_of(shard_).poll();
    return -error;
}

Status Endpoint::complete_receive(const Completion& completion) noexcept {
    return bindings.receive_queue ? bindings.receive_queue->core->push(completion) : Status::invalid_argument;
}

}  // namespace braid::ofi
