#include "datapath/packet/receiver.hpp"

#include "driver/copy.hpp"

namespace braid::packet {
namespace {

using wire::Ack;
using wire::distance;
using wire::precedes;
using wire::Serial;

std::uint64_t bit_of(Serial sequence) {
    return std::uint64_t{1} << sequence % 64;
}

}  // namespace

Receiver::~Receiver() {
    while (EarlyPacket* packet = early_.pop_front()) resources_.early_packets.destroy(*packet);
}

std::uint64_t& Receiver::word_of(Serial sequence) const {
    return reinterpret_cast<std::uint64_t*>(arrived_.data())[sequence / 64 % window_words];
}

bool Receiver::has(Serial sequence) const {
    if (distance(next_, sequence) < 0) return true;
    return arrived_ && distance(sequence, highest_) >= 0 && (word_of(sequence) & bit_of(sequence)) != 0;
}

Receiver::Verdict Receiver::admit_among_gaps(Serial sequence, ConstBytes payload,
                                             driver::ConnectionHandler& handler) {
    if (distance(next_, sequence) >= static_cast<std::int32_t>(window)) return Verdict::too_far_ahead;
    if (has(sequence)) return Verdict::duplicate;
    if (sequence == next_) {
        if (!hand_over(payload, taken_, handler)) return Verdict::out_of_memory;
        catch_up(handler);
        return Verdict::fresh;
    }

    Buffer first_bits = arrived_ ? Buffer{} : resources_.buffers.take(window / 8);
    if (!(arrived_ || first_bits) || !keep(sequence, payload, handler)) return Verdict::out_of_memory;
    if (first_bits) {
        std::memset(first_bits.data(), 0, first_bits.size());
        arrived_ = std::move(first_bits);
        highest_ = sequence;
    }
    word_of(sequence) |= bit_of(sequence);
    if (precedes(highest_, sequence)) highest_ = sequence;
    return Verdict::fresh;
}

/// Offers an early packet to the handler, and copies what that leaves. False if memory ran out.
bool Receiver::keep(Serial sequence, ConstBytes payload, driver::ConnectionHandler& handler) {
    // Allocate first, because frames that the handler has taken must not be offered again.
    Buffer copy = resources_.buffers.take(payload.size());
    if (!copy || !resources_.early_packets.reserve()) return false;
    const std::size_t taken = handler.on_early_frames(payload);
    if (taken == payload.size()) return true;

    EarlyPacket& packet = *resources_.early_packets.create();
    copy_bytes(copy.data() + taken, payload.subspan(taken));
    packet.sequence = sequence;
    packet.taken = taken;
    packet.payload = std::move(copy);
    early_bytes_ += payload.size();

    // Both common cases need no search: the newest packet so far, and a resend that is older than all.
    const bool is_oldest = early_.empty() || precedes(sequence, early_.first()->sequence);
    if (is_oldest) {
        early_.push_front(packet);
        return true;
    }
    EarlyPacket* before = early_.last();
    while (precedes(sequence, before->sequence)) before = early_.before(*before);
    early_.insert_after(*before, packet);
    return true;
}

void Receiver::catch_up(driver::ConnectionHandler& handler) {
    if (!arrived_) return;
    for (Serial sequence = next_; (word_of(sequence) & bit_of(sequence)) != 0; ++sequence) {
        if (is_blocked()) {
            EarlyPacket& packet = *early_.first();
            if (!hand_over(packet.payload.bytes(), packet.taken, handler)) return;
            early_bytes_ -= packet.payload.size();
            packet.unlink();
            resources_.early_packets.destroy(packet);
        } else {
            ++next_;
        }
        word_of(sequence) &= ~bit_of(sequence);
    }
    if (precedes(highest_, next_)) arrived_ = {};
}

// The echo is of the latest packet, unless that is a duplicate and a fresh one is waiting to be echoed.
void Receiver::owe_ack(const wire::Header& header, std::uint8_t events, std::uint8_t rail,
                       std::uint32_t receive_window) {
    const bool is_awaited = (header.flags & wire::packet_flag::ack_now) != 0;
    const bool is_urgent = is_awaited || arrived_ || events != 0;
    ack_debt_ = is_urgent || ack_debt_ >= max_lazy_debt ? urgent_debt : ack_debt_ + 1;
    ack_rail_ = rail;
    const bool echoes_fresh = (echo_.flags & (Ack::has_echo | Ack::duplicate)) == Ack::has_echo;
    if ((events & Ack::duplicate) != 0 && echoes_fresh) return;
    echo_.sequence = header.sequence;
    echo_.receive_window = receive_window;
    echo_.attempt = header.attempt;
    echo_.path = header.path;
    echo_.flags = (echo_.flags & ~Ack::duplicate) | Ack::has_echo | events;
    echo_arrival_ = resources_.clock.now();
}

std::size_t Receiver::words() const {
    const std::int32_t span = arrived_ ? distance(next_, highest_) : -1;
    return span < 0 ? 0 : std::min<std::size_t>(span / 64 + 1, Ack::max_words);
}

void Receiver::write_ack(wire::Writer& writer) const {
    Ack ack{.echo_sequence = echo_.sequence,
            .echo_attempt = echo_.attempt,
            .echo_path = echo_.path,
            .flags = echo_.flags,
            .receive_window = echo_.receive_window};
    if (ack.has(Ack::has_echo)) {
        const Duration held = resources_.clock.now() - echo_arrival_;
        if (held.count() > UINT32_MAX) ack.flags &= ~Ack::has_echo;
        ack.hold_ns = std::min<Duration::rep>(held.count(), UINT32_MAX);
    }
    write(writer, ack);
}

void Receiver::write_pong(wire::Writer& writer, const wire::Header& ping, std::uint8_t flags) const {
    write(writer, {.echo_sequence = ping.sequence,
                   .echo_attempt = ping.attempt,
                   .echo_path = ping.path,
                   .flags = static_cast<std::uint8_t>(Ack::pong | flags)});
}

void Receiver::write(wire::Writer& writer, Ack ack) const {
    ack.cumulative = next_;
    ack.words = words();
    if (pushes_back_) ack.flags |= Ack::pushing_back;
    writer.put<Ack>(ack);
    const unsigned shift = next_ % 64;
    for (std::size_t i = 0; i < ack.words; ++i) {
        const Serial first = next_ + 64 * i;
        const std::uint64_t spill = shift == 0 ? 0 : word_of(first + 64) << (64 - shift);
        writer.put<std::uint64_t>(word_of(first) >> shift | spill);
    }
}

}  // namespace braid::packet
