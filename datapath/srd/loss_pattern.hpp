#pragma once

#include <algorithm>
#include <cstdint>

namespace braid::srd {

/// What a rail's recent losses say of their cause: a queue that overflows, or chance.
class LossPattern {
public:
    void on_delivered(float packets) { rate_ *= memory / (memory + packets); }

    /// `follows_loss`: the transmission before it was lost too.
    void on_loss(bool follows_loss, bool has_queue) {
        rate_ += (1 - rate_) / memory;
        in_a_row_ = follows_loss ? std::min(in_a_row_ + 1, significant_streak) : 1;
        without_queue_ = has_queue ? 0 : std::min(without_queue_ + 1, significant_streak);
        if (has_queue && lossy_for_ > 0) --lossy_for_;
        if (without_queue_ == significant_streak && !is_beyond_chance()) presume_lossy();
    }

    /// Too many losses, or too many in a row, whatever the delay says.
    bool is_beyond_chance() const { return in_a_row_ == significant_streak || rate_ > most_chance_loss; }

    bool is_heavy() const { return rate_ > most_chance_loss / 3; }

    /// Whether the path has lately lost packets, or seemed to, while there was no queue.
    bool is_lossy() const { return lossy_for_ > 0; }
    void presume_lossy() { lossy_for_ = losses_until_not_lossy; }

private:
    static constexpr float memory = 64;  ///< Of the rate, in packets.
    static constexpr float most_chance_loss = 0.2F;
    static constexpr int significant_streak = 4;
    /// After so many losses with a queue, the path has to show again that it also loses without one.
    static constexpr std::uint16_t losses_until_not_lossy = 1024;

    float rate_ = 0;
    std::uint16_t lossy_for_ = 0;
    std::uint8_t in_a_row_ = 0;
    std::uint8_t without_queue_ = 0;  ///< In a row.
};

}  // namespace braid::srd
