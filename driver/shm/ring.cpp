#include "driver/shm/ring.hpp"

#include "driver/copy.hpp"

namespace braid::driver::shm {

/// reserve(), with a look at how far the reader has come if need be.
std::byte* RingWriter::find_room(std::size_t size) {
    if (segment_ == nullptr) return nullptr;
    if (std::byte* room = reserve(size)) return room;

    const Position released = segment_->released.load(std::memory_order_acquire);
    if (cursor_.passed() - released.slots > slot_count || bulk_written_ - released.bulk > bulk_size) {
        corrupt_ = true;
        close();
        return nullptr;
    }
    limit_ = released.slots + slot_count;
    bulk_released_ = released.bulk;
    return reserve(size);
}

bool RingWriter::push(const Outgoing& datagram) {
    const std::size_t size = datagram.head.size() + datagram.body.size();
    std::byte* room = find_room(size);
    if (room == nullptr) return false;
    copy_bytes(room, datagram.head, datagram.body);
    commit(size);
    prefetch_ahead();
    return true;
}

bool RingWriter::push(const Return& returned) {
    std::byte* room = find_room(sizeof returned);
    if (room == nullptr) return false;
    std::memcpy(room, &returned, sizeof returned);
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
