// A simulated process: one domain of the production datapath. The world polls it when a link has events or
// a timer is due, and at no other time, so a missing deadline shows as a hang.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <braid/braid.hpp>

#include "tests/sim/attachment.hpp"
#include "tests/sim/process_state.hpp"
#include "tests/sim/settings.hpp"

namespace braid::sim {

class Node;

struct NodeOptions {
    NodeSettings settings{};
    EndpointOptions endpoint{};
    std::uint32_t mtu = driver::max_mtu;  ///< If less than the fabric's.
    std::optional<std::uint64_t> host{};  ///< Nodes of one host can use a local fabric. Unset: its own.
    Duration poll_interval = 250ns;       ///< The least time from one poll to the next.
    bool counts = true;                   ///< Whether the endpoint has counters.
    bool takes_failures_apart = false;    ///< By poll_until_failure() and take_failure(), not poll().
};

class Process final : AttachmentOwner {
public:
    /// The first fabric is the home of its endpoints. The options are those of its first node.
    Process(World& world, std::vector<Fabric*> fabrics, Station station, NodeOptions options);

    Station station() const { return station_; }
    Domain& domain() { return domain_; }
    ProcessState& state() { return state_; }
    std::size_t open_routes() const;
    std::uint64_t polls() const { return polls_; }

    /// Its open nodes. A poll collects the completions of each.
    const std::vector<Node*>& nodes() const { return nodes_; }
    void add(Node& node) { nodes_.push_back(&node); }
    /// The process exits with its last node.
    void remove(Node& node);
    /// From now on nothing goes in or out.
    void unplug();

    /// When the domain asks to be polled, by the program or else by the progress thread.
    Time deadline() const;
    void poll_soon();
    void stall(Duration duration);
    bool is_stalled() const { return world_.now() < stalled_until_; }
    void exhaust_descriptors(Duration duration) { descriptors_exhausted_until_ = world_.now() + duration; }

private:
    class Platform;

    void on_ready(bool armed) override;
    void on_used() override { idle_polls_ = 0; }
    void on_destroyed(Attachment& attachment) override { std::erase(attachments_, &attachment); }
    Time descriptors_exhausted_until() const override { return descriptors_exhausted_until_; }

    std::shared_ptr<progress::Domain> make_domain();
    void poll_at(Time time);
    void poll();
    void sleep(Time deadline);

    World& world_;
    std::vector<Fabric*> fabrics_;
    Station station_;
    NodeOptions options_;
    Agenda agenda_;
    ProcessState state_;
    std::vector<Attachment*> attachments_;
    std::vector<Node*> nodes_;

    Time next_poll_ = never;
    Time last_poll_{};
    Time stalled_until_{};
    Time descriptors_exhausted_until_{};
    std::uint64_t polls_ = 0;
    std::uint32_t idle_polls_ = 0;
    bool asleep_ = false;
    bool woken_ = false;

    std::shared_ptr<progress::Domain> domain_state_;
    Domain domain_;
};

}  // namespace braid::sim
