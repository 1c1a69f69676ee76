#pragma once

#include <braid/endpoint.hpp>

#include "datapath/message/parts.hpp"
#include "datapath/wire/frames.hpp"
#include "driver/list.hpp"

namespace braid::message {

struct Op;
struct Peer;
struct RdmaState;
struct SharedReceive;
struct StagedPiece;

struct DestroyPiece {
    void operator()(StagedPiece* piece) const;
};
/// Pieces of device memory that are on the host or on their way there, in order. See stager.hpp.
using Downloads = std::unique_ptr<StagedPiece, DestroyPiece>;

struct Queued;     ///< In the matcher, or in one of its peer's queues.
struct OfPeer;     ///< Among the operations that fail with the connection.
struct AsPosted;   ///< Among those that a flush waits for, or among the posted receives that are indexed.
struct ByContext;  ///< Among the posted receives that are indexed.

enum class Kind : std::uint8_t {
    // Posted here.
    send,
    write,
    read,
    atomic,
    fetch_atomic,
    receive,
    receive_many,  ///< The buffer that receives are carved from.
    // Done for a peer.
    unmatched,  ///< Collects a message of several frames that no receive has matched.
    serve_write,
    serve_read,
    serve_atomic,
    reply,  ///< Sends one control frame, such as the FIN of an ended operation, or discards continuations.
};

/// The frame that an operation in one of its peer's queues sends next.
enum class Next : std::uint8_t {
    request,
    continuation,
    clear_to_send,
    segment,
    finish,
    key_request,
    key_reply,
    notice,
    immediate_query,
    withdraw,  ///< Of the operation whose id is in `data`.
    ranges,    ///< No frame: a batch starts more of its ranges.
    staged,    ///< A control frame whose kind is in `data`, and the rest in `staging`.
    nothing,
};

/// What an operation waits for, besides its place in a queue and its RDMA.
namespace wait {
inline constexpr std::uint8_t finish = 1;
inline constexpr std::uint8_t clear_to_send = 2;  ///< Or a FIN.
inline constexpr std::uint8_t segments = 4;       ///< Or a FIN.
inline constexpr std::uint8_t continuations = 8;
inline constexpr std::uint8_t children = 16;        ///< Receives carved from it, or ranges of a batch.
inline constexpr std::uint8_t earlier_copies = 32;  ///< See Peer::oldest_copy.
}  // namespace wait

/// What every operation has.
struct OpBase {
    Kind kind = Kind::send;
    Next next = Next::request;
    bool is_plain = false;        ///< A send or a receive of one buffer that has no use for its Transfer.
    bool reserved = false;        ///< It holds an entry of its completion queue.
    bool has_slot = false;        ///< It counts against the transmit depth.
    bool reported = false;        ///< Its completion was written before its end.
    bool wants_delivery = false;  ///< A send at the delivery level.
    std::uint8_t passed_by = 0;   ///< See PostedReceives.
    bool tagged = false;
    bool quiet = false;
    bool is_shared = false;         ///< A receive that a shared queue gave, which outlives this endpoint.
    bool is_copy = false;           ///< The program got its buffer back when the post returned.
    driver::Position position = 0;  ///< Once all its frames are sent: the end of the last.

    Peer* peer = nullptr;  ///< For a posted receive: its source, if it is directed.
    void* context = nullptr;
    std::uint64_t tag = 0;
    std::uint64_t ignore = 0;
    std::uint64_t length = 0;  ///< Bytes to move out of, or into, `parts`.
    std::uint64_t total = 0;   ///< Bytes that the sender had. For receive_many: the least room to go on with.
    std::uint64_t ticket = 0;  ///< Orders operations by when they were posted.
};

/// What a read or write has if it is a batch. Its `parts` are the whole buffer, and `length` the ranges' sum.
struct Batch {
    /// So many ranges are under way at most, when each has to be a request.
    static constexpr std::uint32_t window = 64;

    std::span<const Range> ranges{};
    Range extent{};  ///< The remote bytes from the lowest to the highest.
};

/// What an operation needs if it takes several frames, waits for an answer, or fails.
struct Transfer {
    Parts parts;  ///< First, because a plain operation uses it too.
    Status status = Status::ok;
    std::uint8_t waits = 0;
    bool has_data = false;
    bool fence = false;
    bool fetch = false;             ///< A served atomic that sends the old values back.
    bool owes_finish = false;       ///< The peer gets a FIN for `remote_id` when this ends.
    bool is_counted = false;        ///< In Peer::unanswered or Peer::serving.
    bool is_deferred_copy = false;  ///< See Peer::oldest_copy.
    bool aborted = false;       ///< It sends and takes no more frames. Only RDMA or its children can hold it.
    bool is_one_sided = false;  ///< See one_sided.hpp.
    bool needs_target = false;  ///< It is known not to be one-sided.
    bool has_sought_handle = false;
    bool has_started = false;   ///< The peer may have some of it. Not set in a plain send, which always has.
    bool is_ending = false;     ///< The Canceller has it, and ends it as soon as it can.
    bool is_abandoned = false;  ///< Reported as failed. It goes on without the program's buffer.
    bool owes_notice = false;   ///< It has spent credit on remote data that it has not sent yet.
    bool has_asked_for_keys = false;
    bool has_bad_memory = false;  ///< A copy of its device memory has failed.
    AtomicOp atomic_op{};
    Datatype datatype{};
    std::uint32_t children = 0;
    std::uint32_t device_copies = 0;  ///< Pieces that the Stager has yet to copy.

    Buffer staging;  ///< A copy of the payload, where the caller's buffer will not do.
    Downloads downloads;
    Op* parent = nullptr;
    SharedReceive* shared_buffer = nullptr;  ///< In place of a parent.
    RdmaState* rdma = nullptr;
    memory::Region* region = nullptr;
    std::uint64_t data = 0;
    std::uint64_t moved = 0;
    RemoteMemory remote{};
    wire::OpId remote_id = 0;
    Time deadline = never;  ///< Checked while the operation is queued.
    Batch batch{};
};

/// One operation, at either end. It ends when it is in no queue and waits for nothing.
struct Op : Hook<Queued>, Hook<OfPeer>, Hook<AsPosted>, OpBase, Transfer, Hook<ByContext> {
    /// A free Op keeps its Transfer in the initial state, so a plain operation writes only `parts` there.
    static constexpr bool stays_constructed = true;

    using OpBase::next;  // Not that of a Hook.

    bool is_initiated() const { return kind <= Kind::fetch_atomic; }
    bool is_for_peer() const { return kind >= Kind::unmatched; }
    bool is_batch() const { return !batch.ranges.empty(); }
    bool is_range_of_batch() const { return parent != nullptr && is_initiated(); }
    bool fetches() const { return kind == Kind::read || kind == Kind::fetch_atomic; }
    /// Whether neither the peer nor a NIC has anything left to do for it.
    bool is_transferred() const { return waits == 0 && rdma == nullptr && !braid::linked<Queued>(*this); }
    bool only_awaits_device() const { return device_copies > 0 && is_transferred(); }
};

}  // namespace braid::message
