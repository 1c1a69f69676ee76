// System calls bypass the C library's wrappers, which are cancellation points.

#include "driver/udp/sender.hpp"

#include <netinet/udp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "driver/copy.hpp"
#include "driver/log.hpp"

namespace braid::driver::udp {
namespace {

/// The most datagrams in a GSO batch that every kernel with UDP_SEGMENT accepts.
constexpr std::size_t max_gso_segments = 64;
/// Joining a lone datagram up to this size is cheaper than having the kernel fetch a header and two vectors.
constexpr std::size_t max_joined_datagram = 512;
/// A socket is connected after this many sends in a row to one peer, which is about where it pays off.
constexpr std::uint32_t streak_to_connect = 16;

std::size_t size_of(const Outgoing& datagram) {
    return datagram.head.size() + datagram.body.size();
}

iovec vector_of(ConstBytes bytes) {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

void ask_for_segments(msghdr& header, Bytes control, std::uint16_t size) {
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    const cmsghdr option{.cmsg_len = CMSG_LEN(sizeof size), .cmsg_level = SOL_UDP, .cmsg_type = UDP_SEGMENT};
    std::memcpy(control.data(), &option, sizeof option);
    std::memcpy(control.data() + CMSG_LEN(0), &size, sizeof size);
}

}  // namespace

Sender::Sender(std::vector<Socket> sockets, const PortSet& receiving, bool segmentation)
    : paths_(std::max<std::size_t>(sockets.size(), 1)), receiving_(receiving), segmentation_(segmentation) {
    for (std::size_t i = 0; i < sockets.size(); ++i) paths_[i].socket = std::move(sockets[i]);
}

/// How many datagrams form one GSO batch: those of the first one's size, and at most one shorter.
std::size_t Sender::gso_batch_length(Batch batch) {
    const std::size_t size = size_of(batch[0]);
    std::size_t count = 1;
    while (count < std::min(batch.size(), max_gso_segments)) {
        const std::size_t next = size_of(batch[count]);
        if (next == 0 || next > size || count * size + next > max_gso_bytes) break;
        ++count;
        if (next < size) break;
    }
    return count;
}

std::uint32_t Sender::largest_gso_batch(std::uint32_t size) {
    return std::min(max_gso_bytes / size, max_gso_segments) * size;
}

Status Sender::add_route(const SocketAddress& destination, Route& route) noexcept {
    return routes_.add(destination, route);
}

void Sender::remove_route(Route route) noexcept {
    for (Path& path : paths_) {
        if (path.connected == route) path.connected = no_route;
    }
    routes_.remove(route);
}

std::size_t Sender::send(Route route, Batch batch) noexcept {
    std::size_t taken = 0;
    while (taken < batch.size()) {
        const Batch rest = batch.subspan(taken);
        std::size_t count = 1;
        while (count < std::min(rest.size(), max_datagrams) && rest[count].path == rest[0].path) ++count;

        const Target target = target_for(paths_[rest[0].path], route);
        const Batch on_path = rest.first(count);
        const std::size_t sent = count == 1 ? send_singly(target, on_path) : send_together(target, on_path);
        if (sent == 0) {
            ++refusals_;
            break;
        }
        taken += sent;
    }
    return taken;
}

// A connected socket skips the kernel's route lookup, and can still send elsewhere. So each path's
// socket is connected to the peer that it has lately sent to.
Sender::Target Sender::target_for(Path& path, Route route) noexcept {
    path.streak = path.latest == route ? path.streak + 1 : 0;
    path.latest = route;
    const int socket = path.socket.get();
    if (path.connected == route) return {socket, nullptr, 0};

    const SocketAddress& destination = routes_[route];
    // A receiving socket is never connected, or it would hear no other peer.
    if (!path.socket) return {receiving_.any_socket(), destination.get(), destination.size()};
    if (path.streak >= streak_to_connect) {
        const bool connected = syscall(SYS_connect, socket, destination.get(), destination.size()) == 0;
        path.connected = connected ? route : no_route;
        path.streak = 0;
    }
    return {socket, destination.get(), destination.size()};
}

std::size_t Sender::send_together(const Target& target, Batch batch) noexcept {
    const std::size_t count = prepare(target, batch);
    const long sent = count == 1
                          ? (syscall(SYS_sendmsg, target.socket, &messages_[0].msg_hdr, 0) < 0 ? -1 : 1)
                          : syscall(SYS_sendmmsg, target.socket, messages_.data(), count, 0);
    if (sent < 0) {
        if (errno == EAGAIN) return 0;
        if (errno == EIO && gso_batches_[0].count > 1) {
            logf(LogLevel::info, "udp: this route cannot offload segmentation; sending single datagrams");
            segmentation_ = false;
        }
        return send_singly(target, batch.first(gso_batches_[0].count));
    }
    std::size_t taken = 0;
    for (const GsoBatch& gso : std::span(gso_batches_).first(sent)) {
        taken += gso.count;
        segmented_ += gso.count > 1;
    }
    return taken;
}

std::size_t Sender::prepare(const Target& target, Batch batch) noexcept {
    iovec* next_vector = vectors_.data();
    std::size_t count = 0;
    for (; count < max_messages && !batch.empty(); ++count) {
        GsoBatch& gso = gso_batches_[count];
        gso.count = segmentation_ ? gso_batch_length(batch) : 1;
        msghdr& header = messages_[count].msg_hdr;
        header = {.msg_name = const_cast<sockaddr*>(target.address),
                  .msg_namelen = target.address_size,
                  .msg_iov = next_vector};
        if (count == 0 && gso.count > 1) {  // There is one buffer to join in.
            *next_vector++ = join(batch.first(gso.count));
        } else {
            for (const Outgoing& datagram : batch.first(gso.count)) {
                if (!datagram.head.empty()) *next_vector++ = vector_of(datagram.head);
                if (!datagram.body.empty()) *next_vector++ = vector_of(datagram.body);
            }
        }
        header.msg_iovlen = next_vector - header.msg_iov;
        if (gso.count > 1) ask_for_segments(header, gso.control, size_of(batch[0]));
        batch = batch.subspan(gso.count);
    }
    return count;
}

// Copying the pieces here first is faster than having the kernel gather them from uncached memory.
iovec Sender::join(Batch batch) noexcept {
    std::byte* end = joined_.data();
    for (const Outgoing& datagram : batch) end = copy_bytes(end, datagram.head, datagram.body);
    return vector_of({joined_.data(), end});
}

std::size_t Sender::send_singly(const Target& target, Batch batch) noexcept {
    for (std::size_t i = 0; i < batch.size(); ++i) {
        if (transmit(target, batch[i])) continue;
        if (errno == EAGAIN) return i;
        // A connected socket fails one send with the ICMP error that an earlier one caused, perhaps to
        // another peer. So try once more.
        if (transmit(target, batch[i])) continue;
        ++errors_;
        if (std::exchange(logged_error_, errno) != errno) {
            logf(LogLevel::info, "udp: a datagram counts as lost: {}", strerror(errno));
        }
    }
    return batch.size();
}

bool Sender::transmit(const Target& target, const Outgoing& datagram) noexcept {
    ConstBytes whole = datagram.head;
    if (!datagram.body.empty() && size_of(datagram) <= max_joined_datagram) {
        copy_bytes(joined_.data(), datagram.head, datagram.body);
        whole = std::span(joined_).first(size_of(datagram));
    }
    if (whole.size() == size_of(datagram)) {
        return syscall(SYS_sendto, target.socket, whole.data(), whole.size(), 0, target.address,
                       target.address_size) >= 0;
    }
    prepare(target, {&datagram, 1});
    return syscall(SYS_sendmsg, target.socket, &messages_[0].msg_hdr, 0) >= 0;
}

std::map<std::string, std::uint64_t> Sender::counters() const {
    return {{"segmented_sends", segmented_}, {"send_errors", errors_}, {"send_queue_full", refusals_}};
}

}  // namespace braid::driver::udp
