#pragma once

#include <braid/endpoint.hpp>

#include "driver/list.hpp"
#include "datapath/message/parts.hpp"
#include "datapath/message/region.hpp"
#include "datapath/wire/frames.hpp"

namespace braid::message {

struct Peer;
struct RdmaState;

struct Queued;    ///< In the matcher, or in one of its peer's queues: requests, streams, landing.
struct OfPeer;    ///< Among the operations that fail with the session.
struct AsPosted;  ///< Among those that a flush waits for, or among the posted receives that are in a table.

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
    stray,  ///< Collects a message of several packets that no receive has matched.
    serve_write,
    serve_read,
    serve_atomic,
};

/// What an operation waits for, besides its place in a queue and its RDMA.
namespace wait {
inline constexpr std::uint8_t answer = 1;     ///< A Done.
inline constexpr std::uint8_t pull = 2;       ///< A Pull or a Done: its bytes are on offer.
inline constexpr std::uint8_t bytes = 4;      ///< Segments, or a Done.
inline constexpr std::uint8_t sequel = 8;     ///< Continuations.
inline constexpr std::uint8_t children = 16;  ///< Receives carved from it.
}  // namespace wait

/// One operation, at either end. It ends when it is in no queue and waits for nothing: see Ledger::settle().
struct Op : Hook<Queued>, Hook<OfPeer>, Hook<AsPosted> {
    bool is_initiated() const { return kind <= Kind::fetch_atomic; }

    Kind kind = Kind::send;
    Status status = Status::ok;
    std::uint8_t waits = 0;
    Level level = Level::transmit;
    AtomicOp atomic_op{};
    Datatype datatype{};
    bool tagged = false;
    bool quiet = false;
    bool has_data : 1 = false;
    bool fence : 1 = false;
    bool fetch : 1 = false;
    bool reserved : 1 = false;     ///< It holds an entry of its completion queue.
    bool reported : 1 = false;     ///< Ahead of its end.
    bool has_slot : 1 = false;     ///< It counts against the transmit depth.
    bool started : 1 = false;      ///< Its Request has been written.
    bool owes_answer : 1 = false;  ///< The peer gets a Done for `remote_id` when this ends.
    bool streaming : 1 = false;    ///< It is in its peer's queue of streams.
    bool aborted : 1 = false;
    bool passed_by : 1 = false;  ///< See PostedReceives.

    Peer* peer = nullptr;  ///< For a posted receive: its source, if it is directed.
    void* context = nullptr;
    std::uint64_t tag = 0;
    std::uint64_t ignore = 0;
    std::uint64_t data = 0;
    std::uint64_t ticket = 0;  ///< Orders operations by when they were posted.

    Parts parts;
    std::uint64_t length = 0;  ///< Bytes to move out of, or into, `parts`.
    std::uint64_t total = 0;   ///< Bytes that the sender had. For receive_many: the least room to go on with.
    std::uint64_t moved = 0;
    Buffer staging;  ///< A copy of the payload, where the caller's buffer will not do.

    RemoteMemory remote{};
    wire::OpId remote_id = 0;
    wire::Serial last_sequence = 0;  ///< While landing: the packet that holds its last bytes.
    std::uint32_t children = 0;
    Op* parent = nullptr;
    Region* region = nullptr;
    RdmaState* rdma = nullptr;
};

}  // namespace braid::message
