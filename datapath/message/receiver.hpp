// Brings messages and receives together, whichever comes first.
//
//   receiver.cpp   the program's side: posting, peeking, claiming, cancelling
//   arrivals.cpp   the peers' side: messages as they come in
#pragma once

#include <optional>

#include "datapath/message/flow_control.hpp"
#include "datapath/message/posted_receives.hpp"
#include "datapath/message/rendezvous.hpp"
#include "datapath/message/shared_receives.hpp"
#include "datapath/message/unexpected.hpp"

namespace braid::message {

class Receiver {
public:
    Receiver(const EndpointOptions& options, Operations& operations, Connections& connections,
             Rendezvous& rendezvous, Stager& stager, FlowControl& flow_control, SharedMember& shared,
             BufferPool& buffers)
        : takes_datagrams_(options.datagrams),
          reports_arrivals_(options.report_arrivals),
          shared_(shared),
          operations_(operations),
          connections_(connections),
          rendezvous_(rendezvous),
          stager_(stager),
          devices_(stager.devices()),
          flow_control_(flow_control),
          buffers_(buffers) {}

    // `from` is null for anyone.

    /// As receive() into host memory, if that needs no search and no allocation. Otherwise false, and nothing
    /// has changed.
    bool try_post(Peer* from, Bytes buffer, const ReceiveOptions& options);
    Status receive(Peer* from, std::span<const Bytes> parts, const ReceiveOptions& options);
    Status receive_many(Peer* from, Bytes buffer, std::size_t min_free, const ReceiveOptions& options);
    std::optional<Arrival> peek(Peer* from, const ReceiveOptions& options, bool claim);
    /// For a peek that has found nothing: no_message, or the failure of the source, which it goes on
    /// watching.
    Status check_source(Peer* from);
    Status receive(Claim claim, std::span<const Bytes> parts, const ReceiveOptions& options);
    Status discard(Claim claim);
    Status cancel(void* context);
    /// For a receive that has not matched.
    void end_posted(Op& op, Status status);
    /// Drops the peer's messages that wait unclaimed. False if memory ran out, and some are left.
    bool drop_waiting(const Peer& peer);

    /// As on_message(), if the oldest posted receive wants the message and takes it whole. Otherwise false,
    /// and nothing has changed.
    bool try_place(Peer& peer, const wire::Request& request);

    // These return ok, protocol_error, or out_of_memory, and in the last case nothing has changed.
    Status on_message(Peer& peer, const wire::Request& request);
    /// The last continuation of an unmatched message has been placed.
    Status on_collected(Op& op);

    /// Forgets an RTS. False if none with that id waits for a receive.
    bool on_withdraw(const Peer& peer, const wire::Withdraw& withdraw);
    /// Forgets the peer's RTSs. Messages that arrived whole stay.
    void on_closed(Peer& peer, Status cause);
    void fail_directed(const Peer& peer, Status cause);

    /// Gives the carrier the receives, messages and contexts of its new alias, and matches them with its own.
    void merge(Peer& alias, Peer& carrier, const Pool<Peer>& peers);

    /// Cancels every receive that has not matched.
    void cancel_all();

    /// Receives from anyone are from this peer, those that are posted and all later ones.
    void direct_all_at(Peer& peer);

    // For SharedReceives.
    static OpBase describe(Kind kind, std::uint64_t length, const ReceiveOptions& options);
    bool has_unexpected() const { return !queues_[0].unexpected.empty() || !queues_[1].unexpected.empty(); }
    /// Gives it the first waiting message that it matches. False if it took none.
    bool give_waiting(SharedReceive& receive);
    /// For one receive, and the message that it may take at once. False if memory ran out.
    bool make_room(const ReceiveOptions& options, const memory::DeviceParts& device);
    /// Null if memory ran out.
    Op* open_receive(Kind kind, std::span<const Bytes> parts, const memory::DeviceParts& device,
                     const ReceiveOptions& options);

    const UnexpectedMessages& tagged_unexpected() const { return queues_[1].unexpected; }

private:
    struct Queues {
        PostedReceives<Op> posted;
        UnexpectedMessages unexpected;
    };

    Queues& queues_of(bool tagged) { return queues_[tagged ? 1 : 0]; }

