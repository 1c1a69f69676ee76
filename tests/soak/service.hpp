// The two programs of the soak. A server echoes messages and serves RMA; a client checks all that it gets.
#pragma once

#include <optional>
#include <random>

#include "tests/endpoint/scene.hpp"

namespace braid::test::soak {

/// They exist only on the first host of the netns rig.
inline constexpr const char* lasting_server = "10.77.0.1:7471";
inline constexpr const char* killed_server = "10.77.0.1:7472";

/// What both programs open.
struct Station {
    explicit Station(const EndpointOptions& options = {}, Bytes exposed = {});

    Domain domain;
    AddressTable table;
    CompletionQueue queue;
    /// It opens first: the progress thread answers requests as soon as the endpoint listens.
    std::optional<MemoryRegion> region;
    Endpoint endpoint;
};

/// A client is in the server's table only while an echo to it is pending.
class Server {
public:
    static constexpr std::size_t slot_count = 128;

    explicit Server(const char* address);

    /// Returns when nothing has happened for a moment.
    void serve();
    const Endpoint& endpoint() const { return station_.endpoint; }

private:
    /// It waits for a request, or holds one that is being echoed.
    struct Slot {
        Buffer bytes;
        PeerId client = any_peer;
    };

    void listen(Slot& slot);
    void echo(Slot& slot, const Completion& request);

    std::vector<Slot> slots_;
    Buffer memory_;
    Station station_;
};

class Client {
public:
    static constexpr std::size_t counter_count = 8;

    /// `counter` is the index of the counter that its atomics add to on each server.
    Client(std::uint64_t seed, std::size_t counter);

    PeerId meet(const Address& server) { return station_.table.insert(server); }

    /// An echo, a read, a write and an atomic add, all at once. Returns the first failure, or ok.
    Status visit(PeerId server);
    /// The counter before the latest add.
    std::uint64_t fetched() const { return fetched_; }

    /// Drops the echoes of visits that had failed by the time they came.
    void drop_late_echoes();
    const Endpoint& endpoint() const { return station_.endpoint; }

private:
    Status await_all(std::span<const Status> posted);

    std::mt19937_64 random_;
    std::size_t counter_;
    std::uint64_t fetched_ = 0;
    Buffer request_;
    Buffer echo_;
    Buffer sink_;
    Station station_;
};

}  // namespace braid::test::soak
