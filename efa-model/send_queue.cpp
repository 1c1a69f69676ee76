#include "efa-model/send_queue.hpp"

#include <algorithm>
#include <cstring>

namespace efa_model {
namespace {

using namespace std::chrono_literals;
using std::to_string;

constexpr Clock::duration shortest_poll = 10us;
constexpr Clock::duration longest_poll = 1ms;
/// A released thread may write the value that the doorbell held already, which looks like no write.
constexpr Clock::duration longest_unguarded = 100ms;
/// Finding out whether libefa rang the doorbell costs more than a packet, so it is done only this often.
constexpr Clock::duration author_interval = 10ms;

bool any_set(const std::uint16_t (&words)[3]) {
    return words[0] || words[1] || words[2];
}

}  // namespace

std::uint64_t Operation::length() const {
    std::uint64_t total = descriptor.is_inline ? descriptor.count : 0;
    for (const Buffer& buffer : buffers()) total += buffer.length;
    return total;
}

SendQueue::SendQueue(Device& device, std::uint32_t number, const Shape& shape)
    : device_(device), number_(number), shape_(shape), ring_(device.memory->send_rings[number]) {}

void SendQueue::trap_doorbell(void* page) {
    if (device_.settings.trap_doorbells && device_.trap.adopt(page)) trapped_page_ = page;
    guard();
}

void SendQueue::guard() {
    if (!trapped_page_) return;
    device_.trap.set_guard(trapped_page_, true);
    guarded_ = true;
}

std::uint16_t SendQueue::announced() const {
    return ring_.doorbell.load(std::memory_order_acquire) - consumed_;
}

SendDescriptor SendQueue::descriptor_at(std::uint32_t position) const {
    SendDescriptor descriptor{};
    std::memcpy(&descriptor, ring_.entries + position % shape_.depth * shape_.entry_size, shape_.entry_size);
    return descriptor;
}

bool SendQueue::is_fresh(const SendDescriptor& descriptor, std::uint32_t position) const {
    return descriptor.is_descriptor && descriptor.phase == position / shape_.depth % 2;
}

std::uint32_t SendQueue::batch_limit() const {
    // No device takes one doorbell for its whole ring.
    const std::uint64_t most = shape_.depth - 1;
    const std::uint64_t blocks = device_.settings.limits.batch;
    return blocks == 0 ? most : std::min(most, blocks * narrow_wqe / shape_.entry_size);
}

void SendQueue::on_write(const DoorbellTrap::Write& write, Time now) {
    if (write.page != trapped_page_) return;
    if (guarded_) {
        fetch(now);
        std::uint32_t batch = 0;
        while (batch < shape_.depth && is_fresh(descriptor_at(consumed_ + batch), consumed_ + batch)) ++batch;
        if (batch > batch_limit()) {
            device_.report.breach(Counter::breach_batch, place(),
                                  to_string(batch) +
                                      " descriptors were written between doorbells; the limit is " +
                                      to_string(batch_limit()));
        }
    }
    if (now - author_checked_ >= author_interval) {
        const Counter author = device_.trap.author_in(write.thread);
        if (author != Counter::posts_unobserved) author_ = author;
        author_checked_ = now;
    }
    quiet_since_ = now;
    guarded_ = false;
}

Time SendQueue::watch(Time now) {
    if (!guarded_ && (announced() > 0 || now - quiet_since_ > longest_unguarded)) guard();
    if (fetch(now)) quiet_since_ = now;
    if (guarded_) return never;
    return now + std::clamp((now - quiet_since_) / 2, shortest_poll, longest_poll);
}

bool SendQueue::fetch(Time now) {
    const std::uint32_t count = announced();
    if (count == 0) return false;
    if (count + in_flight.size() > shape_.depth) {
        device_.report.breach(Counter::breach_send_overflow, place(),
                              to_string(count) + " sends were posted with " + to_string(in_flight.size()) +
                                  " not complete, on a queue of " + to_string(shape_.depth));
        consumed_ += count;
        return true;
    }
    for (const std::uint32_t end = consumed_ + count; consumed_ != end; ++consumed_) {
        const SendDescriptor descriptor = descriptor_at(consumed_);
        device_.report.dump("send", place(), &descriptor, shape_.entry_size);
        device_.report.count(author_);
        if (is_fresh(descriptor, consumed_)) {
            accept(descriptor, now);
        } else {
            device_.report.breach(Counter::breach_phase, place(),
                                  "the doorbell announced descriptor " + to_string(consumed_) +
                                      ", which is unwritten or has the wrong phase");
        }
    }
    return true;
}

void SendQueue::accept(const SendDescriptor& descriptor, Time now) {
    Operation operation{.descriptor = descriptor, .fetched = Clock::now()};
    operation.outcome = inspect(operation);
    if (device_.chance.happens(device_.settings.faults.reorder)) {
        device_.report.count(Counter::reordered);
        operation.backwards = true;
        now += device_.chance.delay();
    }
    in_flight.emplace(now, operation);
}

Status SendQueue::reject(Counter kind, Status status, const std::string& what) {
    device_.report.breach(kind, place(), what);
    return status;
}

std::optional<Status> SendQueue::inspect(Operation& operation) {
    const SendDescriptor& descriptor = operation.descriptor;
    if (pair().state == IBV_QPS_ERR) return Status::flushed;
    if (pair().state < IBV_QPS_RTS) {
        return reject(Counter::breach_state, Status::internal, "a send was posted before the RTS state");
    }
    if (!descriptor.first || !descriptor.last || !descriptor.wants_completion) {
        return reject(Counter::breach_descriptor, Status::internal,
                      "a send descriptor lacks its first, last or completion bit");
    }
    if (descriptor.extension || descriptor.reserved_a || descriptor.reserved_b || descriptor.reserved_c ||
        any_set(descriptor.reserved_d) || (!shape_.wide_ids && any_set(descriptor.request_high))) {
        return reject(Counter::breach_descriptor, Status::internal,
                      "a send descriptor has reserved bits set");
    }

    const Capabilities& offered = device_.settings.capabilities;
    const bool can_read = offered.read && !descriptor.is_inline && !descriptor.has_immediate;
    const bool can_write = offered.write && (!descriptor.is_inline || shape_.entry_size == wide_wqe);
    const bool can_rdma = (operation.opcode() == Opcode::read && can_read) ||
                          (operation.opcode() == Opcode::write && can_write);
    if (operation.opcode() != Opcode::send && (pair().is_datagram || !can_rdma)) {
        return reject(
            Counter::breach_operation, Status::unsupported,
            "this queue pair does not offer operation " + to_string(descriptor.opcode) + " in this form");
    }
    if (const auto status = inspect_sizes(operation)) return status;

    const DeviceMemory& memory = *device_.memory;
    const std::uint16_t number = descriptor.address_handle;
    if (number >= memory.address_handles_used || memory.address_handles[number].references == 0 ||
        memory.address_handles[number].domain != pair().domain) {
        return reject(Counter::breach_address_handle, Status::bad_address_handle,
                      "address handle " + to_string(number) + " is not in this protection domain");
    }
    operation.target = memory.address_handles[number].port;

    for (const Buffer& buffer : operation.buffers()) {
        if (memory.translate(buffer, pair().domain, operation.local_access())) continue;
        return reject(Counter::breach_local_key, Status::bad_local_key,
                      "key " + to_string(buffer.key) + " does not allow this use of a local buffer");
    }
    return std::nullopt;
}

std::optional<Status> SendQueue::inspect_sizes(const Operation& operation) {
    const SendDescriptor& descriptor = operation.descriptor;
    const auto too_many = [&](std::uint64_t count, const char* unit, std::uint64_t limit) {
        return reject(Counter::breach_length, Status::bad_length,
                      to_string(count) + " " + unit + " in one operation; the limit is " + to_string(limit));
    };
    const bool is_send = operation.opcode() == Opcode::send;
    const std::size_t most_inline = shape_.entry_size == wide_wqe ? wide_inline : narrow_inline;
    const std::size_t most_buffers = is_send ? max_send_buffers : 1;
    const std::uint64_t most_bytes = is_send ? device_.settings.limits.message : device_.settings.limits.rdma;

    if (descriptor.is_inline && descriptor.count > most_inline) {
        return too_many(descriptor.count, "inline bytes", most_inline);
    }
    if (operation.buffers().size() > most_buffers) return too_many(descriptor.count, "buffers", most_buffers);
    if (operation.length() > most_bytes) return too_many(operation.length(), "bytes", most_bytes);
    if (!is_send && operation.remote().length != operation.length()) {
        return reject(Counter::breach_length, Status::bad_length, "the local and remote RDMA lengths differ");
    }
    return std::nullopt;
}

void SendQueue::complete(const Operation& operation) {
    const SendDescriptor& descriptor = operation.descriptor;
    Completion entry{};
    entry.request = descriptor.request;
    entry.status = operation.outcome.value_or(Status::flushed);
    entry.queue_type = send_queue_type;
    entry.opcode = descriptor.opcode;
    entry.queue_pair = number_;
    entry.length = descriptor.request_high[0];
    entry.address_handle = descriptor.request_high[1];
    entry.source_queue_pair = descriptor.request_high[2];
    device_.memory->complete(entry, 0, device_.report);
}

void SendQueue::flush() {
    if (device_.is_dead()) in_flight.clear();
    for (const auto& [due, operation] : in_flight) complete(operation);
    in_flight.clear();
}

void SendQueue::reset() {
    in_flight.clear();
    consumed_ = 0;
    std::memset(ring_.entries, 0, std::size_t{shape_.depth} * shape_.entry_size);
    ring_.doorbell = 0;
}

}  // namespace efa_model
