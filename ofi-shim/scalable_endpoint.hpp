#pragma once

#include "ofi-shim/endpoint.hpp"

namespace braid::ofi {

/// The transmit and the receive context of one index are one braid::Endpoint. The first has the address, and
/// each of the others is in a shard, unless it shares a queue or a counter.
class ScalableEndpoint : public Object<ScalableEndpoint, fid_ep> {
public:
    ScalableEndpoint(Domain& parent, const fi_info& info, void* context);

    int bind(struct fid* other, std::uint64_t flags);
    int control(int command, void* argument);
    int get_option(int level, int name, void* value, std::size_t* length) const;
    int set_option(int level, int name, const void* value, std::size_t length);
    int get_name(void* buffer, std::size_t* length);
    int open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** handle, void* context);
    int open_receive_context(int index, fi_rx_attr* attributes, fid_ep** handle, void* context);

    /// Enables a context, or applies its new bindings.
    void enable(Endpoint& context);
    void remove(Endpoint& context) noexcept;

    const Use<Domain> domain;

private:
    struct Pair {
        std::array<Endpoint*, 2> contexts{};  ///< Transmit, then receive.
        Use<Shard> shard;
        std::optional<braid::CompletionQueue> spare;  ///< For a direction that has no queue yet.
        std::optional<braid::Endpoint> core;
        bool is_published = false;  ///< The first pair tells peers of it.
        bool has_early = false;     ///< `early` was taken from `spare`, and waits for memory.
        Completion early;
    };

    Endpoint* open_context(int index, std::size_t kind, std::uint64_t flags, void* context);
    Pair& first();
    void open(Pair& pair, const EndpointOptions& options);
    static void rebind(Pair& pair);
    static void forward_early(Pair& pair, braid::CompletionQueue& receive);

    Info info_;
    EndpointOptions options_;
    ProviderOptions provider_options_;
    std::array<std::size_t, 2> counts_;
    Bindings bindings_;
    std::mutex mutex_;
    std::vector<Pair> pairs_;
};

}  // namespace braid::ofi
