// The processes of the soak that come and go. Whoever starts them must not have opened Braid.
#pragma once

#include <sys/types.h>

#include <random>
#include <set>

#include "tests/soak/service.hpp"

namespace braid::test::soak {

/// Short-lived clients. By turns, one closes, one exits without closing, and one is killed in mid-transfer.
class Crowd {
public:
    Crowd(const Address& server, std::uint64_t seed) : server_(server), random_(seed) {}

    /// Starts one, once there is room.
    void admit();
    void await_all() { await_fewer_than(1); }

private:
    void await_fewer_than(std::size_t count);

    Address server_;
    std::mt19937_64 random_;
    std::size_t admitted_ = 0;
    std::set<pid_t> present_;
    std::set<pid_t> to_be_killed_;
};

/// A server at `killed_server`, for as long as this object lives. It ends by SIGKILL.
class KilledServer {
public:
    KilledServer();
    KilledServer(const KilledServer&) = delete;
    KilledServer& operator=(const KilledServer&) = delete;
    ~KilledServer();

private:
    pid_t pid_;
};

}  // namespace braid::test::soak
