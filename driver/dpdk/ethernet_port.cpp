#include "driver/dpdk/ethernet_port.hpp"

#include <sys/eventfd.h>

#include <cstring>
#include <mutex>
#include <utility>

#include "driver/clock.hpp"
#include "driver/grow.hpp"
#include "driver/log.hpp"

namespace braid::driver::dpdk {
namespace {

/// The most bursts that one poll reads while it finds only frames for other links or hosts.
constexpr int max_bursts_per_poll = 8;
constexpr unsigned polls_per_clock_reading = 16;

/// Peers never send to a source port, so paths above 0 use unreserved ports of the dynamic range (RFC 6335).
std::uint16_t source_port(std::uint16_t own, std::uint8_t path) {
    const auto first = static_cast<std::uint16_t>(own * max_paths);
    return path == 0 ? own : 0xc000 | (first + path);
}

Checksum checksum_for(const NicTraits& traits, bool wanted) {
    if (!wanted) return Checksum::none;
    return traits.computes_checksums ? Checksum::offloaded : Checksum::software;
}

}  // namespace

EthernetPort::EthernetPort(std::unique_ptr<Nic> nic, const Ipv4& address, std::uint32_t mtu,
                           bool wants_checksums)
    : nic_(std::move(nic)),
      nic_traits_(nic_->traits()),
      self_{nic_traits_.mac, address},
      mtu_(mtu),
      checksum_(checksum_for(nic_traits_, wants_checksums)),
      neighbours_(*nic_, self_) {}

void EthernetPort::bind(std::uint16_t udp_port, LinkQueue& queue) {
    nic_->claim(self_.ip, udp_port);
    const bool is_bound = try_to_grow([&] {
        const std::lock_guard guard(nic_->lock);
        queues_[udp_port] = &queue;
        if (!queue.linked()) links_.push_back(queue);
        bias_lock();
    });
    if (is_bound) return;
    nic_->unclaim(udp_port);
    throw Error(Status::out_of_memory, "no memory for another UDP port");
}

void EthernetPort::unbind(std::uint16_t udp_port) noexcept {
    nic_->unclaim(udp_port);
    const std::lock_guard guard(nic_->lock);
    LinkQueue* const queue = queue_of(udp_port);
    if (queue == nullptr) return;
    queues_.erase(udp_port);

    std::size_t kept = 0;
    for (std::size_t i = 0; i < queue->queued_; ++i) {
        const LinkQueue::Queued& queued = queue->at(i);
        if (queued.datagram.port == udp_port) {
            nic_->release({&queued.frame, 1});
        } else {
            queue->at(kept++) = queued;
        }
    }
    backlog_ -= std::exchange(queue->queued_, kept) - kept;
}

void EthernetPort::detach(LinkQueue& queue) noexcept {
    const std::lock_guard guard(nic_->lock);
    std::erase_if(queues_, [&](const auto& bound) { return bound.second == &queue; });
    do {
        nic_->release(std::span(queue.frames_).first(std::exchange(queue.lent_, 0)));
        lend_queued(queue);
    } while (queue.lent_ > 0);
    queue.unlink();
    bias_lock();
}

void EthernetPort::bias_lock() noexcept {
    nic_->lock.bias_to(links_.first() == links_.last() ? links_.first() : nullptr);
}

Neighbour* EthernetPort::neighbour(const LinkQueue& of, const Ipv4& address) noexcept {
    const PortLock::Guard guard(nic_->lock, &of);
    return neighbours_.find_or_add(address);
}

void EthernetPort::release(const LinkQueue& of, Neighbour& neighbour) noexcept {
    const PortLock::Guard guard(nic_->lock, &of);
    neighbours_.release(neighbour);
}

std::size_t EthernetPort::send(const LinkQueue& from, const Destination& to,
                               std::span<const Outgoing> batch) noexcept {
    const PortLock::Guard guard(nic_->lock, &from);
    neighbours_.use(*to.next_hop, to.next_hop->known ? recent_time_ : read_coarse_clock());
    Envelope envelope{.source = self_,
                      .destination = {to.next_hop->station.mac, to.address},
                      .destination_port = to.udp_port};
    std::size_t taken = 0;
    while (taken < batch.size()) {
        const auto burst = batch.subspan(taken, std::min(max_burst, batch.size() - taken));
        const std::size_t sent = send_burst(envelope, from.source_port_, *to.next_hop, burst);
        taken += sent;
        if (sent < burst.size()) break;
    }
    return taken;
}

std::size_t EthernetPort::send_burst(Envelope& envelope, std::uint16_t udp_port, Neighbour& next_hop,
                                     std::span<const Outgoing> burst) noexcept {
    std::array<Frame, max_burst> storage;
    const std::span frames = std::span(storage).first(burst.size());
    if (!nic_->allocate(frames)) return 0;

    // No switch sends a frame back to the port that it came from.
    const bool stays_here =
        envelope.destination.ip == self_.ip && queue_of(envelope.destination_port) != nullptr;
    const Checksum checksum = stays_here ? Checksum::none : checksum_;
    for (std::size_t i = 0; i < burst.size(); ++i) {
        // QEMU's e1000e and vmxnet3 count a short frame's padding into the checksum.
        const bool is_padded = payload_offset + burst[i].head.size() + burst[i].body.size() < min_frame_size;
        envelope.checksum = is_padded && checksum == Checksum::offloaded ? Checksum::software : checksum;
        envelope.source_port = source_port(udp_port, burst[i].path);
        frames[i].size = write_datagram(frames[i].data, envelope, burst[i].head, burst[i].body);
        frames[i].offloaded = envelope.checksum == Checksum::offloaded;
    }

    std::size_t sent = frames.size();
    if (stays_here) {
        for (const Frame& frame : frames) sort(frame, nullptr);
    } else if (!next_hop.known) {
        neighbours_.hold(next_hop, frames, read_coarse_clock());
    } else {
        sent = nic_->transmit(frames);
        if (sent < frames.size()) nic_->release(frames.subspan(sent));
    }
    return sent;
}

std::span<const Incoming> EthernetPort::poll(LinkQueue& queue) noexcept {
    const PortLock::Guard guard(nic_->lock, &queue);
    if (++polls_ % polls_per_clock_reading == 0) recent_time_ = read_coarse_clock();
    if (queue.lent_ > 0) nic_->release(std::span(queue.frames_).first(std::exchange(queue.lent_, 0)));
    if (std::memcmp(&self_.mac, &nic_traits_.mac, sizeof(Mac)) != 0) {
        self_.mac = nic_traits_.mac;
        neighbours_.announce(self_.mac);
    }
    if (neighbours_.waiting()) neighbours_.tick(read_coarse_clock());
    lend_queued(queue);

    // Read the Nic even if frames were queued, or a link that keeps sending to itself would never read it.
    std::array<Frame, max_burst> frames;
    for (int burst = 0; burst < max_bursts_per_poll; ++burst) {
        const std::size_t count = nic_->receive(frames);
        for (const Frame& frame : std::span(frames).first(count)) sort(frame, &queue);
        if (count < max_burst || queue.lent_ > 0) break;
    }
    return std::span(queue.datagrams_).first(queue.lent_);
}

Duration EthernetPort::arm(LinkQueue& queue) noexcept {
    const PortLock::Guard guard(nic_->lock, &queue);
    recent_time_ = read_coarse_clock();
    eventfd_t signals = 0;
    if (!std::exchange(queue.armed_, true)) eventfd_read(queue.wakeup_, &signals);
    return neighbours_.waiting() ? Neighbours::ask_again_after : forever;
}

void EthernetPort::lend_queued(LinkQueue& queue) noexcept {
    for (; queue.queued_ > 0 && queue.lent_ < max_burst; ++queue.lent_) {
        const LinkQueue::Queued& queued = queue.at(0);
        queue.frames_[queue.lent_] = queued.frame;
        queue.datagrams_[queue.lent_] = queued.datagram;
        ++queue.first_;
        --queue.queued_;
        --backlog_;
    }
}

void EthernetPort::sort(const Frame& frame, LinkQueue* polling) noexcept {
    const Parsed parsed = parse_frame(frame.bytes(), self_.ip, frame.offloaded);
    if (const auto* datagram = std::get_if<Datagram>(&parsed)) {
        if (deliver(frame, *datagram, polling)) return;
    } else if (const auto* arp = std::get_if<Arp>(&parsed)) {
        neighbours_.hear(*arp, read_coarse_clock());
    } else if (const auto* rejection = std::get_if<Rejection>(&parsed)) {
        count(*rejection);
    }
    nic_->release({&frame, 1});
}

bool EthernetPort::deliver(const Frame& frame, const Datagram& datagram, LinkQueue* polling) noexcept {
    LinkQueue* const queue = queue_of(datagram.port);
    if (queue == nullptr || datagram.payload.size() > mtu_) {
        count(queue == nullptr ? Rejection::foreign : Rejection::malformed);
        return false;
    }
    const Incoming incoming{
        .bytes = datagram.payload, .congested = datagram.congested, .port = datagram.port};
    if (queue == polling && queue->lent_ < max_burst) {
        queue->frames_[queue->lent_] = frame;
        queue->datagrams_[queue->lent_++] = incoming;
        return true;
    }
    if (queue->queued_ == LinkQueue::capacity || backlog_ == max_backlog) {
        ++overflows_;
        return false;
    }
    queue->at(queue->queued_++) = {frame, incoming};
    ++backlog_;
    if (std::exchange(queue->armed_, false)) eventfd_write(queue->wakeup_, 1);
    return true;
}

void EthernetPort::count(Rejection rejection) noexcept {
    switch (rejection) {
    case Rejection::foreign: ++foreign_; break;
    case Rejection::malformed: ++malformed_; break;
    case Rejection::bad_checksum:
    case Rejection::unfinished_checksum: ++bad_checksums_; break;
    }
    if (rejection == Rejection::unfinished_checksum && !std::exchange(warned_of_offload_, true)) {
        logf(LogLevel::warn,
             "dpdk: dropping UDP packets whose checksums a kernel left to a virtual device; if they are a "
             "peer's, run `ethtool -K INTERFACE tx off` on its side");
    }
}

LinkQueue* EthernetPort::queue_of(std::uint16_t udp_port) const noexcept {
    const auto found = queues_.find(udp_port);
    return found == queues_.end() ? nullptr : found->second;
}

std::map<std::string, std::uint64_t> EthernetPort::counters() const {
    const std::lock_guard guard(nic_->lock);
    std::map<std::string, std::uint64_t> all = nic_->counters();
    all.insert({{"dropped_checksum", bad_checksums_},
                {"dropped_malformed", malformed_},
                {"dropped_queue_full", overflows_},
                {"dropped_unresolved", neighbours_.lost()},
                {"foreign_frames", foreign_}});
    return all;
}

}  // namespace braid::driver::dpdk
