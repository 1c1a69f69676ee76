#pragma once

#include <bit>
#include <cstdint>

#include "datapath/srd/round_trip.hpp"
#include "driver/link.hpp"

namespace braid::srd {

/// Sprays packets over a rail's paths, avoids those that lose several in a row, and retries them.
class Paths {
public:
    /// For the next packet of this size.
    std::uint8_t choose(std::uint32_t size, const driver::Traits& link, Time now) {
        if (failed_ != 0 && now >= next_trial_) return trial(link, now);
        if (burst_bytes_ + size > link.path_burst || has_failed(current_)) move_on(link);
        burst_bytes_ += size;
        return current_;
    }

    /// A batch that starts on a fresh path can leave in whole bursts.
    void start_batch(const driver::Traits& link) {
        if (burst_bytes_ > link.path_burst / 4) move_on(link);
    }

    void avoid(std::uint8_t path, const driver::Traits& link) {
        if (current_ == path) move_on(link);
    }

    /// For an ack or a hello. Those change paths too, or one dead path could lose them all.
    std::uint8_t next(const driver::Traits& link) {
        move_on(link);
        return current_;
    }

    void on_delivered(std::uint8_t path) {
        lost_one_ &= ~(1U << path);
        lost_two_ &= ~(1U << path);
        failed_ &= ~(1U << path);
    }

    void on_lost(std::uint8_t path, Time now) {
        const unsigned bit = 1U << path;
        if (failed_ == 0 && (lost_two_ & bit) != 0) next_trial_ = now + trial_interval;
        failed_ |= lost_two_ & bit;
        lost_two_ |= lost_one_ & bit;
        lost_one_ |= bit;
    }

    int failed() const { return std::popcount(failed_); }

private:
    static constexpr Duration trial_interval = 2ms;

    bool has_failed(unsigned path) const { return (failed_ >> path & 1) != 0; }

    // If all paths have failed, the fault is elsewhere, and they are used in turn.
    void move_on(const driver::Traits& link) {
        burst_bytes_ = 0;
        for (std::uint32_t step = 0; step <= link.paths; ++step) {
            current_ = current_ + 1U < link.paths ? current_ + 1 : 0;
            if (!has_failed(current_)) return;
        }
    }

    std::uint8_t trial(const driver::Traits& link, Time now) {
        next_trial_ = now + trial_interval;
        do {
            tried_ = (tried_ + 1) % link.paths;
        } while (!has_failed(tried_));
        return tried_;
    }

    Time next_trial_{};
    std::uint32_t burst_bytes_ = 0;
    // A bit for each path that has lost at least one, two and three packets in a row.
    static_assert(driver::max_paths <= 16);
    std::uint16_t lost_one_ = 0;
    std::uint16_t lost_two_ = 0;
    std::uint16_t failed_ = 0;
    std::uint8_t current_ = 0;
    std::uint8_t tried_ = 0;
};

}  // namespace braid::srd
