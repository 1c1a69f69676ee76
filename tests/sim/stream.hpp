// Steady traffic, for tests that measure.
#pragma once

#include <deque>

#include "tests/sim/buffer.hpp"
#include "tests/sim/cluster.hpp"

namespace braid::sim {

struct StreamOptions {
    std::size_t size = 1 << 20;
    std::size_t count = SIZE_MAX;
    std::size_t depth = 4;  ///< Messages under way.
};

/// Checked messages from one node to another, starting at once. It takes over both nodes' completions,
/// and ends them if it is destroyed unfinished.
class Stream {
public:
    Stream(Cluster& cluster, std::size_t from, std::size_t to, const StreamOptions& options = {});
    ~Stream();

    bool is_done() const { return sent_ == options_.count && received_ == options_.count; }
    std::size_t received() const { return received_; }
    /// Runs the world until the stream is done, and returns how long that took.
    Duration finish(Duration limit = 10s);
    /// Runs the world for about this long, and returns the payload's rate between two arrivals, in Gb/s.
    double measure(Duration duration);

private:
    struct Slot {
        Stream* stream = nullptr;
        Buffer bytes;
        std::size_t number = 0;
    };

    static void dispatch(const Completion& completion);
    void send(Slot& slot);
    void receive(Slot& slot);

    Cluster& cluster_;
    std::size_t from_;
    std::size_t to_;
    StreamOptions options_;
    std::deque<Slot> slots_;
    std::size_t sends_posted_ = 0;
    std::size_t receives_posted_ = 0;
    std::size_t sent_ = 0;
    std::size_t received_ = 0;
};

/// Sends one message from node to node and checks it. Returns the time until it arrived.
Duration deliver_one(Cluster& cluster, std::size_t from, std::size_t to, std::size_t size = 8);

/// Delivers so many small messages between nodes 0 and 1, each way in turn. Returns the sum of their times.
Duration ping_pong(Cluster& cluster, int messages);

/// Delivers a small, a medium and a large message each way.
void converse(Cluster& cluster, std::size_t a, std::size_t b);

/// Prints a figure for docs/simulator.md.
void report(std::string_view what, const std::vector<double>& samples);

}  // namespace braid::sim
