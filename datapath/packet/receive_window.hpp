#pragma once

#include <algorithm>
#include <cstdint>

#include "driver/link.hpp"

namespace braid::packet {

/// Divides a lossy link's receive queue among the connections that are sending in bulk.
///
/// Senders are counted in epochs. An epoch ends when as many bytes have arrived as the queue holds, and by
/// then each sender that uses its share has been counted. So the count needs no clock, and stays valid while
/// the receiver pauses.
class ReceiveWindow {
public:
    /// What one connection has sent in the epoch that it was last heard in.
    struct Usage {
        std::uint16_t bytes = 0;  ///< It stops growing once the connection is counted.
        std::uint8_t epoch = 0;
    };

    explicit ReceiveWindow(const driver::Traits& link)
        : capacity_(link.max_window),
          least_(link.mtu),
          bulk_bytes_(std::clamp<std::uint32_t>(capacity_ / 256, 1, UINT16_MAX)),
          share_(capacity_) {}

    /// Counts a packet, and returns its connection's share.
    std::uint32_t admit(std::uint32_t size, Usage& usage) {
        if (usage.epoch != epoch_) usage = {.epoch = epoch_};
        if (usage.bytes < bulk_bytes_) {
            usage.bytes = std::min(usage.bytes + size, bulk_bytes_);
            if (usage.bytes == bulk_bytes_) share_ = std::min(share_, share_among(++senders_));
        }
        received_ += size;
        if (received_ >= capacity_) {
            // The share at most doubles, since an active sender may just have missed this epoch.
            share_ = std::min<std::uint64_t>(share_among(senders_), 2ULL * share_);
            senders_ = received_ = 0;
            ++epoch_;
        }
        return share_;
    }

private:
    std::uint32_t share_among(std::uint32_t senders) const {
        return std::max(capacity_ / std::max(senders, 1U), least_);
    }

    std::uint32_t capacity_;
    std::uint32_t least_;
    std::uint32_t bulk_bytes_;  ///< A connection that sends less in an epoch is not counted as a sender.
    std::uint32_t share_;
    std::uint32_t senders_ = 0;  ///< This and `received_` are for the present epoch.
    std::uint32_t received_ = 0;
    std::uint8_t epoch_ = 0;
};

}  // namespace braid::packet
