// A transport has two abstract sockets. Its listener takes one connection for each Hello; the kernel queues
// both, so the sender need not wait, and may exit. Its datagram socket takes wake-ups and pings. No socket
// stays open to a peer.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "driver/address.hpp"
#include "driver/descriptor.hpp"
#include "driver/fork.hpp"

namespace braid::driver::shm {

/// An endpoint asks for a connection, and offers the channel on which it sends.
struct ConnectRequest {
    Address from{};
    std::uint64_t to = 0;  ///< An incarnation. Zero if there is no request.
    std::uint32_t channel = 0;
    std::uint32_t generation = 0;
};

/// The first one to each peer carries the descriptor of the sender's Segment.
struct Hello {
    std::uint64_t transport = 0;
    ConnectRequest request{};
};

/// A listener, or a connection to one. It never blocks. Where a call fails, errno says why.
class Socket {
public:
    Socket() = default;

    static Socket listen(std::uint64_t transport);
    static Socket connect(std::uint64_t transport);
    Socket accept() const;

    int get() const { return fd_.get(); }
    explicit operator bool() const { return static_cast<bool>(fd_); }

    /// The process at the other end, unless it is another user's. Zero if it is in an unseen namespace.
    std::optional<pid_t> peer_of_user(uid_t user) const;

    bool send(const Hello& hello, int attachment) const;

    enum class Found : std::uint8_t { nothing, hello, end, no_descriptor, try_later };
    /// Leaves the hello queued. So after `no_descriptor` or `try_later`, a later try may work.
    Found peek(Hello& hello, Descriptor& attachment) const;

    /// What is queued can still be read, and nothing more gets in.
    void shut_down() const;

private:
    explicit Socket(PrivateDescriptor fd) : fd_(std::move(fd)) {}

    PrivateDescriptor fd_;
};

/// The protocol of release 0.1.0 had a listener for each endpoint.
bool has_version_1_listener(std::uint64_t incarnation);

bool is_readable(int fd);

class DatagramSocket {
public:
    /// Throws Error.
    explicit DatagramSocket(std::uint64_t transport);

    int descriptor() const { return receiver_.get(); }

    /// False only if the kernel says that the transport is gone. The transport notices nothing.
    bool exists(std::uint64_t transport) const;

    enum class Sent : std::uint8_t { yes, queue_full, no_resources, nobody };
    Sent wake(std::uint64_t transport);
    Sent send(std::uint64_t incarnation, ConstBytes head, ConstBytes body);

    struct Datagram {
        std::uint64_t to = 0;  ///< An incarnation. Zero for a wake-up, and for what another user sent.
        ConstBytes bytes{};
    };
    std::optional<Datagram> receive(Bytes space) const;

private:
    Sent transmit(std::uint64_t transport, std::uint64_t to, ConstBytes head, ConstBytes body);
    bool is_send_buffer_full() const;

    PrivateDescriptor receiver_;
    PrivateDescriptor sender_;
};

}  // namespace braid::driver::shm
