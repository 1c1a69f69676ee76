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

bool ChannelReader::open(Segment& segment, std::uint32_t index) {
    segment_ = &segment;
    channel_ = &segment.channels[index];
    const std::uint32_t first = channel_->first_slot.load(std::memory_order_relaxed);
    if (first >= segment.slots.size()) return false;
    slot_ = &segment.slots[first];
    return true;
}

std::optional<ConstBytes> ChannelReader::frame(std::uint32_t kind) const {
    if (is_inline(kind)) return ConstBytes(slot_->bytes).first(kind);
    if (kind != static_cast<std::uint32_t>(SlotKind::buffered)) return std::nullopt;
    const auto [offset, size] = content_of<BufferedFrame>(*slot_);
    if (size > max_frame || offset > segment_->buffers.size() - size) return std::nullopt;
    return ConstBytes(segment_->buffers).subspan(offset, size);
}

Return ChannelReader::returned_command() const {
    return content_of<Return>(*slot_);
}

void ChannelReader::retreat() {
    pause();
    --paused_at_;
    --position_;
}

bool ChannelReader::jump() {
    const auto next = content_of<std::uint32_t>(*slot_);
    if (next >= segment_->slots.size()) return false;
    slot_ = &segment_->slots[next];
    ++position_;
    return true;
}

bool ChannelReader::sees_garbage() const {
    const std::uint32_t header = slot_->header.load(std::memory_order_acquire);
    const std::uint32_t kind = header - (position_ << slot_kind_bits);
    const std::uint32_t kind_a_lap_ago = kind + (ring_slots << slot_kind_bits);
    return header != 0 && !is_filled(kind) && !is_filled(kind_a_lap_ago);
}

void ChannelReader::pause() {
    if (!is_paused()) paused_at_ = std::exchange(slot_, &empty_slot);
}

void ChannelReader::resume() {
    if (is_paused()) slot_ = std::exchange(paused_at_, nullptr);
}

}  // namespace braid::driver::shm
