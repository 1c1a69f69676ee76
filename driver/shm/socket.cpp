#include "driver/shm/socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <cstring>

#include "driver/locator.hpp"

namespace braid::driver::shm {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// A name that starts with a zero byte is in no file system, and goes with the socket.
class Name {
public:
    explicit Name(std::uint64_t incarnation) {
        const int written = std::snprintf(&address_.sun_path[1], sizeof address_.sun_path - 1,
                                          "braid-%u-%016" PRIx64, shm_version, incarnation);
        size_ = offsetof(sockaddr_un, sun_path) + 1 + written;
    }

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
    socklen_t size() const { return size_; }

private:
    sockaddr_un address_{.sun_family = AF_UNIX};
    socklen_t size_ = 0;
};

// A note, with or without room for one descriptor.
class Envelope {
public:
    Envelope(Note& note, bool with_attachment) : content_{&note, sizeof note} {
        if (!with_attachment) return;
        header_.msg_control = control_.data();
        header_.msg_controllen = CMSG_LEN(sizeof(int));
    }

    msghdr* header() { return &header_; }

    void attach(int fd) {
        cmsghdr* rights = CMSG_FIRSTHDR(&header_);
        rights->cmsg_len = CMSG_LEN(sizeof fd);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }

    Descriptor detach() {
        const cmsghdr* rights = CMSG_FIRSTHDR(&header_);
        if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
        int fd = -1;
        if (rights->cmsg_len == CMSG_LEN(sizeof fd)) std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
        return Descriptor(fd);
    }

private:
    iovec content_;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
    msghdr header_{.msg_iov = &content_, .msg_iovlen = 1};
};

PrivateDescriptor open_socket() {
    return PrivateDescriptor([] { return socket(AF_UNIX, SOCK_SEQPACKET | socket_flags, 0); });
}

Socket::Heard read_into(Envelope& envelope, int fd, int flags) {
    ssize_t size = recvmsg(fd, envelope.header(), flags);
    // A peer that closes with notes unread causes this once, ahead of the notes that it had sent.
    if (size < 0 && errno == ECONNRESET) size = recvmsg(fd, envelope.header(), flags);
    if (size == sizeof(Note)) return Socket::Heard::note;
    return size < 0 && errno == EAGAIN ? Socket::Heard::nothing : Socket::Heard::end;
}

}  // namespace

Socket Socket::listen(std::uint64_t incarnation) {
    const Name name(incarnation);
    PrivateDescriptor fd = open_socket();
    if (!fd || bind(fd.get(), name.get(), name.size()) != 0 || ::listen(fd.get(), INT_MAX) != 0) return {};
    return Socket(std::move(fd));
}

Socket Socket::connect(std::uint64_t incarnation) {
    const Name name(incarnation);
    PrivateDescriptor fd = open_socket();
    if (!fd || ::connect(fd.get(), name.get(), name.size()) != 0) return {};
    return Socket(std::move(fd));
}

Socket Socket::accept() const {
    return Socket(PrivateDescriptor([this] { return accept4(get(), nullptr, nullptr, socket_flags); }));
}

std::optional<pid_t> Socket::own_users_peer() const {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid()) return {};
    return peer.pid;
}

bool Socket::send(const Note& note, int attachment) const {
    Note copy = note;
    Envelope envelope(copy, attachment >= 0);
    if (attachment >= 0) envelope.attach(attachment);
    return sendmsg(get(), envelope.header(), MSG_NOSIGNAL) == sizeof note;
}

Socket::Heard Socket::receive(Note& note) const {
    Envelope envelope(note, false);
    return read_into(envelope, get(), 0);
}

Socket::Heard Socket::peek(Note& note, Descriptor& attachment) const {
    Envelope envelope(note, true);
    const Heard heard = read_into(envelope, get(), MSG_PEEK | MSG_CMSG_CLOEXEC);
    attachment = envelope.detach();
    const bool was_dropped = !attachment && (envelope.header()->msg_flags & MSG_CTRUNC) != 0;
    return heard == Heard::note && was_dropped ? Heard::no_room : heard;
}

}  // namespace braid::driver::shm
