// Endpoints that one thread drives in turns, so that what it counts does not depend on who is scheduled when.
#pragma once

#include "tests/support/allocations.hpp"
#include "tests/support/node.hpp"

namespace braid::test {

/// On the devices of the rig.
struct End {
    explicit End(Progress progress) : domain({.progress = progress}) {}
    End(Progress progress, const char* devices) : domain({.devices = devices, .progress = progress}) {}

    std::size_t poll() {
        const std::size_t count = queue.poll(completions);
        for (std::size_t i = 0; i < count; ++i) EXPECT_EQ(completions[i].status, Status::ok);
        return count;
    }

    LinkStatistics link() const { return endpoint.statistics().links[0]; }

    std::uint64_t counter(const char* name) const {
        for (const LinkStatistics& each : endpoint.statistics().links) {
            if (each.driver.contains(name)) return each.driver.at(name);
        }
        throw std::out_of_range(std::string("no link has the counter ") + name);
    }

    Domain domain;
    AddressTable table{domain};
    CompletionQueue queue{domain};
    Endpoint endpoint{table, queue};
    std::array<Completion, 4> completions{};
};

/// Moves one message to peer 0. Before each round of polls it calls `pause` with the number of that round.
inline void transfer(End& from, End& to, ConstBytes message, Bytes buffer, bool expected,
                     void (*pause)(int) = nullptr) {
    const auto post_receive = [&] { EXPECT_EQ(to.endpoint.receive(buffer, {.tag = 1}), Status::ok); };
    if (expected) post_receive();
    ASSERT_EQ(from.endpoint.send(peer(0), message, {.tag = 1}), Status::ok);
    for (std::size_t ended = 0, round = 0; ended < 2; ++round) {
        if (pause != nullptr) pause(static_cast<int>(round));
        ended += from.poll() + to.poll();
        if (round == 0 && !expected) post_receive();
    }
}

}  // namespace braid::test
