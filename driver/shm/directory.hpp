// Facts about a transport that a peer can read before the two share memory, even while it is stopped.
//
// They are byte-range locks on the file of the network namespace, which all local peers can open. A
// transport locks the byte of each of its incarnations that is not open. One descriptor holds all the locks,
// and the kernel drops them with it. Any user can take such a lock, and /proc may be missing, so they are
// hints only: they make a sender wait for the peer's own answer.
#pragma once

#include <cstdint>

#include "driver/fork.hpp"

namespace braid::driver::shm {

class Directory {
public:
    explicit Directory(std::uint64_t transport);

    void set_open(std::uint64_t incarnation, bool is_open);
    // Whether this transport lacks the descriptors or memory to read hellos, and to make connections for
    // them. Peers see it as starved while either holds.
    void set_listener_starved(bool is_starved);
    void set_connections_starved(bool is_starved);

    // These are about other transports.
    bool seems_closed(std::uint64_t incarnation) const;
    bool seems_starved(std::uint64_t transport) const;

private:
    void publish_starved();
    void set_lock(std::int64_t start, std::int64_t length, bool is_locked);
    bool is_locked(std::int64_t offset) const;

    std::uint64_t transport_;
    PrivateDescriptor file_;
    bool is_listener_starved_ = false;
    bool are_connections_starved_ = false;
};

}  // namespace braid::driver::shm
