// Each segment has a connection beside it, from the sender to the receiver's abstract socket. It hands
// memory over, wakes the receiver, and by closing tells either end that the other is gone. The kernel
// queues a connection and its notes, so none of this waits for the receiver or needs the sender to live.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "driver/descriptor.hpp"
#include "driver/fork.hpp"

namespace braid::driver::shm {

struct Note {
    enum class Kind : std::uint64_t {
        hello,    ///< From the sender, first: its incarnation, and the segment.
        welcome,  ///< From the receiver, first: the sender's bit, and the doorbell.
        wake,     ///< From the sender: look at the ring.
        corrupt,  ///< From either: the segment holds garbage, and I have given up on it.
    };

    Kind kind = Kind::wake;
    std::uint64_t value = 0;
};

/// Never blocks. Where a call fails, errno says why.
class Socket {
public:
    Socket() = default;

    static Socket listen(std::uint64_t incarnation);
    static Socket connect(std::uint64_t incarnation);
    Socket accept() const;

    int get() const { return fd_.get(); }
    explicit operator bool() const { return static_cast<bool>(fd_); }

    /// The process at the other end, unless it is another user's. Zero if it is in an unseen namespace.
    std::optional<pid_t> own_users_peer() const;

    bool send(const Note& note, int attachment = -1) const;

    enum class Heard : std::uint8_t { nothing, note, end, no_room };
    Heard receive(Note& note) const;
    /// Leaves the note queued. So after `no_room` for another descriptor, a later try may work.
    Heard peek(Note& note, Descriptor& attachment) const;

private:
    explicit Socket(PrivateDescriptor fd) : fd_(std::move(fd)) {}

    PrivateDescriptor fd_;
};

}  // namespace braid::driver::shm
