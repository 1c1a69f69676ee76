#pragma once

#include "datapath/packet/resources.hpp"
#include "driver/transport.hpp"

namespace braid::packet {

/// Packs frames into numbered packets, and keeps those until the peer has them. The newest packet stays
/// open for more frames until it is sealed.
class SendQueue {
public:
    /// From the oldest packet that is not acknowledged to the newest: what one ack can describe.
    static constexpr std::int32_t max_span = 64 * wire::Ack::max_words;

    /// How a frame is to be packed.
    struct Packing {
        std::uint32_t capacity = 0;  ///< Of a packet's payload.
        bool is_followed = false;    ///< More frames are likely to come before the packet leaves.
        bool has_gso = false;        ///< Packets leave together only if their sizes are equal.
        bool is_checked = false;     ///< A CRC covers the body, which a region's owner may be changing.
    };

    explicit SendQueue(Resources& resources) : resources_(resources) {}
    SendQueue(const SendQueue&) = delete;
    SendQueue& operator=(const SendQueue&) = delete;
    ~SendQueue();

    /// What the open packet can still take. Zero if there is none.
    std::uint32_t room(std::uint32_t capacity) const {
        return open_ != nullptr ? capacity - std::min(capacity, open_->payload_size()) : 0;
    }

    /// Adds the frame to the open packet, which must have the room. False if memory ran out.
    bool append(const driver::Frame& frame, Packing packing) { return pack(*open_, frame, packing); }

    /// As append(), for a frame that leaves room in the open packet's buffer. Otherwise false.
    [[gnu::always_inline]] bool try_append(const driver::Frame& frame, std::uint32_t capacity) {
        if (open_ == nullptr || frame.memory != nullptr) return false;
        Record& record = *open_;
        const std::size_t used = record.body.size();
        const std::size_t size = frame.size();
        if (used + size + driver::min_frame_room > capacity || used + size > record.owned.size())
            return false;
        copy_bytes(record.owned.data() + used, {frame.head.data(), frame.head_size}, frame.body);
        record.body = {record.body.data(), used + size};
        record.checked_size = used + frame.head_size;
        record.frame_flags |= frame.flags;
        fresh_bytes_ += size;
        return true;
    }

    /// Seals the open packet, and starts a new one with the frame. False if memory ran out.
    bool start_packet(const driver::Frame& frame, Packing packing);

    /// A packet of this frame alone, which counts as taken. Null unless the frame fits a record's head,
    /// nothing else is due, and a record is free.
    [[gnu::always_inline]] Record* try_take_alone(const driver::Frame& frame) {
        const bool fits = frame.size() <= Record::max_head && frame.memory == nullptr;
        if (!fits || !fresh_.empty() || has_resends() || !resources_.records.has_free()) return nullptr;
        Record& record = resources_.records.create_reserved();
        copy_bytes(record.head_bytes.data(), {frame.head.data(), frame.head_size}, frame.body);
        record.head_size = frame.size();
        record.frame_flags = frame.flags;
        record.sequence = next_sequence_++;
        first_fresh_ = next_sequence_;
        records_.push_back(record);
        return &record;
    }

    void seal() { open_ = nullptr; }

    /// The packet to transmit next: resends first. Null if there is none, or it is still open.
    Record* next_due() const {
        Record* record = resends_.empty() ? fresh_.first() : resends_.first();
        return record != open_ ? record : nullptr;
    }

    /// Takes next_due() for a transmission.
    void take(Record& record) {
        if (resends_.empty()) {
            fresh_bytes_ -= record.size();
            first_fresh_ = record.sequence + 1;
        }
        unlink<Due>(record);
    }

    void resend_first(Record& record) { resends_.push_front(record); }
    void resend_later(Record& record) { resends_.push_back(record); }
    bool has_resends() const { return !resends_.empty(); }

    /// Of the packets that have never been taken.
    std::uint32_t fresh_bytes() const { return fresh_bytes_; }
    std::uint32_t sealed_bytes() const { return fresh_bytes_ - (open_ != nullptr ? open_->size() : 0); }
    wire::Serial first_fresh() const { return first_fresh_; }

    wire::Serial next_sequence() const { return next_sequence_; }

    /// In sequence.
    const List<Record, BySequence>& records() const { return records_; }
    Record* find(wire::Serial sequence) const {
        for (Record& record : records_) {
            if (record.sequence == sequence) return &record;
            if (wire::precedes(sequence, record.sequence)) break;
        }
        return nullptr;
    }

    /// Frees a packet that has been taken.
    void retire(Record& record) {
        unlink<Due>(record);
        unlink<BySequence>(record);
        resources_.records.destroy(record);
    }

    /// As driver::Connection::detach().
    bool detach(ConstBytes memory);

private:
    bool pack(Record& record, const driver::Frame& frame, Packing packing);
    std::byte* extend(Record& record, std::size_t size, std::size_t wanted_capacity);

    Resources& resources_;
    List<Record, BySequence> records_;
    List<Record, Due> resends_;
    List<Record, Due> fresh_;
    Record* open_ = nullptr;
    std::uint32_t fresh_bytes_ = 0;
    wire::Serial first_fresh_ = wire::first_serial;
    wire::Serial next_sequence_ = wire::first_serial;
};

}  // namespace braid::packet
