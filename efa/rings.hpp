// The three rings of a queue pair, driven without libefa. They trust their caller to keep no more requests
// outstanding than a ring has entries: the device takes entries in order, so none is overwritten.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include <braid/types.hpp>

#include "driver/copy.hpp"
#include "efa/barriers.hpp"
#include "efa/work.hpp"

namespace braid::driver::efa {

/// Where a ring is mapped.
struct RingMemory {
    std::byte* entries = nullptr;
    std::uint32_t entry_size = 0;
    std::uint32_t size = 0;  ///< In entries; a power of two.
    volatile std::uint32_t* doorbell = nullptr;

    std::byte* at(std::uint32_t position) const {
        return entries + std::size_t{position & (size - 1)} * entry_size;
    }
    bool on_odd_lap(std::uint32_t position) const { return (position & size) != 0; }
};

/// This ring lies in the device, write-combined and unreadable. So descriptors are put together in host
/// memory, and go over in whole blocks at flush().
class SendRing {
public:
    /// `max_batch` is how many entries the device takes between two doorbells.
    SendRing(const RingMemory& memory, std::uint32_t max_batch)
        : memory_(memory), max_batch_(std::min<std::uint32_t>(max_batch, staged_.size())) {}

    void send(RequestId request, const Destination& to, const Segment& packet) {
        SendDescriptor& descriptor = stage(request, to, static_cast<std::uint8_t>(Operation::send), 1);
        descriptor.segments[0] = local(packet);
    }

    void send_gathered(RequestId request, const Destination& to, const Segment& head, const Segment& body) {
        SendDescriptor& descriptor = stage(request, to, static_cast<std::uint8_t>(Operation::send), 2);
        descriptor.segments = {local(head), local(body)};
    }

    /// The bytes must fit the ring's entries.
    void send_inline(RequestId request, const Destination& to, ConstBytes head, ConstBytes body) {
        SendDescriptor& descriptor = stage(request, to, SendDescriptor::is_inline, head.size() + body.size());
        copy_bytes(descriptor.bytes.data(), head, body);
    }

    /// Copies that differ only in their ranges. They share one descriptor, and need no flush().
    /// Nothing may be staged.
    void copy_ranges(const RequestId* requests, const Destination& to, const CopyRequest& first,
                     std::span<const Range> ranges) {
        const RingMemory ring = memory_;
        const std::uint8_t flags = first.immediate ? SendDescriptor::has_immediate : 0;
        SendDescriptor descriptor{};
        address(descriptor, to, static_cast<std::uint8_t>(first.operation) | flags, 1);
        descriptor.immediate = first.immediate.value_or(0);
        descriptor.segments = {first.there, local(first.here)};
        const std::uint64_t here = first.here.address;
        const std::uint64_t there = first.there.address;

        std::uint32_t position = produced_;
        while (!ranges.empty()) {
            const std::size_t count = std::min<std::size_t>(ranges.size(), max_batch_);
            flush_stores();
            for (const Range& range : ranges.first(count)) {
                descriptor.request = *requests++;
                descriptor.control = control_at(ring, position);
                descriptor.segments[0].length = descriptor.segments[1].length = range.length;
                descriptor.segments[0].address = there + range.remote;
                descriptor.segments[1].address = here + range.local;
                store(ring, position++, descriptor);
            }
            ring_doorbell(ring, position);
            ranges = ranges.subspan(count);
        }
        produced_ = position;
    }

    /// Hands what is staged to the device. There must be something.
    void flush() {
        const RingMemory ring = memory_;
        std::uint32_t position = produced_ - staged_count_;
        const SendDescriptor* descriptor = staged_.data();
        flush_stores();  // The packets, and the last doorbell, go before these descriptors.
        for (const std::uint32_t end = produced_; position != end; ++position)
            store(ring, position, *descriptor++);
        ring_doorbell(ring, position);
        staged_count_ = 0;
    }

private:
    static void store(const RingMemory& ring, std::uint32_t position, const SendDescriptor& descriptor) {
        const auto* blocks = reinterpret_cast<const std::byte*>(&descriptor);
        std::byte* entry = ring.at(position);
        store_block(entry, blocks);
        if (ring.entry_size > block_size) store_block(entry + block_size, blocks + block_size);
    }

    static void ring_doorbell(const RingMemory& ring, std::uint32_t position) {
        flush_stores();
        *ring.doorbell = position & 0xffff;
    }

    static std::uint8_t control_at(const RingMemory& ring, std::uint32_t position) {
        constexpr std::uint8_t always =
            SendDescriptor::first | SendDescriptor::last | SendDescriptor::signalled;
        return always | (ring.on_odd_lap(position) ? SendDescriptor::phase : 0);
    }

