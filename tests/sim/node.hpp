// A simulated process: one domain with one endpoint, on the production datapath. The world polls it when
// a link has events or a timer is due, and at no other time, so a missing deadline shows as a hang.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <braid/braid.hpp>

#include "tests/sim/fabric.hpp"
#include "tests/sim/link.hpp"
#include "tests/sim/process.hpp"

namespace braid::sim {

struct NodeOptions {
    /// Whatever the environment says. With automatic progress, the world stands in for the keeper.
    Settings settings{.devices = "",
                      .peer_timeout = std::chrono::seconds(30),
                      .progress = Progress::automatic,
                      .job_key = "",
                      .capture = ""};
    EndpointOptions endpoint{};
    std::uint32_t mtu = driver::max_mtu;  ///< If less than the fabric's.
    std::optional<std::uint64_t> host{};  ///< Nodes of one host can use a local fabric. Unset: its own.
    Duration poll_interval = 250ns;       ///< The least time from one poll to the next.
    bool counts = true;                   ///< Whether the endpoint has counters.
    bool takes_failures_apart = false;    ///< By poll_until_failure() and take_failure(), not poll().
};

class Node final : LinkOwner {
public:
    /// The first fabric is its home.
    Node(World& world, std::vector<Fabric*> fabrics, Station station, NodeOptions options);
    ~Node();

    Station station() const { return station_; }
    const Address& address() const { return address_; }
    bool is_open() const { return open_; }

    // A call through these may leave work behind, so each has the node polled soon.
    Endpoint& endpoint();
    CompletionQueue& queue();
    Domain& domain();

    /// Calls the endpoint as the process, on its heap. Polls and close() always do.
    template <class Call>
    auto call(Call body) {
        Endpoint& target = endpoint();
        const ProcessScope scope(&process_);
        return body(target);
    }

    Heap& heap() { return process_.heap; }
    const std::vector<std::string>& log() const { return process_.log; }
    const NodeOptions& options() const { return options_; }
    AddressTable& table() { return table_; }
    Statistics statistics() const { return endpoint_->statistics(); }
    /// Counts the endpoint's sends, RMA and atomics.
    Counter& counter() { return counter_; }
    Counter& receive_counter() { return receive_counter_; }
    std::size_t open_routes() const;
    std::uint64_t polls() const { return polls_; }

    /// Polls now, and passes on what has completed.
    void collect();
    /// The process gets no CPU for this long.
    void stall(Duration duration);
    bool is_stalled() const { return world_.now() < stalled_until_; }
    /// The process has no descriptor to spare for this long, so it admits no new peer on a local fabric.
    void exhaust_descriptors(Duration duration);
    std::vector<Failure> close(Timeout linger = 2s);
    /// As by SIGKILL.
    void crash();

    /// Takes each completion. Unset, they gather in `completions`.
    std::function<void(const Completion&)> on_completion;
    std::vector<Completion> completions;

private:
    class Platform;

    void on_link_ready(bool armed) override;
    void on_link_used() override { idle_polls_ = 0; }
    void on_link_closed(Link& link) override { std::erase(links_, &link); }

    std::shared_ptr<progress::Domain> make_domain();
    void poll_soon();
    void poll_at(Time time);
    void poll();
    std::size_t take_completions(std::span<Completion> out);
    void sleep(Time deadline);

    World& world_;
    std::vector<Fabric*> fabrics_;
    Station station_;
    NodeOptions options_;
    Agenda agenda_;
    Process process_;
    std::vector<Link*> links_;

    Time next_poll_ = never;
    Time last_poll_{};
    Time stalled_until_{};
    std::uint64_t polls_ = 0;
    std::uint32_t idle_polls_ = 0;
    bool open_ = true;
    bool asleep_ = false;
    bool woken_ = false;

    std::shared_ptr<progress::Domain> state_;
    Domain domain_;
    AddressTable table_;
    CompletionQueue queue_;
    Counter counter_;
    Counter receive_counter_;
    std::optional<Endpoint> endpoint_;
    Address address_;
};

}  // namespace braid::sim
