// A send ring and its doorbell: takes descriptors, checks them, and keeps them until they complete.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "efa-model/device.hpp"
#include "efa-model/layouts.hpp"

namespace efa_model {

struct Operation {
    SendDescriptor descriptor;
    DeviceId target;
    /// When the device took it from the ring.
    Time fetched;
    /// Once it is set, only the completion remains to be written.
    std::optional<Status> outcome;
    bool backwards;
    std::uint32_t moved;
    std::uint32_t refusals;

    Opcode opcode() const { return static_cast<Opcode>(descriptor.opcode); }
    const Buffer& remote() const { return descriptor.slots[0]; }
    /// Where the inline bytes or the local buffers start.
    const Buffer* payload() const { return descriptor.slots + (opcode() == Opcode::send ? 0 : 1); }
    std::span<const Buffer> buffers() const {
        return {payload(), descriptor.is_inline ? 0u : descriptor.count};
    }
    std::uint32_t local_access() const { return opcode() == Opcode::read ? IBV_ACCESS_LOCAL_WRITE : 0; }
    std::uint64_t length() const;
};

class SendQueue {
public:
    struct Shape {
        std::uint32_t depth;
        std::uint32_t entry_size;
        std::uint32_t buffers;
        std::uint32_t inline_size;
        bool wide_ids;
    };

    SendQueue(Device& device, std::uint32_t number, const Shape& shape);

    /// `page` is where the program has the doorbell.
    void trap_doorbell(void* page);

    /// Takes what the doorbell announces. Returns whether there was any.
    bool fetch(Time now);
    /// Fetches, and returns when to look again: never, while the doorbell is guarded.
    Time watch(Time now);
    /// Checks the batch that a caught thread is about to announce. The caller then lifts the guard.
    void on_write(const DoorbellTrap::Write& write, Time now);

    // These need the lock on the device's memory.
    void complete(const Operation& operation);
    void flush();
    void reset();

    Device& device() const { return device_; }
    const QueuePair& pair() const { return device_.memory->queue_pairs[number_]; }
    Place place() const { return {device_.port.host, number_}; }
    const Shape& shape() const { return shape_; }

    /// By when each is next due.
    std::multimap<Time, Operation> in_flight;
    std::uint8_t rnr_retry = retry_for_ever;
    std::uint32_t first_sequence = 0;

    static constexpr std::uint8_t retry_for_ever = 7;

private:
    std::uint16_t announced() const;
    SendDescriptor descriptor_at(std::uint32_t position) const;
    bool is_fresh(const SendDescriptor& descriptor, std::uint32_t position) const;
    std::uint32_t batch_limit() const;
    void guard();
    void accept(const SendDescriptor& descriptor, Time now);
    std::optional<Status> inspect(Operation& operation);
    std::optional<Status> inspect_sizes(const Operation& operation);
    Status reject(Counter kind, Status status, const std::string& what);

    Device& device_;
    const std::uint32_t number_;
    const Shape shape_;
    SendRing& ring_;
    std::uint32_t consumed_ = 0;
    void* trapped_page_ = nullptr;
    bool guarded_ = false;
    Time quiet_since_;
    Counter author_ = Counter::posts_unobserved;
    Time author_checked_;
};

}  // namespace efa_model
