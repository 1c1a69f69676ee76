#pragma once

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
        if (attempts >= 5) return driver::min_mtu;
        if (attempts < 3) return current_;
        return std::min(size, get()) > tunnel_mtu ? tunnel_mtu : driver::min_mtu;
    }

    void on_delivered(std::uint32_t size) {
        if (size > suspected_) strikes_ = 0;
    }

    /// Fragments of this size arrived where the whole packet had not.
    void on_reassembled(std::uint32_t size, Time now) {
        if (size >= current_) return;
        suspected_ = size;
        if (++strikes_ < strikes_to_shrink) return;
        strikes_ = 0;
        current_ = size;
        retry_at_ = now + retry_interval;
    }

    /// Tries the full size again: routes change, and the losses may have been chance.
    void review(Time now) {
        if (current_ < ceiling_ && now >= retry_at_) current_ = ceiling_;
    }

private:
    static constexpr std::uint32_t tunnel_mtu = 1360;  ///< Fits Ethernet, under the usual encapsulations.
    /// At 5% loss, chance alone takes a packet three times in a row several times a second.
    static constexpr std::uint32_t strikes_to_shrink = 4;
    static constexpr Duration retry_interval = 10s;

    static_assert(driver::max_mtu <= UINT16_MAX);
    std::uint16_t ceiling_ = driver::min_mtu;
    std::uint16_t current_ = driver::min_mtu;
    std::uint16_t suspected_ = 0;
    std::uint8_t strikes_ = 0;
    Time retry_at_{};
};

}  // namespace braid::srd
