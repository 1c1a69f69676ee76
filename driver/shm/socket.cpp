#include "driver/shm/socket.hpp"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <cstring>

#include "driver/shm/errors.hpp"
#include "driver/transport.hpp"

namespace braid::driver::shm {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// A name that starts with a zero byte is in no file system, and goes with the socket.
class Name {
public:
    Name(unsigned version, std::uint64_t id, const char* suffix = "") {
        const int written = std::snprintf(&address_.sun_path[1], sizeof address_.sun_path - 1,
                                          "braid-%u-%016" PRIx64 "%s", version, id, suffix);
        size_ = offsetof(sockaddr_un, sun_path) + 1 + written;
    }

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
    socklen_t size() const { return size_; }

private:
    sockaddr_un address_{.sun_family = AF_UNIX};
    socklen_t size_ = 0;
};

Name datagram_name(std::uint64_t transport) {
    return {shm_version, transport, "-wake"};
}

// A message header with room for exactly one value of ancillary data.
template <class Value, int type>
class Message {
public:
    explicit Message(std::span<iovec> parts)
        : header_{.msg_iov = parts.data(),
                  .msg_iovlen = parts.size(),
                  .msg_control = control_.data(),
                  .msg_controllen = CMSG_LEN(sizeof(Value))} {}

    msghdr* header() { return &header_; }

    void set(const Value& value) {
        const cmsghdr control{
            .cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = SOL_SOCKET, .cmsg_type = type};
        std::memcpy(control_.data(), &control, sizeof control);
        std::memcpy(&control_[CMSG_LEN(0)], &value, sizeof value);
    }

    std::optional<Value> get() {
        const cmsghdr* control = CMSG_FIRSTHDR(&header_);
        Value value{};
        if (control == nullptr || control->cmsg_type != type) return std::nullopt;
        if (control->cmsg_len != CMSG_LEN(sizeof value)) return std::nullopt;
        std::memcpy(&value, CMSG_DATA(control), sizeof value);
        return value;
    }

private:
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Value))> control_{};
    msghdr header_;
};

PrivateDescriptor open_socket(int type) {
    return PrivateDescriptor([type] { return socket(AF_UNIX, type | socket_flags, 0); });
}

iovec part(ConstBytes bytes) {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

}  // namespace

Socket Socket::listen(std::uint64_t transport) {
    const Name name(shm_version, transport);
    PrivateDescriptor fd = open_socket(SOCK_SEQPACKET);
    if (!fd || bind(fd.get(), name.get(), name.size()) != 0 || ::listen(fd.get(), INT_MAX) != 0) return {};
    return Socket(std::move(fd));
}

Socket Socket::connect(std::uint64_t transport) {
    const Name name(shm_version, transport);
    PrivateDescriptor fd = open_socket(SOCK_SEQPACKET);
    if (!fd || ::connect(fd.get(), name.get(), name.size()) != 0) return {};
    return Socket(std::move(fd));
}

Socket Socket::accept() const {
    return Socket(PrivateDescriptor([this] { return accept4(get(), nullptr, nullptr, socket_flags); }));
}

std::optional<pid_t> Socket::peer_of_user(uid_t user) const {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != user) return {};
    return peer.pid;
}

bool Socket::send(const Hello& hello, int attachment) const {
    iovec content = part(std::as_bytes(std::span(&hello, 1)));
    Message<int, SCM_RIGHTS> message({&content, 1});
    message.set(attachment);
    if (attachment < 0) message.header()->msg_controllen = 0;
    return sendmsg(get(), message.header(), MSG_NOSIGNAL) == sizeof hello;
}

Socket::Found Socket::peek(Hello& hello, Descriptor& attachment) const {
    iovec content{&hello, sizeof hello};
    Message<int, SCM_RIGHTS> message({&content, 1});
    const msghdr fresh_header = *message.header();
    ssize_t size = recvmsg(get(), message.header(), MSG_PEEK | MSG_CMSG_CLOEXEC);
    if (size == 0) {
        // The kernel looks at the queue and then for a shutdown. The sender may send and close in between.
        *message.header() = fresh_header;
        size = recvmsg(get(), message.header(), MSG_PEEK | MSG_CMSG_CLOEXEC);
    }
    if (size < 0) {
        if (errno == EAGAIN) return Found::nothing;
        return errno == ECONNRESET ? Found::end : Found::try_later;
    }
    attachment = Descriptor(message.get().value_or(-1));
    if (size != sizeof hello) return Found::end;
    const bool was_dropped = !attachment && (message.header()->msg_flags & MSG_CTRUNC) != 0;
    return was_dropped ? Found::no_descriptor : Found::hello;
}

