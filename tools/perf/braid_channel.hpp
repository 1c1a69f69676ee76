#pragma once

#include <optional>

#include <braid/braid.hpp>

#include "tools/perf/channel.hpp"

namespace braid::tools::perf {

/// Tagged messages and RMA on one Braid endpoint.
class BraidChannel : public Channel {
public:
    /// It polls for completions, unless it may `sleep`.
    BraidChannel(const Settings& settings, const EndpointOptions& options, bool sleep);

    Address address() const { return endpoint_.address(); }
    void connect(const Address& server);
    /// Waits for a client, however long that takes.
    void accept();

    void send(Lane lane, ConstBytes message, Request& request) override;
    void send_alone(Lane lane, ConstBytes message, Request& request) override;
    void receive(Lane lane, Bytes buffer, Request& request) override;
    void wait(Request& request) override;
    Place expose(Bytes memory) override;
    void write(ConstBytes source, Place target, Request& request) override;
    void read(Bytes sink, Place source, Request& request) override;
    std::vector<Traffic> traffic() const override;

private:
    /// Calls `attempt` until the endpoint has room.
    template <class Attempt>
    void post(Attempt attempt);
    void collect();
    [[noreturn]] void fail(Status status);

    Domain domain_;
    AddressTable peers_;
    CompletionQueue queue_;
    Endpoint endpoint_;
    std::optional<MemoryRegion> region_;
    PeerId peer_ = any_peer;
    const bool sleep_;
    unsigned idle_polls_ = 0;
    std::array<Completion, 64> batch_;
};

}  // namespace braid::tools::perf
