#include "driver/udp/receiver.hpp"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

namespace braid::driver::udp {
namespace {

/// The largest GRO batch, plus padding so that the slots start in different cache sets.
constexpr std::size_t gro_slot_size = (64 << 10) + 320;
/// The kernel's UDP_MAX_SEGMENTS.
constexpr std::size_t max_segments = 128;
/// Read only this many GRO batches at a time, so that they are still in the L2 cache when they are copied.
constexpr std::size_t depth_for_gro = 4;

struct Metadata {
    std::size_t segment_size = 0;
    bool congested = false;
};

Metadata read_control_messages(msghdr& header) {
    Metadata found;
    for (cmsghdr* control = CMSG_FIRSTHDR(&header); control != nullptr;
         control = CMSG_NXTHDR(&header, control)) {
        int value = *CMSG_DATA(control);  // IP_TOS is one byte, the others are ints.
        if (control->cmsg_level != SOL_IP) std::memcpy(&value, CMSG_DATA(control), sizeof value);
        if (control->cmsg_level == SOL_UDP) {
            found.segment_size = value;
        } else {
            found.congested = IPTOS_ECN(value) == IPTOS_ECN_CE;
        }
    }
    return found;
}

}  // namespace

Receiver::Receiver(const Device& device, bool coalescing)
    : coalescing_(coalescing),
      mtu_(device.mtu),
      buffers_(slots, coalescing ? gro_slot_size : mtu_, device.numa_node) {
    for (std::size_t i = 0; i < slots; ++i) {
        vectors_[i] = {buffers_.packet(i).data(), buffers_.packet(i).size()};
        messages_[i].msg_hdr = {.msg_iov = &vectors_[i],
                                .msg_iovlen = 1,
                                .msg_control = &controls_[i],
                                .msg_controllen = sizeof(Control)};
    }
    datagrams_.reserve(coalescing ? slots * max_segments : slots);
}

std::uint16_t Receiver::add_port(Socket socket, bool is_v6) {
    // The kernel charges up to twice a packet's size, and frees a quarter of the queue only lazily.
    capacity_ = std::max(enlarge_queue(socket, Direction::receive) / 8 * 3, mtu_);
    if (coalescing_) set_option(socket, SOL_UDP, UDP_GRO, 1);
    if (is_v6) set_option(socket, SOL_IPV6, IPV6_RECVTCLASS, 1);
    if (!is_v6) set_option(socket, SOL_IP, IP_RECVTOS, 1);
    return ports_.add(std::move(socket));
}

std::span<const Incoming> Receiver::receive() noexcept {
    datagrams_.clear();
    const PortSet::Entry* only = ports_.only();
    const std::size_t count = only != nullptr ? read(*only, {messages_.data(), depth_}) : read_readable();
    if (count == 0) {
        depth_ = 1;
        return {};
    }
    if (++reads_since_arm_ >= reads_until_unwatched && watcher_.has_fired()) ports_.unwatch_only();
    depth_ = messages_[count - 1].msg_len > gro_slot_size / 2 ? depth_for_gro : slots;
    return datagrams_;
}

bool Receiver::arm() noexcept {
    reads_since_arm_ = 0;
    return ports_.watch_all();
}

const SocketWatcher* Receiver::watch() noexcept {
    if (!can_watch_ || !arm()) return nullptr;
    if (watcher_.has_fired()) watcher_.watch(descriptor());
    can_watch_ = watcher_.works();
    return can_watch_ ? &watcher_ : nullptr;
}

// Each readable port gets an equal share of the slots, so that a flooded one starves no other.
std::size_t Receiver::read_readable() noexcept {
    std::array<epoll_event, slots> events;
    const std::span readable = ports_.find_readable(events);
    std::size_t count = 0;
    for (const epoll_event& event : readable) {
        const std::size_t share = std::max<std::size_t>(depth_ / readable.size(), 1);
        count += read(PortSet::entry_of(event), std::span(messages_).subspan(count, share));
    }
    return count;
}

// recvmmsg looks for a second datagram before it returns the first, so a quiet socket is read by recvmsg.
// Both bypass the C library's wrappers, which are cancellation points and cost two atomic operations.
std::size_t Receiver::read(const PortSet::Entry& from, std::span<mmsghdr> messages) noexcept {
    const int socket = from.socket.get();
    std::size_t count = 0;
    if (messages.size() > 1) {
        count = std::max(syscall(SYS_recvmmsg, socket, messages.data(), messages.size(), 0, nullptr), 0L);
    } else if (const long length = syscall(SYS_recvmsg, socket, &messages[0].msg_hdr, 0); length >= 0) {
        messages[0].msg_len = length;
        count = 1;
    }
    for (mmsghdr& message : messages.first(count)) unpack(message, from.port);
    return count;
}

void Receiver::unpack(mmsghdr& message, std::uint16_t port) noexcept {
    msghdr& header = message.msg_hdr;
    const auto [segment_size, congested] = read_control_messages(header);
    header.msg_controllen = sizeof(Control);

    ConstBytes rest(static_cast<const std::byte*>(header.msg_iov->iov_base), message.msg_len);
    const std::size_t step = segment_size != 0 ? segment_size : rest.size();
    if (step > mtu_ || (header.msg_flags & MSG_TRUNC) != 0) {
        ++oversized_;
        return;
    }
    coalesced_ += step < rest.size();
    do {
        if (datagrams_.size() == datagrams_.capacity()) return;
        const std::size_t size = std::min(step, rest.size());
        datagrams_.push_back({.bytes = rest.first(size), .congested = congested, .port = port});
        marked_ += congested;
        rest = rest.subspan(size);
    } while (!rest.empty());
}

std::map<std::string, std::uint64_t> Receiver::counters() const {
    return {{"coalesced_receives", coalesced_},
            {"congestion_marks", marked_},
            {"dropped_oversized", oversized_},
            {"dropped_queue_full", ports_.drops()}};
}

}  // namespace braid::driver::udp
