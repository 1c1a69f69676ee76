// What the hosts of one test share with each other and with the process that watches them.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <span>
#include <vector>

#include "driver/descriptor.hpp"

namespace braid::test {

struct HostState {
    std::atomic<pid_t> pid{0};
    std::atomic<const char*> file{"its start"};  ///< A literal, so valid in every forked process.
    std::atomic<unsigned> line{0};
    std::atomic<bool> expects_kill{false};  ///< Its death by SIGKILL is part of the test.
    std::atomic<bool> stopped{false};
    std::atomic<bool> ended{false};
};

/// Stream sockets from every host to every host.
struct Mesh {
    explicit Mesh(int hosts);

    /// Closes the ends of other hosts, so that a host's end shows as the end of its streams.
    void keep_only(int host);

    std::vector<std::vector<Descriptor>> writers;  ///< By sender, then receiver.
    std::vector<std::vector<Descriptor>> readers;  ///< By receiver, then sender.
};

struct Stage {
    std::span<HostState> hosts;  ///< In shared memory.
    Mesh records;
    Mesh barriers;
};

}  // namespace braid::test
