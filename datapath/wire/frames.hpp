// A numbered packet's payload is a run of frames. docs/wire.md is the specification.
#pragma once

#include <array>

#include <braid/atomic.hpp>
#include <braid/status.hpp>

#include "datapath/wire/bytes.hpp"
#include "datapath/wire/serial.hpp"

namespace braid::wire {

enum class FrameType : std::uint8_t {
    padding,  ///< This one byte ends the frames. It has no head.
    message,  ///< These four are Requests.
    write,
    read,
    atomic,
    continuation,  ///< More of the payload of the latest request.
    pull,
    segment,
    done,
    credit,
};

/// Starts every frame. The frame's fields follow, and then `size` bytes.
struct FrameHead {
    FrameType type{};
    std::uint8_t flags = 0;
    std::uint16_t size = 0;
};

/// Names an operation at the end that owns it.
using OpId = std::uint64_t;

/// A buffer that the peer may reach by RDMA: its address, then a link name and a key for each rail.
inline constexpr std::size_t max_window_keys = 4;
inline constexpr std::size_t max_window_size = 8 + 9 * max_window_keys;

/// Opens a send, an RMA or an atomic operation. Fields are on the wire only where the flags or type ask.
struct Request {
    static constexpr std::uint8_t tagged = 1;
    static constexpr std::uint8_t has_data = 2;
    static constexpr std::uint8_t partial = 4;   ///< `length` is more than the payload in this frame.
    static constexpr std::uint8_t offer = 8;     ///< The bytes wait at the sender, for a Pull.
    static constexpr std::uint8_t receipt = 16;  ///< Answer with a Done when it is in place.
    static constexpr std::uint8_t fetch = 32;    ///< Atomics: send the old values back.
    static constexpr std::uint8_t has_window = 64;

    static constexpr std::size_t max_head_size = sizeof(FrameHead) + 6 * 8 + 2 + 1 + max_window_size;

    FrameType type = FrameType::message;
    std::uint8_t flags = 0;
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

    bool has(std::uint8_t flag) const { return (flags & flag) != 0; }

    /// Of all but the payload.
    std::size_t head_size() const {
        const int words = has(tagged) + has(has_data) + has(partial) + has(offer | receipt) +
                          (type != FrameType::message ? 2 : 0);
        return sizeof(FrameHead) + 8 * words + (type == FrameType::atomic ? 2 : 0) +
               (has(has_window) ? 1 + window.size() : 0);
    }

    [[gnu::always_inline]] void write_head(Writer& writer, std::size_t payload_size) const {
        writer.put<FrameHead>({type, flags, static_cast<std::uint16_t>(payload_size)});
        if (has(tagged)) writer.put<std::uint64_t>(tag);
        if (has(has_data)) writer.put<std::uint64_t>(data);
        if (has(partial)) writer.put<std::uint64_t>(length);
        if (has(offer | receipt)) writer.put<OpId>(id);
        if (type != FrameType::message) {
            writer.put<std::uint64_t>(key);
            writer.put<std::uint64_t>(offset);
        }
        if (type == FrameType::atomic) {
            writer.put<AtomicOp>(op);
            writer.put<Datatype>(datatype);
        }
        if (has(has_window)) {
            writer.put<std::uint8_t>(window.size());
            writer.append(window);
        }
    }

    /// False if it is malformed.
    [[gnu::always_inline]] bool parse(FrameHead head, Reader& reader) {
        type = head.type;
        flags = head.flags;
        if (has(tagged)) tag = reader.get<std::uint64_t>();
        if (has(has_data)) data = reader.get<std::uint64_t>();
        length = has(partial) ? reader.get<std::uint64_t>() : head.size;
        if (has(offer | receipt)) id = reader.get<OpId>();
        if (type != FrameType::message) {
            key = reader.get<std::uint64_t>();
            offset = reader.get<std::uint64_t>();
        }
        if (type == FrameType::atomic) {
            op = reader.get<AtomicOp>();
            datatype = reader.get<Datatype>();
        }
        if (has(has_window)) window = reader.take(reader.get<std::uint8_t>());
        payload = reader.take(head.size);
        return reader.ok() && head.size <= length && window.size() <= max_window_size;
    }
};

/// The most common Request, at a fraction of the cost: a whole message that wants no receipt.
struct PlainMessage {
    bool tagged = false;
    bool has_data = false;
    std::uint64_t tag = 0;
    std::uint64_t data = 0;
    ConstBytes payload{};

    std::size_t head_size() const { return sizeof(FrameHead) + (tagged ? 8 : 0) + (has_data ? 8 : 0); }
    std::size_t size() const { return head_size() + payload.size(); }

    // The FrameHead goes as one word: a struct built from narrow stores and then copied stalls the load.
    [[gnu::always_inline]] void write_head(Writer& writer) const {
        const unsigned flags = (tagged ? Request::tagged : 0) | (has_data ? Request::has_data : 0);
        writer.put<std::uint32_t>(type | flags << 8 | payload.size() << 16);
        if (tagged) writer.put<std::uint64_t>(tag);
        if (has_data) writer.put<std::uint64_t>(data);
    }

    /// False if the first frame is anything else, or malformed.
    [[gnu::always_inline]] bool parse(ConstBytes frames) {
        if (frames.size() < sizeof(FrameHead)) return false;
        const auto head = load<std::uint32_t>(frames.data());
        if (static_cast<std::uint16_t>(head & ~((Request::tagged | Request::has_data) << 8)) != type)
            return false;
        tagged = (head & Request::tagged << 8) != 0;
        has_data = (head & Request::has_data << 8) != 0;
        if (frames.size() < head_size() + (head >> 16)) return false;
        payload = frames.subspan(head_size(), head >> 16);
        if (tagged) tag = load<std::uint64_t>(&frames[sizeof(FrameHead)]);
        if (has_data) data = load<std::uint64_t>(payload.data() - sizeof data);
        return true;
    }

private:
    static constexpr auto type = static_cast<std::uint32_t>(FrameType::message);
};

/// Asks for the first `length` bytes of an offer. The frame's bytes are the sink's window, if it has one.
struct Pull {
    static constexpr FrameType type = FrameType::pull;

    OpId source = 0;
    OpId sink = 0;
    std::uint64_t length = 0;
};

/// Bytes that were pulled, read or fetched. They are placed as they arrive.
struct Segment {
    static constexpr FrameType type = FrameType::segment;

    OpId sink = 0;
    std::uint64_t offset = 0;
};

/// The sender's part in the receiver's operation is over. The frame's flags are a Status.
struct Done {
    static constexpr FrameType type = FrameType::done;

    OpId id = 0;
};

/// How much the receiver of the frame may have sent in all, so a late or repeated one does no harm.
struct Credit {
    static constexpr FrameType type = FrameType::credit;
    static constexpr std::uint8_t bytes_denied = 1;  ///< No more will come soon: send offers.

    Serial byte_limit = 0;
    Serial message_limit = 0;
};

template <class Fields>
inline constexpr std::size_t frame_size = sizeof(FrameHead) + sizeof(Fields);

/// Writes all of a frame but the `size` bytes at its end.
template <class Fields>
void write_frame(Writer& writer, const Fields& fields, std::uint8_t flags = 0, std::size_t size = 0) {
    writer.put<FrameHead>({Fields::type, flags, static_cast<std::uint16_t>(size)});
    writer.put<Fields>(fields);
}

}  // namespace braid::wire
