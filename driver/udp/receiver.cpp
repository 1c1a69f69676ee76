#include "driver/udp/receiver.hpp"

#include <linux/sock_diag.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

namespace braid::driver::udp {
namespace {

/// The longest run, and a little more so that the starts of the slots fall into different cache sets.
constexpr std::size_t run_slot_size = (64 << 10) + 320;
/// The kernel's UDP_MAX_SEGMENTS.
constexpr std::size_t max_segments = 128;
/// So many runs still lie in the L2 cache when the datapath copies them on.
constexpr std::size_t depth_for_runs = 4;

struct Annotations {
    std::size_t segment_size = 0;
    bool congested = false;
};

Annotations read_annotations(msghdr& header) {
    Annotations found;
    for (cmsghdr* note = CMSG_FIRSTHDR(&header); note != nullptr; note = CMSG_NXTHDR(&header, note)) {
        int value = *CMSG_DATA(note);  // IP_TOS is one byte, the others are ints.
        if (note->cmsg_level != SOL_IP) std::memcpy(&value, CMSG_DATA(note), sizeof value);
        if (note->cmsg_level == SOL_UDP) {
            found.segment_size = value;
        } else {
            found.congested = IPTOS_ECN(value) == IPTOS_ECN_CE;
        }
    }
    return found;
}

}  // namespace

Receiver::Receiver(const SocketAddress& address, const Device& device, bool coalescing)
    : socket_(bound_socket(address)),
      mtu_(device.mtu),
      // The kernel charges up to twice a packet's size, and frees a quarter of the queue only lazily.
      capacity_(std::max(enlarge_queue(socket_, Direction::receive) / 8 * 3, mtu_)),
      buffers_(slots, coalescing ? run_slot_size : mtu_, device.numa_node) {
    if (coalescing) set_option(socket_, SOL_UDP, UDP_GRO, 1);
    if (address.is_v6()) {
        set_option(socket_, SOL_IPV6, IPV6_RECVTCLASS, 1);
    } else {
        set_option(socket_, SOL_IP, IP_RECVTOS, 1);
    }
    for (std::size_t i = 0; i < slots; ++i) {
        vectors_[i] = {buffers_.packet(i).data(), buffers_.packet(i).size()};
        messages_[i].msg_hdr = {.msg_iov = &vectors_[i],
                                .msg_iovlen = 1,
                                .msg_control = &controls_[i],
                                .msg_controllen = sizeof(Control)};
    }
    datagrams_.reserve(coalescing ? slots * max_segments : slots);
}

std::span<const Incoming> Receiver::receive() noexcept {
    const std::size_t count = read();
    if (count == 0) {
        depth_ = 1;
        return {};
    }
    datagrams_.clear();
    for (mmsghdr& message : std::span(messages_).first(count)) unpack(message);
    depth_ = messages_[count - 1].msg_len > run_slot_size / 2 ? depth_for_runs : slots;
    return datagrams_;
}

// recvmmsg looks for a second datagram before it returns the first, so a quiet socket is read by recvmsg.
// Both go round the C library's wrappers, which are cancellation points and cost two atomic operations.
std::size_t Receiver::read() noexcept {
    if (depth_ > 1) {
        return std::max(syscall(SYS_recvmmsg, socket_.get(), messages_.data(), depth_, 0, nullptr), 0L);
    }
    const long length = syscall(SYS_recvmsg, socket_.get(), &messages_[0].msg_hdr, 0);
    messages_[0].msg_len = length;
    return length < 0 ? 0 : 1;
}

void Receiver::unpack(mmsghdr& message) noexcept {
    msghdr& header = message.msg_hdr;
    const auto [segment_size, congested] = read_annotations(header);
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
        datagrams_.push_back({.bytes = rest.first(size), .congested = congested});
        marked_ += congested;
        rest = rest.subspan(size);
    } while (!rest.empty());
}

std::map<std::string, std::uint64_t> Receiver::counters() const {
    std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
    socklen_t length = sizeof memory;
    getsockopt(socket_.get(), SOL_SOCKET, SO_MEMINFO, memory.data(), &length);
    return {{"coalesced_receives", coalesced_},
            {"congestion_marks", marked_},
            {"dropped_oversized", oversized_},
            {"dropped_queue_full", memory[SK_MEMINFO_DROPS]}};
}

}  // namespace braid::driver::udp
