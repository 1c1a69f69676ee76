#pragma once

#include <array>

#include "datapath/packet/record.hpp"
#include "driver/link.hpp"

namespace braid::packet {

/// The datagrams for one Link::send(), with room for their headers.
class Batch {
public:
    /// No further record is added after so many datagrams.
    static constexpr std::size_t full_size = 64;

    void clear() {
        size_ = 0;
        heads_used_ = 0;
    }

    std::size_t size() const { return size_; }
    std::span<const driver::Outgoing> datagrams() const { return {datagrams_.data(), size_}; }
    Record& record_of(std::size_t position) const { return *records_[position]; }

    /// Whether the next datagram is of the same record.
    bool shares_record(std::size_t position) const {
        return position + 1 < size_ && records_[position + 1] == records_[position];
    }

    /// Where in its record's payload the datagram starts.
    std::uint16_t offset_of(std::size_t position) const { return offsets_[position]; }

    wire::Writer start_head() { return wire::Writer(Bytes(heads_).subspan(heads_used_)); }

    void add(const driver::Outgoing& datagram, Record& record, std::size_t offset) {
        offsets_[size_] = offset;
        heads_used_ += datagram.head.size();
        records_[size_] = &record;
        datagrams_[size_++] = datagram;
    }

private:
    /// Leaves room for a last record of the largest size that is cut into the smallest fragments.
    static constexpr std::size_t capacity = full_size + driver::max_mtu / 512 + 1;
    static constexpr std::size_t max_head = sizeof(wire::Header) + sizeof(wire::Fragment) + Record::max_head;

    std::size_t size_ = 0;
    std::size_t heads_used_ = 0;
    std::array<driver::Outgoing, capacity> datagrams_;
    std::array<Record*, capacity> records_;
    std::array<std::uint16_t, capacity> offsets_;
    std::array<std::byte, capacity * max_head + wire::max_ack_size> heads_;
};

}  // namespace braid::packet
