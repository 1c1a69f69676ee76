#include "datapath/packet/send_queue.hpp"

#include "driver/copy.hpp"

namespace braid::packet {
namespace {

using driver::Frame;

/// From this size a body is borrowed, even though no frame can then follow it in its packet.
constexpr std::size_t min_borrowed_size = 2048;

bool is_worth_borrowing(const Frame& frame, std::size_t room, SendQueue::Packing packing) {
    if ((frame.flags & Frame::copy) != 0 || packing.is_checked) return false;
    if (frame.memory != nullptr || !packing.is_followed || frame.size() == room) return true;
    return frame.body.size() >= min_borrowed_size && !packing.has_gso;
}

}  // namespace

SendQueue::~SendQueue() {
    for (Record& record : records_) retire(record);
}

bool SendQueue::start_packet(const Frame& frame, Packing packing) {
    // A short packet would end the GSO batch. Zeros are padding.
    const std::uint32_t slack = room(packing.capacity);
    if (packing.has_gso && slack != 0 && slack < driver::min_frame_room) {
        if (std::byte* padding = extend(*open_, slack, packing.capacity)) {
            std::memset(padding, 0, slack);
            open_->checked_size = open_->payload_size() - slack + 1;  // The first zero is a frame's kind.
        }
    }
    seal();

    Record* record = resources_.records.create();
    if (record == nullptr) return false;
    if (!pack(*record, frame, packing)) {
        resources_.records.destroy(*record);
        return false;
    }
    record->sequence = next_sequence_++;
    fresh_bytes_ += sizeof(wire::Header);
    records_.push_back(*record);
    fresh_.push_back(*record);
    return true;
}

bool SendQueue::pack(Record& record, const Frame& frame, Packing packing) {
    const ConstBytes head(frame.head.data(), frame.head_size);
    const std::size_t used = record.payload_size();
    const std::size_t room = packing.capacity - used;
    const std::size_t inline_room = record.owned ? 0 : Record::max_head - used;
    const bool borrows = (frame.size() > inline_room || frame.memory != nullptr) &&
                         head.size() <= inline_room && is_worth_borrowing(frame, room, packing);

    const ConstBytes copied = borrows ? ConstBytes{} : frame.body;
    const std::size_t wanted_capacity = packing.is_followed ? packing.capacity : used + frame.size();
    std::byte* place = extend(record, head.size() + copied.size(), wanted_capacity);
    if (place == nullptr) return false;
    copy_bytes(place, head, copied);
    if (borrows) {
        record.body = frame.body;
        record.memory = frame.memory;
        fresh_bytes_ += frame.body.size();
    }
    record.checked_size = used + head.size();
    record.frame_flags |= frame.flags;
    open_ = borrows || frame.size() >= room ? nullptr : &record;
    return true;
}

/// Room for `size` more bytes of payload. Null if memory ran out.
inline std::byte* SendQueue::extend(Record& record, std::size_t size, std::size_t wanted_capacity) {
    const std::size_t used = record.payload_size();
    std::byte* place = nullptr;
    if (!record.owned && used + size <= Record::max_head) {
        place = &record.head_bytes[used];
        record.head_size += size;
    } else {
        if (used + size > record.owned.size()) {
            // Most packets that could be filled never are, so the buffer grows in steps.
            const std::size_t capacity = std::min(wanted_capacity, 8 * (used + size));
            Buffer larger = resources_.buffers.take(std::max(capacity, used + size));
            if (!larger) return nullptr;
            copy_bytes(larger.data(), record.head(), record.body);
            record.owned = std::move(larger);
            record.head_size = 0;
        }
        place = record.owned.data() + used;
        record.body = record.owned.bytes().first(used + size);
    }
    fresh_bytes_ += size;
    return place;
}

bool SendQueue::detach(ConstBytes memory) {
    for (Record& record : records_) {
        const auto offset = reinterpret_cast<std::uintptr_t>(record.body.data()) -
                            reinterpret_cast<std::uintptr_t>(memory.data());
        if (record.owned || record.body.empty() || offset >= memory.size()) continue;
        record.owned = resources_.buffers.copy_of(record.body);
        if (!record.owned) return false;
        record.body = record.owned.bytes();
        record.memory = nullptr;
    }
    return true;
}

}  // namespace braid::packet
