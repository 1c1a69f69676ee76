#include "driver/shm/reader.hpp"

#include <cstring>
#include <utility>

namespace braid::driver::shm {
namespace {

template <class Content>
Content content_of(const Slot& slot) {
    Content content{};
    std::memcpy(&content, slot.bytes.data(), sizeof content);
    return content;
}

}  // namespace

// A slot whose sequence number is not that of the position.
const Slot* ChannelReader::empty_slot(Position position) {
    static constinit const std::array<Slot, 2> slots{{{.sequence = 1}, {.sequence = 0}}};
    return &slots[position % 2];
}

bool ChannelReader::open(Segment& segment, std::uint32_t index) {
    segment_ = &segment;
    channel_ = &segment.channels[index];
    const std::uint32_t first = channel_->first_slot.load(std::memory_order_relaxed);
    if (first >= segment.slots.size()) return false;
    slot_ = &segment.slots[first];
    return true;
}

std::optional<ConstBytes> ChannelReader::frame(std::size_t kind) const {
    if (kind <= inline_size) return ConstBytes(slot_->bytes).first(kind);
    if (kind != static_cast<std::size_t>(SlotKind::buffered)) return std::nullopt;
    const auto [offset, size] = content_of<BufferedFrame>(*slot_);
    if (size > max_frame || offset > segment_->buffers.size() - size) return std::nullopt;
    return ConstBytes(segment_->buffers).subspan(offset, size);
}

Return ChannelReader::take_return() {
    const auto returned = content_of<Return>(*slot_);
    advance();
    ++control_slots_;
    return returned;
}

BufferedChunk ChannelReader::take_chunk() {
    const auto chunk = content_of<BufferedChunk>(*slot_);
    advance();
    ++control_slots_;
    return chunk;
}

ConstBytes ChannelReader::bytes_of(const BufferedChunk& chunk) const {
    if (chunk.buffer >= buffer_count) return {};
    return ConstBytes(segment_->buffers)
        .subspan(chunk.buffer * buffer_size + chunk_offset, units_per_buffer * copy_unit);
}

void ChannelReader::retreat() {
    resume();
    --slot_;
    --slots_read_;
    pause();
}

bool ChannelReader::jump() {
    const auto next = content_of<std::uint32_t>(*slot_);
    if (next >= segment_->slots.size()) return false;
    slot_ = &segment_->slots[next];
    ++slots_read_;
    ++control_slots_;
    return true;
}

bool ChannelReader::sees_garbage() const {
    const auto behind =
        static_cast<std::uint16_t>(position() - slot_->sequence.load(std::memory_order_relaxed));
    return !is_paused() && behind != 0 && behind != ring_slots;
}

void ChannelReader::pause() {
    if (!is_paused()) paused_at_ = std::exchange(slot_, empty_slot(position()));
}

void ChannelReader::resume() {
    if (is_paused()) slot_ = std::exchange(paused_at_, nullptr);
}

}  // namespace braid::driver::shm