void Socket::shut_down() const {
    shutdown(get(), SHUT_RD);
}

bool has_version_1_listener(std::uint64_t incarnation) {
    const Name name(1, incarnation);
    const PrivateDescriptor fd = open_socket(SOCK_SEQPACKET);
    return fd && (connect(fd.get(), name.get(), name.size()) == 0 || errno == EAGAIN);
}

bool is_readable(int fd) {
    pollfd entry{.fd = fd, .events = POLLIN};
    return poll(&entry, 1, 0) == 1;
}

DatagramSocket::DatagramSocket(std::uint64_t transport)
    : receiver_(open_socket(SOCK_DGRAM)), sender_(open_socket(SOCK_DGRAM)) {
    const Name name = datagram_name(transport);
    const int on = 1;
    if (!receiver_ || !sender_ || bind(receiver_.get(), name.get(), name.size()) != 0 ||
        setsockopt(receiver_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0) {
        throw_system_error("make a socket for wake-ups");
    }
}

bool DatagramSocket::exists(std::uint64_t transport) const {
    const Name name = datagram_name(transport);
    return connect(sender_.get(), name.get(), name.size()) == 0 || errno != ECONNREFUSED;
}

DatagramSocket::Sent DatagramSocket::wake(std::uint64_t transport) {
    return transmit(transport, 0, {}, {});
}

DatagramSocket::Sent DatagramSocket::send(std::uint64_t incarnation, ConstBytes head, ConstBytes body) {
    return transmit(incarnation & local_transport_mask, incarnation, head, body);
}

DatagramSocket::Sent DatagramSocket::transmit(std::uint64_t transport, std::uint64_t to, ConstBytes head,
                                              ConstBytes body) {
    const Name name = datagram_name(transport);
    std::array parts{iovec{&to, sizeof to}, part(head), part(body)};
    const msghdr header{.msg_name = const_cast<sockaddr*>(name.get()),
                        .msg_namelen = name.size(),
                        .msg_iov = parts.data(),
                        .msg_iovlen = parts.size()};
    if (sendmsg(sender_.get(), &header, MSG_NOSIGNAL) >= 0) return Sent::yes;

    // Datagrams that stopped peers have not read count against the socket that sent them, so replace it.
    if (errno == EAGAIN) {
        if (!is_send_buffer_full()) return Sent::queue_full;
        PrivateDescriptor fresh = open_socket(SOCK_DGRAM);
        if (!fresh) return Sent::no_resources;
        sender_ = std::move(fresh);
        if (sendmsg(sender_.get(), &header, MSG_NOSIGNAL) >= 0) return Sent::yes;
    }
    if (errno == ECONNREFUSED) return Sent::nobody;
    return errno == EAGAIN ? Sent::queue_full : Sent::no_resources;
}

bool DatagramSocket::is_send_buffer_full() const {
    int used = 0;
    int capacity = 0;
    socklen_t size = sizeof capacity;
    ioctl(sender_.get(), SIOCOUTQ, &used);
    getsockopt(sender_.get(), SOL_SOCKET, SO_SNDBUF, &capacity, &size);
    return used >= capacity / 2;
}

std::optional<DatagramSocket::Datagram> DatagramSocket::receive(Bytes space) const {
    std::uint64_t to = 0;
    std::array parts{iovec{&to, sizeof to}, part(space)};
    Message<ucred, SCM_CREDENTIALS> message(parts);
    const ssize_t size = recvmsg(receiver_.get(), message.header(), 0);
    if (size < 0) return std::nullopt;
    const bool is_whole = size >= ssize_t{sizeof to} && (message.header()->msg_flags & MSG_TRUNC) == 0;
    const std::optional<ucred> sender = message.get();
    if (!is_whole || to == 0 || !sender || sender->uid != geteuid()) return Datagram{};
    return Datagram{to, space.first(size - sizeof to)};
}

}  // namespace braid::driver::shm
