#pragma once

#include <rdma/fi_endpoint.h>

#include <array>
#include <memory>
#include <optional>

#include "ofi-shim/bindings.hpp"
#include "ofi-shim/provider_options.hpp"

namespace braid::ofi {

class Connection;
class ScalableEndpoint;
class SharedReceiveContext;
class SharedTransmitContext;

constexpr Level level_of(std::uint64_t flags) noexcept {
    if ((flags & FI_DELIVERY_COMPLETE) != 0) return Level::delivery;
    const bool only_inject = (flags & (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE)) == FI_INJECT_COMPLETE;
    return only_inject ? Level::inject : Level::transmit;
}

constexpr PostOptions options_of(std::uint64_t flags) noexcept {
    return {
        .level = level_of(flags),
        .copy = (flags & FI_INJECT) != 0,
        .quiet = (flags & FI_COMPLETION) == 0,
        .more = (flags & FI_MORE) != 0,
        .fence = (flags & FI_FENCE) != 0,
    };
}

/// What an fi_info says of an endpoint of any kind.
EndpointOptions options_for(const fi_info& info);

inline constexpr std::size_t default_min_multi_receive = 64;

/// Fills each of an endpoint's tables with calls that return -FI_ENOSYS, for objects that have few.
void install_unsupported_tables(fid_ep& handle) noexcept;

/// How one direction of an endpoint treats the flags of an operation.
struct Side {
    /// For the calls that take none.
    std::uint64_t default_flags = 0;
    /// FI_COMPLETION, unless the queue was bound with FI_SELECTIVE_COMPLETION.
    std::uint64_t forced_flags = FI_COMPLETION;

    bool is_quiet(std::uint64_t flags) const noexcept {
        return ((flags | forced_flags) & FI_COMPLETION) == 0;
    }
};

/// Collects bindings and options until fi_enable, and then has a braid::Endpoint. A context of a scalable
/// endpoint is also an Endpoint, but the ScalableEndpoint owns its braid::Endpoint.
class Endpoint : public Object<Endpoint, fid_ep> {
public:
    Endpoint(Domain& parent, const fi_info& info, void* context);
    /// `kind` is FI_CLASS_TX_CTX or FI_CLASS_RX_CTX. `pair` is the same for both contexts of an index.
    Endpoint(ScalableEndpoint& parent, const fi_info& info, std::size_t kind, const void* pair,
             void* context);
    ~Endpoint();

    int bind(struct fid* other, std::uint64_t flags);
    int control(int command, void* argument);
    int get_option(int level, int name, void* value, std::size_t* length);
    int set_option(int level, int name, const void* value, std::size_t length);
    int get_name(void* buffer, std::size_t* length);
    int set_name(void* buffer, std::size_t length);
    void enable();
    /// Throws Refusal unless the endpoint is FI_EP_MSG.
    Connection& connection();

    bool has_device_memory() const noexcept { return provider_options_.has_device_memory(); }

    /// Starts to use a braid::Endpoint of that shard.
    void attach(braid::Endpoint& opened, Shard* shard);

    PostOptions post_options(std::uint64_t flags, void* context, std::uint64_t data) const noexcept;

    /// An alias or a context may share a counter that it does not know of.
    bool may_count_sends() const noexcept { return bindings.counts_sends() || original_ || parent_; }

    /// A connected endpoint ignores the address: its peer is the first of its table.
    PeerId destination(fi_addr_t address) const noexcept {
        address &= destination_mask_;
        if (address <= INT32_MAX) [[likely]]
            return static_cast<PeerId>(address);
        const fi_addr_t entry = address & (FI_ADDR_UNSPEC >> context_bits_);
        if (entry > INT32_MAX) return any_peer;
        return context_of(static_cast<PeerId>(entry), address >> (64 - context_bits_));
    }

    /// The source that a receive is to match, less any context in its top bits. It is ignored without
    /// FI_DIRECTED_RECV.
    PeerId source_of(fi_addr_t address, bool is_tagged) const noexcept {
        return static_cast<PeerId>(address | source_masks_[is_tagged]);
    }

    /// What a data call returns for a post with this status.
    ssize_t result_of(Status status) noexcept { return status == Status::ok ? 0 : refused(status); }
    /// The same for a post that the shim itself refuses. `error` is positive.
    [[gnu::cold]] ssize_t refuse(int error) noexcept;

    /// Adds a completion of the shim's own, such as that of FI_PEEK, to the receive queue.
    Status complete_receive(const Completion& completion) noexcept;

    /// Null until fi_enable.
    braid::Endpoint* core = nullptr;
    /// The default flags, translated once so that the plain calls need only copy them.
    PostOptions transmit_defaults;
    Side transmit;
    Side receive;
    std::size_t min_multi_receive = default_min_multi_receive;

    const Use<Domain> domain;
    Bindings bindings;

private:
    Endpoint(Domain& parent, const fi_info& info, std::size_t kind, const void* owner, void* context);
    /// fi_ep_alias: another handle on an enabled endpoint, with default flags of its own.
    Endpoint(Endpoint& original, std::uint64_t flags);

    void bind_counter(Counter& counter, std::uint64_t flags);
    void open();
    Side& side_named_in(std::uint64_t flags);
    void set_default_flags(std::uint64_t flags);
    std::size_t* size_option(int name) noexcept;
    [[gnu::cold]] ssize_t refused(Status status) noexcept;

    fi_addr_t destination_mask_ = FI_ADDR_UNSPEC;
    int context_bits_ = 0;
    /// All ones where the source is ignored: for untagged receives, then for tagged ones.
    std::array<fi_addr_t, 2> source_masks_{};
    std::uint64_t caps_ = 0;
    EndpointOptions options_;
    ProviderOptions provider_options_;
    /// FI_OPT_MAX_MSG_SIZE and the seven options after it.
    std::array<std::size_t, 8> sizes_{};

    Shard* shard_ = nullptr;
    Use<Endpoint> original_;
    Use<ScalableEndpoint> parent_;
    Use<SharedTransmitContext> shared_transmits_;
    Use<SharedReceiveContext> shared_receives_;
    std::unique_ptr<Connection> connection_;
    std::optional<braid::Endpoint> owned_;
};

}  // namespace braid::ofi
