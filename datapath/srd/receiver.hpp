// The receiving half of reliable datagrams: lets each packet through once, and writes the acks.
#pragma once

#include "datapath/base/buffer.hpp"
#include "datapath/wire/packet.hpp"
#include "driver/time.hpp"

namespace braid::srd {

class Receiver {
public:
    enum class Verdict : std::uint8_t { fresh, duplicate, too_far_ahead, out_of_memory };

    /// Records the packet's arrival if it is fresh.
    Verdict admit(wire::Serial sequence, BufferPool& buffers) {
        return admit_if_next(sequence) ? Verdict::fresh : admit_out_of_order(sequence, buffers);
    }
    bool admit_if_next(wire::Serial sequence) {
        if (sequence != cumulative_ || arrived_) [[unlikely]]
            return false;
        ++cumulative_;
        return true;
    }

    bool has(wire::Serial sequence) const;
    wire::Serial first_missing() const { return cumulative_; }

    /// Notes a packet that asks for an ack. `events` are flags of wire::Ack.
    void owe_ack(const wire::Packet& packet, std::uint8_t events, Time arrival);

    bool owes_ack() const { return unacked_packets_ > 0; }
    /// One packet, in order: its ack can wait a moment for a reply to ride on.
    bool ack_can_wait() const {
        return unacked_packets_ == 1 && !arrived_ && echo_.flags == wire::Ack::has_echo;
    }

    std::size_t ack_size() const { return sizeof(wire::Ack) + words() * sizeof(std::uint64_t); }
    void write_ack(wire::Writer& writer, Time now) const;
    void on_ack_sent() {
        unacked_packets_ = 0;
        echo_.flags = 0;
    }

private:
    /// Wider than a sender's span: a confirmed link reports packets delivered before they are polled.
    static constexpr std::uint32_t window = 16384;
    static constexpr std::uint32_t window_words = window / 64;

    Verdict admit_out_of_order(wire::Serial sequence, BufferPool& buffers);
    std::uint64_t& word_of(wire::Serial sequence) const;
    std::size_t words() const;

    wire::Serial cumulative_ = wire::first_serial;
    wire::Serial highest_ = 0;  ///< Valid with arrived_.
    Buffer arrived_;            ///< A ring of bits, held only while there are gaps.

    struct {
        wire::Serial sequence = 0;
        std::uint8_t attempt = 0;
        std::uint8_t path = 0;
        std::uint8_t flags = 0;
    } echo_;
    std::uint32_t unacked_packets_ = 0;
    Time echo_arrival_{};
};

}  // namespace braid::srd
