// Engines on a simulated network, which takes its steps in an order drawn from a seed.
#pragma once

#include <random>

#include "group/engine.hpp"

namespace braid::group::test {

class Cluster;

/// One process. Its launcher rank is its index.
class Node final : public Network, public Directory {
public:
    Node(Cluster& cluster, std::size_t index);

    std::size_t index() const { return index_; }
    Address contact() const { return contact_; }
    bool is_alive() const { return is_alive_; }
    /// For a call. What follows from it happens in later steps.
    Engine& engine();

    /// The last of what it has sent may never arrive.
    void crash();
    /// All that it has sent arrives, and its callbacks run.
    void exit();

    void send(std::span<const Address> to, const Message& message) override;
    void watch(const Address& contact) override { watched_.insert(contact); }
    void watch_only(const Contacts& contacts) override;
    bool is_sending_to(const Contacts& contacts) override;
    void start_exchange(GroupId, const std::vector<std::size_t>&, Time) override {}
    void look_up(GroupId group, Ticket ticket) override;
    void end_exchange(GroupId) override {}

private:
    friend class Cluster;

    Cluster& cluster_;
    std::size_t index_;
    Address contact_;
    Engine engine_;
    Contacts watched_;
    std::map<std::size_t, std::deque<std::vector<std::byte>>> outgoing_;  ///< By receiver.
    bool is_alive_ = true;
    bool has_work_ = false;
    bool awaits_arrival_ = false;  ///< Of what it has sent.
};

class Cluster {
public:
    Cluster(std::size_t size, std::uint64_t seed);

    Node& operator[](std::size_t index) { return nodes_[index]; }
    Node& owner_of(const Address& contact) { return nodes_[indices_.at(contact)]; }
    std::size_t size() const { return nodes_.size(); }
    std::size_t below(std::size_t limit) { return random_() % limit; }
    bool one_in(std::size_t odds) { return below(odds) == 0; }

    /// Does it after that many steps, or when there is nothing else to do.
    void schedule(std::size_t steps, std::function<void()> action);
    /// Takes steps until none is left and no deadline is pending. Each step takes a millisecond.
    void run();

private:
    using Step = std::function<void()>;

    void list_steps_of(Node& node, std::vector<Step>& steps);
    bool is_open(std::size_t from, std::size_t to);
    bool take_step();

    std::mt19937_64 random_;
    std::deque<Node> nodes_;
    std::map<Address, std::size_t, ByBytes> indices_;  ///< By full and by bare contact.
    std::multimap<std::size_t, Step> scheduled_;
    std::size_t steps_ = 0;
    std::uint64_t slow_links_;
    bool is_holding_back_ = true;
    Time now_{};

    friend class Node;
};

}  // namespace braid::group::test
