#include "datapath/packet/reassembly.hpp"

#include "driver/grow.hpp"

namespace braid::packet {
namespace {

constexpr std::size_t unit = wire::Fragment::unit;

std::size_t units_in(std::size_t bytes) {
    return (bytes + unit - 1) / unit;
}

}  // namespace

bool Reassembly::is_valid(const wire::Packet& packet) {
    const std::size_t end = packet.fragment.offset + packet.payload.size();
    const bool ends_well =
        end == packet.fragment.whole_size || (end < packet.fragment.whole_size && end % unit == 0);
    return !packet.payload.empty() && packet.fragment.offset % unit == 0 && ends_well;
}

Buffer Reassembly::add(const wire::Packet& packet, const Receiver& receiver, BufferPool& buffers) {
    prune(receiver);
    Partial* partial = find_or_start(packet, buffers);
    if (partial == nullptr || partial->payload.size() != packet.fragment.whole_size) return {};

    copy_bytes(partial->payload.data() + packet.fragment.offset, packet.payload);
    const std::size_t first = packet.fragment.offset / unit;
    for (std::size_t i = 0; i < units_in(packet.payload.size()); ++i) partial->units.set(first + i);
    if (partial->units.count() < units_in(partial->payload.size())) return {};

    Buffer whole = std::move(partial->payload);
    partials_->erase(partials_->begin() + (partial - partials_->data()));
    return whole;
}

void Reassembly::prune(const Receiver& receiver) {
    if (empty()) return;
    std::erase_if(*partials_, [&](const Partial& partial) { return receiver.has(partial.sequence); });
}

// When the list is full, the newest packet is dropped, so that the oldest can always complete.
Reassembly::Partial* Reassembly::find_or_start(const wire::Packet& packet, BufferPool& buffers) {
    const auto create = [&] { partials_ = std::make_unique<std::vector<Partial>>(); };
    if (partials_ == nullptr && !try_to_grow(create)) return nullptr;
    std::vector<Partial>& partials = *partials_;

    const wire::Serial sequence = packet.header.sequence;
    const auto later = std::find_if(partials.begin(), partials.end(), [&](const Partial& partial) {
        return !wire::precedes(partial.sequence, sequence);
    });
    if (later != partials.end() && later->sequence == sequence) return &*later;

    const std::size_t position = later - partials.begin();
    if (position == max_partials) return nullptr;
    if (partials.size() == max_partials) partials.pop_back();

    Partial partial{.sequence = sequence, .payload = buffers.take(packet.fragment.whole_size)};
    const auto insert = [&] { partials.insert(partials.begin() + position, std::move(partial)); };
    return partial.payload && try_to_grow(insert) ? &partials[position] : nullptr;
}

}  // namespace braid::packet
