#pragma once

#include "datapath/base/clock.hpp"
#include "datapath/base/pool.hpp"
#include "datapath/packet/batch.hpp"

namespace braid::packet {

/// A packet that has arrived out of order, and has frames that the handler has not taken yet.
struct EarlyPacket : Hook<BySequence> {
    wire::Serial sequence = 0;
    std::uint32_t taken = 0;  ///< Bytes that the handler has had.
    Buffer payload;
};

/// The pools and scratch space that the connections of one endpoint share.
struct Resources {
    BatchClock& clock;
    Batch& batch;
    BufferPool buffers{};
    Pool<Record> records{};
    Pool<EarlyPacket> early_packets{};
};

}  // namespace braid::packet
