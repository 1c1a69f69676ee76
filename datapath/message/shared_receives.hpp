// Receives that wait for a message to any of several endpoints. One becomes an operation of an endpoint only
// when a message there matches it, so unexpected messages, flow control and completions stay per endpoint.
#pragma once

#include "datapath/base/pool.hpp"
#include "datapath/message/deadlines.hpp"
#include "datapath/message/posted_receives.hpp"

namespace braid::message {

class Engine;
class Operations;
class SharedReceives;

struct SharedReceive : Hook<Queued>, Hook<AsPosted>, Hook<ByContext>, OpBase {
    explicit SharedReceive(SharedReceives& queue) : owner(queue) {}

    bool is_posted() const { return braid::linked<Queued>(*this); }

    SharedReceives& owner;
    ReceiveOptions options;
    std::array<Bytes, max_parts> parts{};
    std::size_t part_count = 0;
    memory::DeviceParts device;

    // For a multi-receive buffer.
    std::optional<std::size_t> min_free;
    std::size_t used = 0;
    std::uint32_t slices = 0;  ///< Receives that were carved from it and have not ended.
};

struct Joined;
struct HoldsMessages;

/// An endpoint, as the queue sees it.
struct SharedMember : Hook<Joined>, Hook<HoldsMessages> {
    SharedMember(Engine& owner, SharedReceives* shared);
    ~SharedMember() { leave(); }
    void leave();

    Engine& engine;
    SharedReceives* queue;  ///< Null if the endpoint has none, or is closing.
};

class SharedReceives final : Deadlines::Listener {
public:
    /// Throws std::bad_alloc.
    SharedReceives(memory::DeviceBuffers& devices, BatchClock& clock, Timers& timers)
        : devices_(devices), deadlines_(clock, timers, *this) {}

    /// With `min_free`, a multi-receive buffer.
    Status post(std::span<const Bytes> parts, std::optional<std::size_t> min_free,
                const ReceiveOptions& options);
    Status cancel(void* context);

    /// The oldest that wants such a message.
    SharedReceive* find(bool tagged, std::uint64_t tag) { return posted_of(tagged).find(tag, nullptr); }
    /// An operation of that endpoint for the next message. Null if memory ran out, or if a multi-receive
    /// buffer was too full and has been given back. Afterwards `receive` may be gone.
    Op* open(SharedReceive& receive, Engine& engine, std::uint64_t length);
    /// Returns whether the slice's completion gives the buffer back.
    bool end_slice(SharedReceive& buffer);

    void on_unexpected(SharedMember& member) {
        if (!linked<HoldsMessages>(member)) holding_.push_back(member);
    }

private:
    friend struct SharedMember;

    PostedReceives<SharedReceive>& posted_of(bool tagged) { return posted_[tagged ? 1 : 0]; }
    void unpost(SharedReceive& receive) { posted_of(receive.tagged).remove(receive); }
    bool offer(SharedReceive& receive, SharedMember& member);
    Op* carve(SharedReceive& buffer, Engine& engine, std::uint64_t length);
    bool give_up(SharedReceive& receive, Status cause);
    bool is_under_way(std::uint64_t id) const override;
    void on_deadline(std::uint64_t id, Status cause) override;
    void end(SharedReceive& receive, Status status, Operations* operations);

    memory::DeviceBuffers& devices_;
    Pool<SharedReceive> pool_;
    Deadlines deadlines_;
    std::array<PostedReceives<SharedReceive>, 2> posted_;
    std::uint64_t next_ticket_ = 0;
    List<SharedMember, Joined> members_;
    List<SharedMember, HoldsMessages> holding_;  ///< Those that may have unexpected messages.
};

}  // namespace braid::message
