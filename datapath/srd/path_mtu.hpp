#pragma once

#include <cstdint>

#include "datapath/srd/round_trip.hpp"
#include "driver/link.hpp"

namespace braid::srd {

/// The largest packet that gets through. A packet that is lost again and again is resent in fragments; if
/// those arrive while nothing larger does, the path is a black hole, and new packets are made smaller.
class PathMtu {
public:
    std::uint32_t get() const { return current_; }

    /// The smaller MTU of the two ends.
    void set_ceiling(std::uint32_t mtu) { current_ = ceiling_ = mtu; }

    /// The largest datagram for a packet of this size that has been sent so many times in vain.
    std::uint32_t limit_for(std::uint32_t size, unsigned attempts) const {
        if (attempts >= 5) return driver::min_mtu;
        if (attempts < 3) return current_;
        return std::min(size, current_) > tunnel_mtu ? tunnel_mtu : driver::min_mtu;
    }

    /// A packet is first cut because of its losses: from now on, watch whether larger ones arrive.
    void on_suspicion() { largest_delivered_ = 0; }
    void on_delivered(std::uint32_t size) { largest_delivered_ = std::max(largest_delivered_, size); }

    /// Fragments of this size arrived where the whole packet had not.
    void on_reassembled(std::uint32_t size, Time now) {
        if (largest_delivered_ > size || size >= current_) return;
        current_ = size;
        retry_at_ = now + retry_interval;
    }

    /// Routes change, and the verdict may have been chance.
    void review(Time now) {
        if (current_ < ceiling_ && now >= retry_at_) current_ = ceiling_;
    }

private:
    static constexpr std::uint32_t tunnel_mtu = 1360;  ///< Fits Ethernet, under the usual encapsulations.
    static constexpr Duration retry_interval = 10s;

    std::uint32_t ceiling_ = driver::min_mtu;
    std::uint32_t current_ = driver::min_mtu;
    std::uint32_t largest_delivered_ = 0;
    Time retry_at_{};
};

}  // namespace braid::srd
