#include "datapath/srd/receiver.hpp"

namespace braid::srd {
namespace {

using wire::Ack;
using wire::distance;
using wire::Serial;

std::uint64_t bit_of(Serial sequence) {
    return std::uint64_t{1} << sequence % 64;
}

}  // namespace

std::uint64_t& Receiver::word_of(Serial sequence) const {
    return reinterpret_cast<std::uint64_t*>(arrived_.data())[sequence / 64 % window_words];
}

bool Receiver::has(Serial sequence) const {
    if (distance(cumulative_, sequence) < 0) return true;
    return arrived_ && distance(sequence, highest_) >= 0 && (word_of(sequence) & bit_of(sequence)) != 0;
}

Receiver::Verdict Receiver::admit_out_of_order(Serial sequence, BufferPool& buffers) {
    if (distance(cumulative_, sequence) >= static_cast<std::int32_t>(window)) return Verdict::too_far_ahead;
    if (has(sequence)) return Verdict::duplicate;
    if (!arrived_) {
        arrived_ = buffers.take(window / 8);
        if (!arrived_) return Verdict::out_of_memory;
        std::memset(arrived_.data(), 0, arrived_.size());
        highest_ = sequence;
    }
    word_of(sequence) |= bit_of(sequence);
    if (wire::precedes(highest_, sequence)) highest_ = sequence;

    for (; (word_of(cumulative_) & bit_of(cumulative_)) != 0; ++cumulative_) {
        word_of(cumulative_) &= ~bit_of(cumulative_);
    }
    if (wire::precedes(highest_, cumulative_)) arrived_ = {};
    return Verdict::fresh;
}

// The echo is of the latest packet, unless that is a duplicate and a fresh one is waiting to be echoed.
void Receiver::owe_ack(const wire::Packet& packet, std::uint8_t events, Time arrival) {
    ++unacked_packets_;
    const bool echoes_fresh = (echo_.flags & (Ack::has_echo | Ack::duplicate)) == Ack::has_echo;
    if ((events & Ack::duplicate) != 0 && echoes_fresh) return;
    echo_.sequence = packet.numbers.sequence;
    echo_.attempt = packet.header.attempt;
    echo_.path = packet.header.path;
    echo_.flags = (echo_.flags & ~Ack::duplicate) | Ack::has_echo | events;
    echo_arrival_ = arrival;
}

std::size_t Receiver::words() const {
    return arrived_ ? std::min<std::size_t>(distance(cumulative_, highest_) / 64 + 1, Ack::max_words) : 0;
}

void Receiver::write_ack(wire::Writer& writer, Time now) const {
    const Duration held = now - echo_arrival_;
    const bool hold_fits = held.count() <= UINT32_MAX;
    writer.put<Ack>({
        .cumulative = cumulative_,
        .echo_sequence = echo_.sequence,
        .echo_attempt = echo_.attempt,
        .echo_path = echo_.path,
        .flags = static_cast<std::uint8_t>(hold_fits ? echo_.flags : echo_.flags & ~Ack::has_echo),
        .words = static_cast<std::uint8_t>(words()),
        .hold_ns = hold_fits ? static_cast<std::uint32_t>(held.count()) : UINT32_MAX,
    });
    const unsigned shift = cumulative_ % 64;
    for (std::size_t i = 0; i < words(); ++i) {
        const Serial first = cumulative_ + 64 * i;
        const std::uint64_t spill = shift == 0 ? 0 : word_of(first + 64) << (64 - shift);
        writer.put<std::uint64_t>(word_of(first) >> shift | spill);
    }
}

}  // namespace braid::srd
