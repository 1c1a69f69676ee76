// The part of an open device that other processes reach. A sender's device thread does the receiving NIC's
// work too, in this memory, so a process that is stopped or busy still receives, as it would on hardware.
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "efa-model/dma.hpp"
#include "efa-model/fabric.hpp"
#include "efa-model/layouts.hpp"
#include "efa-model/report.hpp"
#include "efa-model/settings.hpp"

namespace efa_model {

/// The largest page size of any host: what a program maps must start on a page.
inline constexpr std::size_t mapping_alignment = 65536;
inline constexpr std::uint32_t max_sub_queues = 2;

/// The holder of a device's lock may be a stopped process, so the device thread never waits for one.
inline constexpr std::chrono::microseconds lock_retry{50};

/// A local key is a slot of the table with a generation above it, so that a stale one is caught. A remote key
/// is the slot and this bit, so that a stale one names the slot's next region, as it may on hardware.
inline constexpr std::uint32_t remote_key_bit = 1 << 23;

struct Region {
    std::uint32_t key;  ///< 0 in a free slot.
    std::uint32_t generation;
    std::uint32_t domain;
    std::uint32_t access;
    /// For a dmabuf, the offset in its file.
    std::uint64_t address;
    std::uint64_t device_address;
    std::uint64_t length;
    /// If pinned, it has the same slot in the device's pin tables.
    bool is_pinned;
    /// A descriptor in the owner's process.
    std::optional<int> dmabuf;

    std::uint32_t slot() const { return key % max_regions; }
    std::uint32_t remote_key() const { return slot() | remote_key_bit; }
};

struct AddressHandle {
    std::uint32_t references;  ///< 0 in a free slot.
    std::uint32_t domain;
    DeviceId port;
};

struct CompletionQueue {
    std::uint32_t depth;  ///< Of each sub-queue.
    std::uint32_t entry_size;
    std::uint32_t produced[max_sub_queues];
    /// How many completions its queue pairs could have unread at once.
    std::uint64_t demand;
    bool has_doorbell;
    bool has_channel;
    bool reports_gid;
    /// An armed queue got a completion, and its own process has yet to raise the event.
    bool event_due;
    /// The doorbell's sequence number at the last event. Until that changes the queue is not armed.
    std::optional<std::uint32_t> fired_sequence;
};

struct QueuePair {
    bool exists;
    bool is_datagram;
    bool unsolicited;
    ibv_qp_state state;
    std::uint32_t domain;
    std::uint32_t queue_key;
    std::uint32_t send_completions;
    std::uint32_t receive_completions;
    std::uint32_t receive_ring_size;
    std::uint32_t receive_buffers;
    std::uint32_t receives_consumed;  ///< In descriptors.

    bool can_receive() const { return exists && state >= IBV_QPS_RTR && state != IBV_QPS_ERR; }
};

struct SendRing {
    alignas(mapping_alignment) std::atomic<std::uint32_t> doorbell;
    alignas(mapping_alignment) std::uint8_t entries[max_send_depth * narrow_wqe];
};

struct ReceiveRing {
    alignas(mapping_alignment) std::atomic<std::uint32_t> doorbell;
    alignas(mapping_alignment) ReceiveDescriptor descriptors[max_receive_depth];
};

struct CompletionRing {
    alignas(mapping_alignment) std::atomic<std::uint32_t> doorbell;
    alignas(
        mapping_alignment) std::uint8_t entries[max_completion_depth * sizeof(Completion) * max_sub_queues];
};

/// A receive taken from the ring, not yet consumed.
struct PostedReceive {
    ReceiveDescriptor descriptors[max_receive_buffers];
    std::uint32_t count;
};

/// Lives in a sparse memfd, and starts as zeroes. Its lock guards the tables and completions.
class DeviceMemory {
public:
    void initialize(DeviceId own_port, const Capabilities& capabilities, int own_wake_fd);

    /// For std::unique_lock. A holder that is killed leaves nothing half done.
    void lock();
    bool try_lock();
    void unlock();

    /// Where a buffer is in the owner's address space, if the key, bounds and rights allow it.
    std::optional<Piece> translate(const Buffer& buffer, std::uint32_t domain, std::uint32_t access) const;
    std::optional<std::uint16_t> find_address_handle(std::uint32_t domain, DeviceId peer) const;

    /// Empty if nothing is posted. Descriptors that break the protocol are reported and skipped.
    std::optional<PostedReceive> peek_receive(std::uint32_t queue_pair, Report& report);

    /// Writes a completion, and consumes that many receive descriptors.
    void complete(const Completion& entry, std::uint32_t consumed, Report& report);

    /// Whether to raise the queue's event now. It is then no longer armed.
    bool take_event(std::uint32_t queue);

    std::atomic<bool> closed;
    std::atomic<bool> cut;
    int pid;
    /// The pipe on which the owner's device thread sleeps.
    int wake_fd;
    DeviceId port;
    Capabilities offered;
    /// Adapter::resets() when the device was opened. A later reset ends this memory's use for good.
    std::uint32_t resets;
    /// The table through which peers reach pinned regions. They use it under this memory's lock.
    PinTable::Handle pins;

    std::uint32_t address_handles_used;
    QueuePair queue_pairs[max_queue_pairs];
    CompletionQueue completion_queues[max_completion_queues];
    AddressHandle address_handles[max_address_handles];
    Region regions[max_regions];
    SendRing send_rings[max_queue_pairs];
    ReceiveRing receive_rings[max_queue_pairs];
    CompletionRing completion_rings[max_completion_queues];

private:
    /// A completion is recorded here before it is written to its ring. If the holder of the lock is killed,
    /// the next holder finishes it.
    struct Intent {
        std::atomic<bool> pending;
        Completion entry;
        std::uint32_t queue;
        std::uint32_t sub_queue;
        std::uint32_t position;
        std::uint32_t receives_consumed;
    };

    bool acquired(int result);
    void carry_out_intent();
    bool may_be_armed(std::uint32_t queue) const;
    std::uint16_t unread(std::uint32_t queue) const;
    CompletionDoorbell doorbell(std::uint32_t queue) const;

    pthread_mutex_t mutex_;
    Intent intent_;
};

}  // namespace efa_model
