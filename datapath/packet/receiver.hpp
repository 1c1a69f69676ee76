#pragma once

#include "datapath/packet/resources.hpp"
#include "driver/transport.hpp"

namespace braid::packet {

/// The receiving half of a connection: hands each packet's frames over once and in order, and writes acks.
class Receiver {
public:
    enum class Verdict : std::uint8_t {
        fresh,
        duplicate,
        too_far_ahead,
        out_of_memory,  ///< The packet does not count as arrived, and has to be offered again.
    };

    explicit Receiver(Resources& resources) : resources_(resources) {}
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    ~Receiver();

    Verdict admit(wire::Serial sequence, ConstBytes payload, driver::ConnectionHandler& handler) {
        if (sequence != next_ || arrived_) [[unlikely]]
            return admit_among_gaps(sequence, payload, handler);
        return hand_over(payload, taken_, handler) ? Verdict::fresh : Verdict::out_of_memory;
    }

    /// Hands over the early packets that are now in sequence.
    void catch_up(driver::ConnectionHandler& handler);

    /// Whether the handler has refused an early packet, so that catch_up() must be tried again.
    bool is_blocked() const { return !early_.empty() && early_.first()->sequence == next_; }

    bool has(wire::Serial sequence) const;
    bool has_gaps() const { return static_cast<bool>(arrived_); }
    wire::Serial first_unhandled() const { return next_; }
    std::size_t early_bytes() const { return early_bytes_; }

    /// Notes a packet that came by this rail. `events` are flags of wire::Ack.
    void owe_ack(const wire::Header& header, std::uint8_t events, std::uint8_t rail,
                 std::uint32_t receive_window);

    /// For an ack that echoes no packet.
    void owe_ack_now(std::uint8_t rail) {
        ack_rail_ = rail;
        ack_debt_ = urgent_debt;
    }

    bool owes_ack() const { return ack_debt_ != 0; }

    /// A few packets, in order, that no completion waits for: their ack can wait for a reply to ride on.
    bool ack_can_wait() const { return owes_ack() && ack_debt_ != urgent_debt; }

    /// An ack is sent on the rail that the acked packet came by.
    std::uint8_t ack_rail() const { return ack_rail_; }

    std::size_t ack_size() const { return sizeof(wire::Ack) + words() * sizeof(std::uint64_t); }
    void write_ack(wire::Writer& writer) const;

    /// An ack that echoes a ping. `flags` are further ones of wire::Ack.
    void write_pong(wire::Writer& writer, const wire::Header& ping, std::uint8_t flags) const;

    void on_ack_sent() {
        ack_debt_ = 0;
        echo_.flags = 0;
    }

private:
    /// The first 8 sends of a burst have a packet each, and one poll may find them all.
    static constexpr std::uint8_t max_lazy_debt = 8;
    static constexpr std::uint8_t urgent_debt = UINT8_MAX;

    /// Wider than a sender's span: a reliable link reports packets delivered before they are polled.
    static constexpr std::uint32_t window = 16384;
    static constexpr std::uint32_t window_words = window / 64;

    bool hand_over(ConstBytes payload, std::uint32_t& taken, driver::ConnectionHandler& handler) {
        if (taken < payload.size()) taken += handler.on_frames(payload.subspan(taken));
        pushes_back_ = taken < payload.size();
        if (pushes_back_) [[unlikely]]
            return false;
        taken = 0;
        ++next_;
        return true;
    }

    Verdict admit_among_gaps(wire::Serial sequence, ConstBytes payload, driver::ConnectionHandler& handler);
    bool keep(wire::Serial sequence, ConstBytes payload, driver::ConnectionHandler& handler);
    void write(wire::Writer& writer, wire::Ack ack) const;
    std::uint64_t& word_of(wire::Serial sequence) const;
    std::size_t words() const;

    Resources& resources_;
    wire::Serial next_ = wire::first_serial;
    std::uint32_t taken_ = 0;   ///< Bytes of packet next_ that the handler took before memory ran out.
    wire::Serial highest_ = 0;  ///< Valid with arrived_.
    std::uint32_t early_bytes_ = 0;
    Buffer arrived_;  ///< A ring of bits, held only while there are gaps.
    List<EarlyPacket, BySequence> early_;

    struct {
        wire::Serial sequence = 0;
        std::uint32_t receive_window = 0;
        std::uint8_t attempt = 0;
        std::uint8_t path = 0;
        std::uint8_t flags = 0;
    } echo_;
    std::uint8_t ack_debt_ = 0;  ///< The packets since the last ack, or urgent_debt.
    std::uint8_t ack_rail_ = 0;
    bool pushes_back_ = false;
    Time echo_arrival_{};
};

}  // namespace braid::packet
