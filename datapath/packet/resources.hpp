#pragma once

#include "datapath/base/clock.hpp"
#include "datapath/base/pool.hpp"
#include "datapath/packet/batch.hpp"

namespace braid::packet {

/// What is left of a packet that has arrived ahead of its turn.
struct EarlyPacket : Hook<BySequence> {
    wire::Serial sequence = 0;
    std::uint32_t taken = 0;  ///< Bytes that the handler has had.
    Buffer payload;
};

/// What the connections of one endpoint draw on.
struct Resources {
    BatchClock& clock;
    Batch& batch;
    BufferPool buffers{};
    Pool<Record> records{};
    Pool<EarlyPacket> early_packets{};
};

}  // namespace braid::packet
