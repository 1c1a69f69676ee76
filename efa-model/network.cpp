#include "efa-model/network.hpp"

#include <fcntl.h>
#include <signal.h>

#include <algorithm>
#include <cstring>
#include <mutex>

namespace efa_model {
namespace {

using namespace std::chrono_literals;

/// Bounds the work on one queue, so that other queues and trapped doorbells are served.
constexpr int most_steps_in_a_turn = 64;
/// Returned in place of a time when a lock was busy and nothing was done.
constexpr Time blocked = Time::min();
/// After a peer's lock has been busy this long, operations for other peers go ahead.
constexpr auto longest_blocked = 100ms;
/// Leaves the peer's lock free for long enough that its own commands get it.
constexpr auto pause_between_rdma_steps = 10us;

Clock::duration rnr_delay(std::uint32_t refusals) {
    return 50us * (1 << std::min(refusals, 8u));
}

void count_operation(const SendQueue& queue, const Operation& operation) {
    Report& report = queue.device().report;
    switch (operation.opcode()) {
    case Opcode::read: return report.count(Counter::rdma_reads);
    case Opcode::write:
        report.count(Counter::rdma_writes_with_immediate, operation.descriptor.has_immediate);
        return report.count(Counter::rdma_writes);
    case Opcode::send:
        report.count(queue.pair().is_datagram ? Counter::ud_sends : Counter::srd_sends);
        report.count(Counter::inline_sends, operation.descriptor.is_inline);
        report.count(Counter::gathered_sends, operation.buffers().size() > 1);
        report.count(Counter::send_bytes, operation.length());
    }
}

/// Sets the operation's status, and returns when its completion is due.
Time finish(SendQueue& queue, Operation& operation, Status status, Time now) {
    Device& device = queue.device();
    operation.outcome = status;
    count_operation(queue, operation);
    if (++device.packets_sent >= device.settings.faults.cut_after) device.memory->cut = true;
    if (!device.chance.happens(device.settings.faults.late)) return now;
    device.report.count(Counter::late_completions);
    return now + device.chance.delay();
}

/// Drops a UD packet. Its send still completes with success.
Time drop(SendQueue& queue, Operation& operation, Time now) {
    queue.device().report.count(Counter::ud_drops);
    return finish(queue, operation, Status::ok, now);
}

Time on_silence(SendQueue& queue, Operation& operation, Time now) {
    if (queue.pair().is_datagram) return drop(queue, operation, now);
    Device& device = queue.device();
    device.report.count(Counter::timeouts);
    const Status status =
        device.hosts_heard[operation.target.host] ? Status::unresponsive : Status::unreachable;
    return finish(queue, operation, status,
                  now + std::chrono::milliseconds(device.settings.limits.timeout_ms));
}

bool still_has_address_handle(const SendQueue& queue, const Operation& operation) {
    const AddressHandle& handle = queue.device().memory->address_handles[operation.descriptor.address_handle];
    return handle.references > 0 && handle.port == operation.target;
}

}  // namespace

Time Network::run(SendQueue& queue, Time now) {
    auto& in_flight = queue.in_flight;
    if (queue.device().is_dead()) in_flight.clear();
    for (int step = 0; step < most_steps_in_a_turn; ++step) {
        if (in_flight.empty() || in_flight.begin()->first > now) break;
        auto node = in_flight.extract(in_flight.begin());
        Operation& operation = node.mapped();
        const Time due = node.key();
        if (!operation.outcome) node.key() = transmit(queue, operation, now);
        if (operation.outcome && node.key() <= now) {
            if (const std::unique_lock lock{*queue.device().memory, std::try_to_lock}) {
                queue.complete(operation);
                continue;
            }
            node.key() = blocked;
        }
        if (node.key() != blocked) {
            in_flight.insert(std::move(node));
        } else if (now - due < longest_blocked) {
            // A blocked operation keeps its place, so that only a fault reorders.
            node.key() = due;
            in_flight.insert(in_flight.begin(), std::move(node));
            return now + lock_retry;
        } else {
            node.key() = now + longest_blocked;
            in_flight.insert(std::move(node));
        }
    }
    return in_flight.empty() ? never : in_flight.begin()->first;
}

Time Network::transmit(SendQueue& queue, Operation& operation, Time now) {
    Device& device = queue.device();
    const Faults& faults = device.settings.faults;
    if (!still_has_address_handle(queue, operation)) {
        return finish(queue, operation, Status::bad_address_handle, now);
    }
    const Adapter& target = device.fabric.adapter(operation.target);
    const Time cut_at = std::min(device.adapter.cut_at(), target.cut_at());
    if (device.memory->cut || cut_at <= operation.fetched) return on_silence(queue, operation, now);
    const bool cut_in_flight = cut_at != never;

    const auto owner =
        device.fabric.queue_pairs.find(operation.target, operation.descriptor.target_queue_pair);
    Peer* reached = owner ? reach(*owner) : nullptr;
    DeviceMemory* peer = reached ? reached->memory.get() : nullptr;
    if (!peer || peer->resets != target.resets()) {
        if (faults.dead_hosts || !target.switched_on || cut_in_flight)
            return on_silence(queue, operation, now);
        return on_answer(queue, operation, Status::bad_queue_pair, now);
    }
    if (peer->cut || peer->port != operation.target) return on_silence(queue, operation, now);

    std::unique_lock lock(*peer, std::try_to_lock);
    if (!lock) return blocked;
    const bool is_datagram = queue.pair().is_datagram;
    const bool is_new = operation.moved == 0 && operation.refusals == 0;
    if (cut_in_flight || (is_new && device.chance.happens(is_datagram ? faults.loss : faults.unresponsive))) {
        // When SRD gives up, the packet may have arrived and only the acks been lost.
        if (!is_datagram && device.chance.happens(500)) Delivery(queue, operation, *reached, dma_).run();
        device.hosts_heard.set(operation.target.host);
        return on_silence(queue, operation, now);
    }
    const auto answer = Delivery(queue, operation, *reached, dma_).run();
    lock.unlock();
    return answer ? on_answer(queue, operation, *answer, now) : Clock::now() + pause_between_rdma_steps;
}

Time Network::on_answer(SendQueue& queue, Operation& operation, Status answer, Time now) {
    Device& device = queue.device();
    if (answer == Status::ok || answer == Status::bad_local_key) {
        device.hosts_heard.set(operation.target.host);
        return finish(queue, operation, answer, now);
    }
    if (queue.pair().is_datagram) return drop(queue, operation, now);

    device.hosts_heard.set(operation.target.host);
    if (answer != Status::not_ready) {
        device.report.count(Counter::remote_errors);
    } else if (queue.rnr_retry == SendQueue::retry_for_ever || operation.refusals < queue.rnr_retry) {
        device.report.count(Counter::rnr_retries);
        return now + rnr_delay(operation.refusals++);
    } else {
        device.report.count(Counter::rnr_errors);
    }
    return finish(queue, operation, answer, now);
}

Peer* Network::reach(const Owner& owner) {
    if (const auto known = peers_.find(owner); known != peers_.end()) return &known->second;
    forget_departed();
    const File file(reopen(owner.pid, owner.fd, O_RDWR));
    if (!file && errno != ENOENT && errno != ESRCH && errno != EACCES) {
        complain("cannot reach process " + std::to_string(owner.pid) + ": " + std::strerror(errno));
    }
    if (!file || Owner::of(file).stamp != owner.stamp) return nullptr;
    auto memory = map_as<DeviceMemory>(file.fd());
    return memory ? &(peers_[owner] = Peer{std::move(memory)}) : nullptr;
}

void Network::forget_departed() {
    std::erase_if(
        peers_, [](const auto& peer) { return peer.second.memory->closed || kill(peer.first.pid, 0) != 0; });
}

}  // namespace efa_model