    static void address(SendDescriptor& descriptor, const Destination& to, std::uint8_t kind,
                        std::size_t count) {
        descriptor.kind = kind | SendDescriptor::is_header;
        descriptor.queue_pair = to.queue_pair;
        descriptor.count = static_cast<std::uint16_t>(count);
        descriptor.address_handle = to.handle_number;
        descriptor.queue_key = to.queue_key;
    }

    static Segment local(const Segment& segment) {
        return {segment.length, segment.key & local_key_mask, segment.address};
    }

    SendDescriptor& stage(RequestId request, const Destination& to, std::uint8_t kind, std::size_t count) {
        if (staged_count_ == max_batch_) [[unlikely]]
            flush();

        SendDescriptor& descriptor = staged_[staged_count_++];
        // In halves: for the whole, compilers choose a string instruction that is slow to start.
        std::memset(&descriptor, 0, block_size);
        if (memory_.entry_size > block_size) std::memset(&descriptor.bytes[32], 0, block_size);
        descriptor.request = request;
        descriptor.control = control_at(memory_, produced_++);
        address(descriptor, to, kind, count);
        return descriptor;
    }

    std::array<SendDescriptor, 32> staged_{};
    RingMemory memory_;
    std::uint32_t max_batch_;
    std::uint32_t staged_count_ = 0;
    std::uint32_t produced_ = 0;  ///< Staged entries included.
};

/// Lies in host memory, where the device fetches it.
class ReceiveRing {
public:
    explicit ReceiveRing(const RingMemory& memory) : memory_(memory) {}

    void post(RequestId request, const Segment& packet) {
        *reinterpret_cast<ReceiveDescriptor*>(memory_.at(produced_++)) = {
            .address = packet.address,
            .request = request,
            .length = static_cast<std::uint16_t>(packet.length),
            .key = (packet.key & local_key_mask) | ReceiveDescriptor::first | ReceiveDescriptor::last,
        };
    }

    void flush() {
        release_to_device();
        *memory_.doorbell = produced_ & 0xffff;
    }

private:
    RingMemory memory_;
    std::uint32_t produced_ = 0;
};

/// Lies in host memory, and starts as zeros. The device sets the phase bit on even laps.
class CompletionRing {
public:
    /// A doorbell is a store across the bus, so consumed entries are reported in batches of this size. The
    /// ring needs that many spare entries.
    static constexpr std::uint32_t report_interval = 64;

    /// Only a ring with interrupts has a doorbell.
    explicit CompletionRing(const RingMemory& memory) : memory_(memory), next_(entry_at(0)) {}

    bool has_doorbell() const { return memory_.doorbell != nullptr; }

    bool has_entry() const {
        const std::uint8_t flags = static_cast<const volatile std::uint8_t&>(next_->flags);
        return (flags & CompletionDescriptor::phase) == phase_;
    }

    /// Gives the next entry to `on_completion`, or to `on_write` as a WriteArrival. Needs has_entry().
    template <class OnCompletion, class OnWrite>
    void take(const OnCompletion& on_completion, const OnWrite& on_write) {
        using Entry = CompletionDescriptor;
        acquire_from_device();
        const Entry entry = *next_;
        const bool is_receive = (entry.flags & Entry::queue_mask) == Entry::receive_queue;
        if (is_receive && (entry.flags & Entry::operation_mask) == Entry::write && entry.status == 0)
            [[unlikely]] {
            const auto write = *reinterpret_cast<const WriteArrivalDescriptor*>(next_);
            advance();
            return on_write(WriteArrival{entry.request,
                                         {write.address_handle, write.queue_pair},
                                         write.immediate,
                                         std::uint32_t{write.length_high} << 16 | entry.length});
        }
        advance();
        on_completion(Completion{entry.request, VendorStatus{entry.status}, is_receive, entry.length});
    }

    /// Asks for one interrupt. `interrupts` were taken since the last call.
    void arm(std::uint32_t interrupts) {
        interrupts_ += interrupts;
        ring(true);
        flush_stores();
    }

private:
    const CompletionDescriptor* entry_at(std::uint32_t position) const {
        return reinterpret_cast<const CompletionDescriptor*>(memory_.at(position));
    }

    void advance() {
        next_ = entry_at(++consumed_);
        phase_ = memory_.on_odd_lap(consumed_) ? 0 : CompletionDescriptor::phase;
        if (consumed_ % report_interval == 0 && has_doorbell()) [[unlikely]]
            ring(false);
    }

    void ring(bool arm) {
        release_to_device();
        *memory_.doorbell = completion_doorbell(consumed_, interrupts_, arm);
    }

    RingMemory memory_;
    const CompletionDescriptor* next_;
    std::uint8_t phase_ = CompletionDescriptor::phase;  ///< That of `next_`, once it is written.
    std::uint32_t consumed_ = 0;
    std::uint32_t interrupts_ = 0;
};

}  // namespace braid::driver::efa
