#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "datapath/packet/receiver.hpp"

namespace braid::packet {

/// Joins the fragments of packets that were cut smaller. Attempts may be cut differently and overlap.
/// Nothing here has been acked, so any of it may be dropped.
class Reassembly {
public:
    static bool is_valid(const wire::Packet& packet);

    /// The whole payload, once this fragment completes it.
    Buffer add(const wire::Packet& packet, const Receiver& receiver, BufferPool& buffers);

    /// Drops the pieces of packets that have arrived whole.
    void prune(const Receiver& receiver);

    bool empty() const { return partials_ == nullptr || partials_->empty(); }

private:
    static constexpr std::size_t max_partials = 64;

    struct Partial {
        wire::Serial sequence = 0;
        std::bitset<BufferPool::max_size / wire::Fragment::unit> units;
        Buffer payload;
    };

    Partial* find_or_start(const wire::Packet& packet, BufferPool& buffers);

    std::unique_ptr<std::vector<Partial>> partials_;  ///< Null for the many peers that never send a fragment.
};

}  // namespace braid::packet
