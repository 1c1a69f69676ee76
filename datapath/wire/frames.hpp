// What the message layer sends through a transport. docs/wire.md has the rules.
//
// A frame is a kind (1 byte), a size (2 bytes), its fields and its payload. The low bits of the kind are a
// RequestType and the rest its flags; if the low bits are zero, the whole byte is a Control.
#pragma once

#include <braid/atomic.hpp>
#include <braid/status.hpp>

#include "datapath/wire/bytes.hpp"
#include "datapath/wire/serial.hpp"
#include "driver/transport.hpp"

namespace braid::wire {

inline constexpr std::size_t frame_start_size = 3;

/// Names an operation at the end that owns it.
using OpId = std::uint64_t;

/// A buffer that the peer may reach by RDMA: its memory kind and address, then a WindowKey for each rail.
struct [[gnu::packed]] WindowHead {
    driver::MemoryKind kind{};
    std::uint64_t address = 0;
};

struct [[gnu::packed]] WindowKey {
    std::uint8_t link_name = 0;
    std::uint64_t key = 0;
};

inline constexpr std::size_t max_window_size = sizeof(WindowHead) + driver::max_links * sizeof(WindowKey);

enum class RequestType : std::uint8_t { message = 1, write, read, atomic, fetch_atomic };

/// Opens a send, an RMA or an atomic operation. Its size counts the payload alone. Fields are on the wire
/// only where the kind asks for them.
struct Request {
    static constexpr std::uint8_t type_mask = 7;
    static constexpr std::uint8_t tagged = 8;
    static constexpr std::uint8_t has_data = 16;
    static constexpr std::uint8_t partial = 32;     ///< Continuations bring the rest of the payload.
    static constexpr std::uint8_t rendezvous = 64;  ///< The bytes do not follow: an RTS, or a read.
    static constexpr std::uint8_t unordered = 128;  ///< A whole message that may overtake others.

    static constexpr std::uint8_t whole_message_flags = tagged | has_data | unordered;

    /// The kind of a whole message. The mask also tells the compiler which fields it cannot have.
    static constexpr std::uint8_t whole_message(std::uint8_t flags) {
        return static_cast<std::uint8_t>(RequestType::message) | (flags & whole_message_flags);
    }

    RequestType type() const { return static_cast<RequestType>(kind & type_mask); }
    bool has(std::uint8_t flag) const { return (kind & flag) != 0; }
    bool is_message() const { return type() == RequestType::message; }
    bool is_atomic() const { return type() >= RequestType::atomic; }

    [[gnu::always_inline]] std::size_t head_size() const {
        std::size_t size = frame_start_size + (has(tagged) ? 8 : 0) + (has(has_data) ? 8 : 0);
        if (has(partial | rendezvous)) size += 8;
        if (has(rendezvous) || !is_message()) size += 8;
        if (!is_message()) size += is_atomic() ? 18 : 16;
        return has(rendezvous) ? size + 1 + window.size() : size;
    }

    /// It may overwrite up to 7 bytes behind the head.
    [[gnu::always_inline]] void write_head(Writer& writer) const {
        // In whole words, as a transport loads them. A load that spans several recent stores waits until they
        // have left the store buffer, which on shm is behind the previous frame's cache miss.
        constexpr unsigned start_bits = 8 * frame_start_size;
        std::uint64_t carry = kind | std::uint64_t{static_cast<std::uint16_t>(payload.size())} << 8;
        const auto put = [&](std::uint64_t field) __attribute__((always_inline)) {
            writer.put<std::uint64_t>(carry | field << start_bits);
            carry = field >> (64 - start_bits);
        };
        if (has(tagged)) put(tag);
        if (has(has_data)) put(data);
        if (has(partial | rendezvous)) put(length);
        if (has(rendezvous) || !is_message()) put(id);
        if (!is_message()) {
            put(key);
            put(offset);
        }
        writer.put_part_of_word(carry, frame_start_size);
        if (is_atomic()) {
            writer.put<AtomicOp>(op);
            writer.put<Datatype>(datatype);
        }
        if (has(rendezvous)) {
            writer.put<std::uint8_t>(window.size());
            writer.append(window);
        }
    }

    /// Reads the frame that `frames` starts with, whose kind is already set. Returns its size, or zero if it
    /// is malformed.
    [[gnu::always_inline]] std::size_t parse(ConstBytes frames) {
        std::size_t size = head_size();
        if (frames.size() < size) return 0;
        const std::byte* at = frames.data() + 1;
        const auto read = [&at]<class T>(T& field) __attribute__((always_inline)) {
            field = load<T>(at);
            at += sizeof field;
        };
        std::uint16_t payload_size = 0;
        read(payload_size);
        length = payload_size;
        if (has(tagged)) read(tag);
        if (has(has_data)) read(data);
        if (has(partial | rendezvous)) read(length);
        if (has(rendezvous) || !is_message()) read(id);
        if (!is_message()) {
            read(key);
            read(offset);
        }
        if (is_atomic()) {
            read(op);
            read(datatype);
        }
        std::uint8_t window_size = 0;
        if (has(rendezvous)) read(window_size);

        size += window_size + payload_size;
        if (frames.size() < size) return 0;
        if (has(rendezvous)) window = {at, window_size};
        payload = {at + window_size, payload_size};
        if (has(rendezvous) && (has(partial) || payload_size != 0 || window_size > max_window_size)) return 0;
        if (has(partial) && payload_size >= length) return 0;
        return type() <= RequestType::fetch_atomic && length <= max_transfer_size ? size : 0;
    }

