#pragma once

#include <rdma/fi_endpoint.h>

#include <array>
#include <optional>

#include <braid/endpoint.hpp>

#include "ofi-shim/address_vector.hpp"
#include "ofi-shim/completion_queue.hpp"
#include "ofi-shim/counter.hpp"

namespace braid::ofi {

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

/// Collects bindings and options until fi_enable, and then holds a braid::Endpoint.
class Endpoint : public Object<Endpoint, fid_ep> {
public:
    Endpoint(Domain& domain, const fi_info& info, void* context);

    int bind(struct fid* other, std::uint64_t flags);
    int control(int command, void* argument);
    int get_option(int level, int name, void* value, std::size_t* length);
    int set_option(int level, int name, const void* value, std::size_t length);
    int get_name(void* buffer, std::size_t* length);
    int set_name(void* buffer, std::size_t length);

    PostOptions post_options(std::uint64_t flags, void* context, std::uint64_t data) const noexcept;

    /// The source that a receive is to match. It is ignored without FI_DIRECTED_RECV.
    PeerId source_of(fi_addr_t address, bool is_tagged) const noexcept {
        return peer_of(address | source_masks_[is_tagged]);
    }

    /// What a data call returns for a post that ended so.
    ssize_t result_of(Status status) noexcept { return status == Status::ok ? 0 : refused(status); }
    /// The same for one that the shim itself turns down, with a positive error number.
    [[gnu::cold]] ssize_t refuse(int error) noexcept;

    /// Writes an entry that the shim has made up to the receive queue.
    Status complete_receive(const Completion& completion) noexcept;

    /// Null until fi_enable.
    braid::Endpoint* core = nullptr;
    /// The default flags, translated once so that the plain calls need only copy them.
    PostOptions transmit_defaults;
    Side transmit;
    Side receive;
    std::size_t min_multi_receive;

private:
    /// fi_ep_alias: another handle on an enabled endpoint, with default flags of its own.
    Endpoint(Endpoint& original, std::uint64_t flags);

    void bind_queue(CompletionQueue& queue, std::uint64_t flags);
    void bind_counter(Counter& counter, std::uint64_t flags);
    void enable();
    Side& side_named_in(std::uint64_t flags);
    void set_default_flags(std::uint64_t flags);
    std::size_t* size_option(int name) noexcept;
    [[gnu::cold]] ssize_t refused(Status status) noexcept;

    /// All ones where the source is ignored: for untagged receives, then for tagged ones.
    std::array<fi_addr_t, 2> source_masks_{};
    std::uint64_t caps_ = 0;
    EndpointOptions options_;
    /// FI_OPT_MAX_MSG_SIZE and the seven options after it.
    std::array<std::size_t, 8> sizes_{};

    Use<Domain> domain_;
    Use<Endpoint> original_;
    Use<AddressVector> addresses_;
    Use<CompletionQueue> transmit_queue_;
    Use<CompletionQueue> receive_queue_;
    Use<EventQueue> events_;
    std::vector<Use<Counter>> counters_;
    std::optional<braid::Endpoint> owned_;
};

}  // namespace braid::ofi
