#include "efa-model/memory.hpp"

#include <unistd.h>

#include <cstring>

namespace efa_model {

void DeviceMemory::initialize(DeviceId own_port, const Capabilities& capabilities, int own_wake_fd) {
    pid = getpid();
    wake_fd = own_wake_fd;
    port = own_port;
    offered = capabilities;

    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex_, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

void DeviceMemory::lock() {
    acquired(pthread_mutex_lock(&mutex_));
}

bool DeviceMemory::try_lock() {
    return acquired(pthread_mutex_trylock(&mutex_));
}

void DeviceMemory::unlock() {
    pthread_mutex_unlock(&mutex_);
}

bool DeviceMemory::acquired(int result) {
    if (result != EOWNERDEAD) return result == 0;
    pthread_mutex_consistent(&mutex_);
    if (intent_.pending) carry_out_intent();
    return true;
}

std::optional<Piece> DeviceMemory::translate(const Buffer& buffer, std::uint32_t domain,
                                             std::uint32_t access) const {
    // The NIC touches no memory for an empty buffer, so it looks up no key.
    if (buffer.length == 0) return Piece{};
    const std::uint32_t slot = buffer.key % max_regions;
    const Region& region = regions[slot];
    const bool is_remote = access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    if (region.key == 0 || buffer.key != (is_remote ? region.remote_key() : region.key)) return std::nullopt;
    if (region.domain != domain || (region.access & access) != access) return std::nullopt;
    const std::uint64_t offset = buffer.address - region.device_address;
    if (offset > region.length || buffer.length > region.length - offset) return std::nullopt;
    return Piece{.pid = pid,
                 .address = region.address + offset,
                 .length = buffer.length,
                 .slot = slot,
                 .dmabuf = region.dmabuf};
}

std::optional<std::uint16_t> DeviceMemory::find_address_handle(std::uint32_t domain, DeviceId peer) const {
    for (std::uint32_t number = 0; number < address_handles_used; ++number) {
        const AddressHandle& handle = address_handles[number];
        if (handle.references > 0 && handle.domain == domain && handle.port == peer) return number;
    }
    return std::nullopt;
}

std::optional<PostedReceive> DeviceMemory::peek_receive(std::uint32_t queue_pair, Report& report) {
    QueuePair& pair = queue_pairs[queue_pair];
    const ReceiveRing& ring = receive_rings[queue_pair];
    const Place place{port.host, queue_pair};

    std::uint16_t posted = ring.doorbell.load(std::memory_order_acquire) - pair.receives_consumed;
    if (posted > pair.receive_ring_size) {
        report.breach(Counter::breach_receive_overflow, place,
                      "the receive doorbell is " + std::to_string(posted) + " ahead, in a ring of " +
                          std::to_string(pair.receive_ring_size));
        pair.receives_consumed += posted;
        return std::nullopt;
    }

    PostedReceive receive{};
    for (; posted > 0; --posted) {
        const std::uint32_t position = pair.receives_consumed + receive.count;
        const ReceiveDescriptor descriptor = ring.descriptors[position % pair.receive_ring_size];
        const bool is_first = receive.count == 0;
        receive.descriptors[receive.count++] = descriptor;
        const bool must_be_last = receive.count == pair.receive_buffers || posted == 1;
        if (descriptor.first != is_first || descriptor.reserved || (must_be_last && !descriptor.last)) {
            report.breach(Counter::breach_descriptor, place,
                          "a receive descriptor's first, last or reserved bits are wrong");
            pair.receives_consumed += receive.count;
            receive.count = 0;
        } else if (descriptor.last) {
            return receive;
        }
    }
    return std::nullopt;
}

void DeviceMemory::complete(const Completion& entry, std::uint32_t consumed, Report& report) {
    const QueuePair& pair = queue_pairs[entry.queue_pair];
    const bool is_receive = entry.queue_type == receive_queue_type;
    const std::uint32_t index = is_receive ? pair.receive_completions : pair.send_completions;
    CompletionQueue& queue = completion_queues[index];

    // The doorbell lags what the program has read, so it is asked only where an overrun is possible.
    if (queue.has_doorbell && queue.demand > queue.depth && !offered.sub_cqs &&
        unread(index) >= queue.depth) {
        report.breach(Counter::breach_completion_overrun, {port.host, entry.queue_pair},
                      "a completion overwrote an unread one in a queue of " + std::to_string(queue.depth));
    }

    intent_.entry = entry;
    intent_.queue = index;
    intent_.sub_queue = offered.sub_cqs && is_receive ? 1 : 0;
    intent_.position = queue.produced[intent_.sub_queue];
    intent_.receives_consumed = pair.receives_consumed + consumed;
    intent_.pending = true;
    carry_out_intent();

    if (!queue.has_channel || queue.event_due || !may_be_armed(index)) return;
    queue.event_due = true;
    // If this fails, the owner finds the event at its next tick.
    wake_through(pid, wake_fd);
}

void DeviceMemory::carry_out_intent() {
    CompletionQueue& queue = completion_queues[intent_.queue];
    const std::size_t slot = intent_.sub_queue * queue.depth + intent_.position % queue.depth;
    std::uint8_t* target = completion_rings[intent_.queue].entries + slot * queue.entry_size;

    Completion entry = intent_.entry;
    entry.phase = intent_.position / queue.depth % 2 == 0;
    // The word with the phase bit goes last.
    std::uint32_t head = 0;
    std::memcpy(&head, &entry, sizeof head);
    std::memcpy(target + sizeof head, &entry.queue_pair, queue.entry_size - sizeof head);
    std::atomic_ref(*reinterpret_cast<std::uint32_t*>(target)).store(head);

    queue.produced[intent_.sub_queue] = intent_.position + 1;
    queue_pairs[entry.queue_pair].receives_consumed = intent_.receives_consumed;
    intent_.pending = false;
}

CompletionDoorbell DeviceMemory::doorbell(std::uint32_t queue) const {
    return std::bit_cast<CompletionDoorbell>(completion_rings[queue].doorbell.load());
}

std::uint16_t DeviceMemory::unread(std::uint32_t queue) const {
    const auto& produced = completion_queues[queue].produced;
    return produced[0] + produced[1] - doorbell(queue).consumed;
}

// Polling writes the doorbell too, without the arm bit, and does not disarm a real queue. Memory keeps only
// the last write, so any write with a new sequence number may have hidden one that armed.
bool DeviceMemory::may_be_armed(std::uint32_t queue) const {
    const CompletionDoorbell written = doorbell(queue);
    const auto& fired = completion_queues[queue].fired_sequence;
    if (fired) return written.sequence != *fired;
    return written.arm || written.consumed != 0;
}

bool DeviceMemory::take_event(std::uint32_t index) {
    CompletionQueue& queue = completion_queues[index];
    const CompletionDoorbell written = doorbell(index);
    const bool armed_behind = written.arm && may_be_armed(index) && unread(index) > 0;
    if (!queue.event_due && !armed_behind) return false;
    queue.event_due = false;
    queue.fired_sequence = written.sequence;
    return true;
}

}  // namespace efa_model
