#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "datapath/srd/round_trip.hpp"
#include "driver/link.hpp"

namespace braid::srd {

/// The largest packet that gets through. A packet that is lost again and again is resent in fragments; if
/// several arrive so while nothing larger does, the path is a black hole, and new packets are made smaller.
class PathMtu {
public:
    std::uint32_t get() const { return current_; }

    /// The smaller MTU of the two ends.
    void set_ceiling(std::uint32_t mtu) { current_ = ceiling_ = mtu; }

    /// The largest datagram for a packet of this size that has been sent so many times in vain.
    std::uint32_t limit_for(std::uint32_t size, unsigned attempts) const {
        if (attempts == 0) [[likely]]
            return current_;
        // If the MTU was low a moment ago, start from that size: a search from the top costs a timeout for
        // each step.
        const bool was_narrow = shrinks_ > 0 || strikes_ > 0;
        if (was_narrow && attempts < attempts_until_cut) return std::min(current_, suspected_);
        if (attempts < attempts_until_cut) return current_;
        std::size_t step = (attempts - attempts_until_cut) / attempts_per_step;
        for (const std::uint32_t limit : steps) step += limit >= std::min(size, get()) ? 1 : 0;
        const std::uint32_t limit = steps[std::min(step, steps.size() - 1)];
        return was_narrow ? std::min<std::uint32_t>(limit, suspected_) : limit;
    }

    /// Whether a packet that has been sent so many times in vain has had several tries at the last step.
    static bool is_exhausted(unsigned attempts) {
        return attempts > attempts_until_cut + attempts_per_step * steps.size();
    }

    void on_delivered(std::uint32_t size) {
        if (size > suspected_) strikes_ = shrinks_ = 0;
    }

    /// Fragments of this size arrived where the whole packet had not.
    void on_reassembled(std::uint32_t size, Time now) {
        if (size >= current_) return;
        suspected_ = size;
        if (++strikes_ < strikes_to_shrink) return;
        strikes_ = 0;
        current_ = size;
        retry_at_ = now + first_retry * (1 << shrinks_);
        if (shrinks_ < most_doublings) ++shrinks_;
    }

    /// Tries the full size again: routes change, and a full queue also passes small packets first.
    void review(Time now) {
        if (current_ < ceiling_ && now >= retry_at_) current_ = ceiling_;
    }

private:
    /// The first fits Ethernet under the usual encapsulations, and the second any IPv6 path.
    static constexpr std::array<std::uint32_t, 3> steps{1360, 1232, driver::min_mtu};
    static constexpr unsigned attempts_until_cut = 3;
    static constexpr unsigned attempts_per_step = 2;
    /// At 5% loss, some packet is lost three times in a row by chance, several times a second.
    static constexpr std::uint32_t strikes_to_shrink = 4;
    static constexpr Duration first_retry = 320ms;
    static constexpr int most_doublings = 5;

    static_assert(driver::max_mtu <= UINT16_MAX);
    std::uint16_t ceiling_ = driver::min_mtu;
    std::uint16_t current_ = driver::min_mtu;
    std::uint16_t suspected_ = 0;
    std::uint8_t strikes_ = 0;
    std::uint8_t shrinks_ = 0;  ///< Since a larger packet last arrived whole.
    Time retry_at_{};
};

}  // namespace braid::srd
