#pragma once

#include <optional>

#include <braid/rpc.hpp>

#include "tools/perf/channel.hpp"

namespace braid::tools::perf {

/// An RPC node. It has a domain of its own, so that it polls no more queues than the other tests do.
struct RpcSide {
    static constexpr rpc::Method method = 0;

    RpcSide(const Settings& settings, const rpc::Options& options) : domain(settings), node(domain, options) {
        node.handle(method, [this](rpc::Request request) { serve(request); });
    }

    Domain domain;
    rpc::Node node;
    std::function<void(rpc::Request&)> serve;  ///< That of the round.
};

/// A Braid endpoint, with all that it needs. The channels to its peers share it.
class SharedEndpoint {
public:
    /// It polls for completions, unless it may `sleep`.
    SharedEndpoint(const Settings& settings, const EndpointOptions& options, bool sleep);

    Address address() const { return endpoint_.address(); }
    PeerId insert(const Address& peer) { return peers_.insert(peer); }
    PeerId connect(const Address& server);
    /// Throws if the peer does not answer as a server of braid perf does.
    void await_greeting(PeerId peer);
    /// Waits for a client, however long that takes.
    PeerId accept();

    /// Ends the requests that have completed. If it may sleep, it first waits for one.
    void await();
    void set_sleep(bool sleep) { sleep_ = sleep; }
    /// Before the first round.
    void set_memory_kind(MemoryKind kind) { memory_kind_ = kind; }

private:
    friend class BraidChannel;

    void collect();
    Place expose(Bytes memory, bool one_sided);
    /// Closes the endpoint before it throws, since unwinding frees buffers that operations still use.
    [[noreturn]] void fail(PeerId peer, Status status);

    Settings settings_;
    bool listens_;
    Domain domain_;
    AddressTable peers_;
    CompletionQueue queue_;
    Endpoint endpoint_;
    std::optional<MemoryRegion> region_;
    std::optional<RpcSide> rpc_;
    bool sleep_;
    MemoryKind memory_kind_ = MemoryKind::host;
    unsigned idle_polls_ = 0;
    std::array<Completion, 64> batch_;
};

/// Tagged messages, RMA and atomics to one peer of a SharedEndpoint.
class BraidChannel : public Channel {
public:
    BraidChannel(SharedEndpoint& shared, PeerId peer) : shared_(shared), peer_(peer) {}

    void send(Lane lane, ConstBytes message, Request& request) override;
    void send_alone(Lane lane, ConstBytes message, Request& request) override;
    void receive(Lane lane, Bytes buffer, Request& request) override;
    void wait(Request& request) override;
    Place expose(Bytes memory) override;
    void write(ConstBytes source, Place target, Request& request) override;
    void read(Bytes sink, Place source, Request& request) override;
    void atomic(AtomicKind kind, AtomicWords& words, Place target, Request& request) override;
    Place expose_to_nic(Bytes memory) override;
    void write_batch(ConstBytes source, Place target, std::span<const Range> ranges,
                     Request& request) override;
    MemoryKind memory_kind() const override { return shared_.memory_kind_; }
    MemoryRegion register_cuda(Bytes memory) override;
    std::uint64_t staged_bytes() const override { return shared_.endpoint_.statistics().staged_bytes; }
    RpcSide& rpc_side() override;
    void advance_rpc() override;
    std::vector<LinkStatistics> links() const override;

private:
    /// Calls `attempt` until the endpoint has room.
    template <class Attempt>
    void post(Attempt attempt);

    SharedEndpoint& shared_;
    const PeerId peer_;
};

/// The same in every version, so that different versions get as far as Channel::greet().
constexpr std::uint64_t tag_of(Lane lane) {
    return 0x7065'7266'0000'0100 + static_cast<std::uint64_t>(lane);
}

}  // namespace braid::tools::perf
