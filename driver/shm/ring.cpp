#include "driver/shm/ring.hpp"

#include <algorithm>

namespace braid::driver::shm {

bool RingWriter::find_room(std::uint32_t bulk) {
    const auto has_room = [&] {
        return cursor_.passed() != limit_ && bulk_written_ - bulk_released_ + bulk <= bulk_size;
    };
    if (segment_ == nullptr) return false;
    if (has_room()) return true;

    const Position released = segment_->released.load(std::memory_order_acquire);
    if (cursor_.passed() - released.slots > slot_count || bulk_written_ - released.bulk > bulk_size) {
        corrupt_ = true;
        close();
        return false;
    }
    limit_ = released.slots + slot_count;
    bulk_released_ = released.bulk;
    return has_room();
}

bool RingWriter::push(const Outgoing& datagram) {
    const std::size_t size = datagram.head.size() + datagram.body.size();
    if (size <= inline_size) {
        if (!find_room(0)) return false;
        push_inline(datagram);
        return true;
    }
    if (size > mtu || !find_room(bulk_taken_by(size))) return false;

    std::byte* start = &segment_->bulk[bulk_written_ % bulk_size];
    std::ranges::copy(datagram.body, std::ranges::copy(datagram.head, start).out);
    bulk_written_ += bulk_taken_by(size);
    publish(size);
    return true;
}

bool RingWriter::push(const Return& returned) {
    if (!find_room(0)) return false;
    std::memcpy(cursor_.slot().bytes.data(), &returned, sizeof returned);
    publish(return_mark);
    return true;
}

RingReader::Found RingReader::pop(ConstBytes& bytes) {
    if (is_empty()) return Found::nothing;
    const Slot& slot = cursor_.slot();
    if (slot.lap.load(std::memory_order_acquire) != cursor_.laps_done() + 1) return Found::garbage;

    const std::uint32_t length = slot.length.load(std::memory_order_relaxed);
    if (length == return_mark) {
        bytes = {slot.bytes.data(), sizeof(Return)};
    } else if (length <= inline_size) {
        bytes = {slot.bytes.data(), length};
    } else if (length <= mtu) {
        bytes = {&segment_->bulk[bulk_read_ % bulk_size], length};
        bulk_read_ += bulk_taken_by(length);
    } else {
        return Found::garbage;
    }
    cursor_.advance();
    return length == return_mark ? Found::returned_command : Found::datagram;
}

}  // namespace braid::driver::shm