    void post(Op& op, Peer* from);
    static bool is_plain(const Op& op, const Peer& peer, const wire::Request& request);
    void place_plainly(Op& op, Peer& peer, const wire::Request& request);

    // receiver.cpp
    Op* open_posted(Kind kind, std::span<const Bytes> parts, const ReceiveOptions& options, Status& refusal);
    void watch_source(Op& op);
    void unpost(Op& op);
    Unexpected* find_waiting(bool tagged, const Pattern& pattern);
    bool take_unexpected(Op& op, const Peer* from);
    bool fill(Op& buffer);
    template <class Predicate>
    void end_posted_if(Status status, Predicate is_meant);
    Op* carve(Op& parent, std::uint64_t length);
    Unexpected* claimed(Claim claim) const;
    void deliver(Op& op, Unexpected& message);
    bool decline(const Unexpected& message, Status status);
    void drop(Unexpected& message);

    // arrivals.cpp
    Status match(Peer& peer, const wire::Request& request);
    Status match_shared(Peer& peer, const wire::Request& request);
    void place(Op& op, Peer& peer, const wire::Request& request);
    bool hold(Peer& peer, const wire::Request& request);
    bool keep(Peer& peer, const wire::Request& request, Buffer* payload);
    void announce(Unexpected& message);

    std::array<Queues, 2> queues_;
    Peer* only_source_ = nullptr;
    bool takes_datagrams_;
    bool reports_arrivals_;
    SharedMember& shared_;
    Operations& operations_;
    Connections& connections_;
    Rendezvous& rendezvous_;
    Stager& stager_;
    memory::DeviceBuffers& devices_;
    FlowControl& flow_control_;
    BufferPool& buffers_;
    Pool<Unexpected> unexpected_;
    List<Unexpected, ByArrival> claimed_;
};

[[gnu::always_inline]] inline OpBase Receiver::describe(Kind kind, std::uint64_t length,
                                                        const ReceiveOptions& options) {
    OpBase receive{
        .kind = kind, .reserved = true, .quiet = options.quiet, .context = options.context, .length = length};
    if (options.tag) {
        receive.tagged = true;
        receive.tag = *options.tag;
        receive.ignore = options.ignore;
    }
    return receive;
}

[[gnu::always_inline]] inline void Receiver::post(Op& op, Peer* from) {
    queues_of(op.tagged).posted.add(op);
    if (from == nullptr) return;
    op.peer = from;
    ++from->directed_receives;
}

[[gnu::always_inline]] inline bool Receiver::try_post(Peer* from, Bytes buffer,
                                                      const ReceiveOptions& options) {
    if (from == nullptr) from = only_source_;
    if (from != nullptr && !(from->is_established && from->is_watched)) return false;
    if (!operations_.has_room(Kind::receive) || !operations_.make_room(options.deadline)) return false;
    if (!queues_of(options.tag.has_value()).unexpected.empty()) return false;
    OpBase receive = describe(Kind::receive, buffer.size(), options);
    receive.is_plain = true;
    const Deadline deadline = options.deadline;
    Op& op = operations_.open(receive, buffer);
    post(op, from);
    operations_.set_deadline(op, deadline);
    return true;
}

/// Whether the message ends the receive at once, with success.
[[gnu::always_inline]] inline bool Receiver::is_plain(const Op& op, const Peer& peer,
                                                      const wire::Request& request) {
    return op.is_plain && !request.has(wire::Request::partial | wire::Request::rendezvous) &&
           request.length <= op.length && peer.principal->id != any_peer;
}

[[gnu::always_inline]] inline void Receiver::place_plainly(Op& op, Peer& peer, const wire::Request& request) {
    std::byte* buffer = op.parts.start();
    operations_.finish_receive(op, peer, request);
    copy_bytes(buffer, request.payload);
}

[[gnu::always_inline]] inline bool Receiver::try_place(Peer& peer, const wire::Request& request) {
    Op* op = queues_of(request.has(wire::Request::tagged)).posted.oldest_if_it_wants(request.tag, peer);
    if (op == nullptr || !is_plain(*op, peer, request)) return false;
    if (!FlowControl::try_charge(peer, byte_charge(request.length))) return false;
    op->Hook<Queued>::leave_list();
    if (op->peer != nullptr) --peer.directed_receives;
    place_plainly(*op, peer, request);
    return true;
}

}  // namespace braid::message