    std::uint8_t kind = 0;
    AtomicOp op{};
    Datatype datatype{};
    std::uint64_t tag = 0;
    std::uint64_t data = 0;
    std::uint64_t length = 0;  ///< Of the whole payload; for a read, of what is asked for.
    OpId id = 0;
    std::uint64_t key = 0;
    std::uint64_t offset = 0;
    ConstBytes window{};
    ConstBytes payload{};
};

/// A control frame's size counts its fields too, so one of an unknown kind is skipped.
enum class Control : std::uint8_t {
    padding = 0,  ///< This one byte ends the frames of a packet.
    continuation = 1 << 3,
    clear_to_send = 2 << 3,
    segment = 3 << 3,
    finish = 4 << 3,
    credit = 5 << 3,
    ping = 6 << 3,  ///< Empty. That the peer has handled it shows that it lives.
    withdraw = 7 << 3,
    key_request = 8 << 3,
    key_reply = 9 << 3,
    notice = 10 << 3,
    immediate_query = 11 << 3,
    management = 12 << 3,
    identity = 13 << 3,
    context_query = 14 << 3,
    context_answer = 15 << 3,
    key_query = 16 << 3,
};

/// More of the payload of the latest partial request. It is placed as it arrives.
struct Continuation {
    static constexpr Control kind = Control::continuation;

    std::uint32_t request = 0;  ///< Counts the connection's partial requests, from 1.
    std::uint32_t offset = 0;
};

/// CTS: asks for the first `length` bytes of an RTS. Its payload is the sink's window, if it has one.
struct ClearToSend {
    static constexpr Control kind = Control::clear_to_send;

    OpId source = 0;
    OpId sink = 0;
    std::uint64_t length = 0;
};

/// Bytes that a CTS, a read or a fetching atomic asked for. They are placed as they arrive.
struct Segment {
    static constexpr Control kind = Control::segment;

    OpId sink = 0;
    std::uint64_t offset = 0;
};

/// FIN: the sender's part in the receiver's operation is over.
struct [[gnu::packed]] Finish {
    static constexpr Control kind = Control::finish;

    OpId id = 0;
    Status status = Status::ok;
};

/// Limits on the totals that the frame's receiver may send on the connection.
struct [[gnu::packed]] Credit {
    static constexpr Control kind = Control::credit;

    Serial byte_limit = 0;
    Serial message_limit = 0;
    std::uint8_t bytes_denied = 0;  ///< No more will come soon: send by rendezvous.
};

/// Cancels an RTS, a read or a key query, in whatever state it is. There is no answer.
struct Withdraw {
    static constexpr Control kind = Control::withdraw;

    OpId id = 0;
    std::uint64_t tag = 0;  ///< Of a message, to find it by.
};

/// Asks for the keys of a region ahead of a batch. A FIN answers, after a KeyReply if there are any.
struct KeyQuery {
    static constexpr Control kind = Control::key_query;

    OpId id = 0;
    std::uint64_t key = 0;
};

/// Asks for new keys of a one-sided region, because the last ones failed or lack a rail.
struct KeyRequest {
    static constexpr Control kind = Control::key_request;
    std::uint64_t key = 0;
};

/// The keys of a one-sided region. Its payload is a window for reads, then one for writes. Either may be
/// empty; both are once the region has closed.
struct [[gnu::packed]] KeyReply {
    static constexpr Control kind = Control::key_reply;
    std::uint64_t key = 0;
    std::uint64_t base = 0;
    std::uint64_t size = 0;
    std::uint8_t read_window_size = 0;
    std::uint8_t takes_immediates = 0;
    std::uint8_t immediate_link = 0;  ///< The name of the sender's link that takes immediates.
};

/// The remote data of a one-sided write or a batch whose bytes are in the target's memory.
struct Notice {
    static constexpr Control kind = Control::notice;
    static constexpr std::uint64_t scattered = UINT64_MAX;  ///< The offset of a batch.

    std::uint64_t data = 0;
    std::uint64_t key = 0;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
};

/// Asks whether the latest immediate has arrived. A FIN answers, with no_message if it has not; it is then
/// ignored should it still come.
struct [[gnu::packed]] ImmediateQuery {
    static constexpr Control kind = Control::immediate_query;
    OpId id = 0;
    Serial count = 0;  ///< Of the connection's immediates, this one included.
};

/// A step in connecting two endpoints. Its payload is the program's private data.
struct Management {
    static constexpr Control kind = Control::management;
    enum class Step : std::uint64_t { request, accept, reject, ready };

    Step step{};
    driver::Address acceptor{};  ///< With Step::accept.
};

/// The first frame from a context other than the first.
struct Identity {
    static constexpr Control kind = Control::identity;
    driver::Address first{};
};

/// Asks for the address of one of the receiver's contexts.
struct ContextQuery {
    static constexpr Control kind = Control::context_query;
    std::uint64_t index = 0;
};

/// Answers a ContextQuery, once the context is open.
struct ContextAnswer {
    static constexpr Control kind = Control::context_answer;
    std::uint64_t index = 0;
    driver::Address address{};  ///< Empty if there is no such context.
};

template <class Fields>
inline constexpr std::size_t control_head_size = frame_start_size + sizeof(Fields);

/// For fields and a payload that are in one buffer already.
inline void write_control(driver::Frame& frame, Control kind, ConstBytes body) {
    Writer writer(frame.head);
    writer.put<Control>(kind);
    writer.put<std::uint16_t>(body.size());
    frame.head_size = frame_start_size;
    frame.body = body;
}

/// `payload` becomes the frame's body.
template <class Fields>
void write_control(driver::Frame& frame, const Fields& fields, ConstBytes payload = {}) {
    Writer writer(frame.head);
    writer.put<Control>(Fields::kind);
    writer.put<std::uint16_t>(sizeof fields + payload.size());
    writer.put<Fields>(fields);
    frame.head_size = control_head_size<Fields>;
    frame.body = payload;
}

}  // namespace braid::wire
