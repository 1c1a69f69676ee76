// One endpoint of a simulated process, with its own address table, queue and counters.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tests/sim/process.hpp"

namespace braid::sim {

class Node {
public:
    /// In a new process.
    Node(World& world, std::vector<Fabric*> fabrics, Station station, const NodeOptions& options);
    /// In the process of another node, whose settings, MTU, host and poll interval it shares.
    Node(Node& sibling, const NodeOptions& options);
    ~Node() { crash(); }

    Station station() const { return process_->station(); }
    const Address& address() const { return address_; }
    bool is_open() const { return open_; }
    const Process& process() const { return *process_; }

    // A call through these may leave work behind, so each has the process polled soon.
    Endpoint& endpoint();
    CompletionQueue& queue();
    Domain& domain();

    /// Calls the endpoint as the process: on its heap, and with its log. Polls and close() always do.
    template <class Call>
    auto call(Call body) {
        Endpoint& target = endpoint();
        const ProcessScope scope(&process_->state());
        return body(target);
    }

    const NodeOptions& options() const { return options_; }
    AddressTable& table() { return table_; }
    Statistics statistics() const { return endpoint_->statistics(); }
    /// Counts the endpoint's sends, RMA and atomics.
    Counter& counter() { return counter_; }
    Counter& receive_counter() { return receive_counter_; }

    /// Polls now, and passes on what has completed.
    void collect();
    /// Closes the endpoint. If it was the last one, the process exits.
    std::vector<Failure> close(Timeout linger = 2s);

    // These are about the whole process.
    Heap& heap() { return process_->state().heap; }
    const std::vector<std::string>& log() const { return process_->state().log; }
    std::size_t open_routes() const { return process_->open_routes(); }
    std::uint64_t polls() const { return process_->polls(); }
    /// It gets no CPU for this long.
    void stall(Duration duration) { process_->stall(duration); }
    bool is_stalled() const { return process_->is_stalled(); }
    /// It has no descriptor to spare for this long, so it admits no new peer on a local fabric.
    void exhaust_descriptors(Duration duration) { process_->exhaust_descriptors(duration); }
    /// As by SIGKILL.
    void crash();

    /// Takes each completion. Unset, they gather in `completions`.
    std::function<void(const Completion&)> on_completion;
    std::vector<Completion> completions;
    /// If false, polls leave the completions in the queue.
    bool reads_queue = true;

private:
    Node(std::shared_ptr<Process> process, NodeOptions options);

    std::size_t take_completions(std::span<Completion> out);

    std::shared_ptr<Process> process_;
    NodeOptions options_;
    bool open_ = true;

    AddressTable table_;
    CompletionQueue queue_;
    Counter counter_;
    Counter receive_counter_;
    std::optional<Endpoint> endpoint_;
    Address address_;
};

}  // namespace braid::sim
