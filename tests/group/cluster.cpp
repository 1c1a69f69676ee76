#include "tests/group/cluster.hpp"

#include <utility>

namespace braid::group::test {
namespace {

Address contact_of(std::size_t index) {
    return Address::parse("127.0.0.1:" + std::to_string(1000 + index) + "/1/0");
}

}  // namespace

Node::Node(Cluster& cluster, std::size_t index)
    : cluster_(cluster),
      index_(index),
      contact_(contact_of(index)),
      engine_({contact_, contact_}, *this, *this) {}

Engine& Node::engine() {
    has_work_ = true;
    engine_.set_time(cluster_.now_);
    return engine_;
}

void Node::crash() {
    if (!std::exchange(is_alive_, false)) return;
    for (auto& [to, messages] : outgoing_) messages.resize(cluster_.below(messages.size() + 1));
}

void Node::exit() {
    if (!std::exchange(is_alive_, false)) return;
    engine_.close();
    while (engine_.run()) continue;
}

void Node::send(std::span<const Address> to, const Message& message) {
    const std::vector<std::byte> bytes = encode(message);
    for (const Address& contact : to) {
        watch(contact);
        outgoing_[cluster_.owner_of(contact).index()].push_back(bytes);
    }
}

void Node::watch_only(const Contacts& contacts) {
    std::erase_if(watched_, [&](const Address& contact) { return !contacts.contains(contact); });
}

bool Node::is_sending_to(const Contacts& contacts) {
    const bool is_sending = std::ranges::any_of(contacts, [&](const Address& contact) {
        return !outgoing_[cluster_.owner_of(contact).index()].empty();
    });
    awaits_arrival_ |= is_sending;
    return is_sending;
}

void Node::look_up(GroupId group, Ticket ticket) {
    cluster_.schedule(cluster_.below(20), [this, group, ticket] {
        if (is_alive_) engine().on_found(group, ticket, contact_of(ticket));
    });
}

Cluster::Cluster(std::size_t size, std::uint64_t seed) : random_(seed), slow_links_(random_()) {
    slow_links_ &= random_();
    for (std::size_t index = 0; index < size; ++index) {
        const Address contact = nodes_.emplace_back(*this, index).contact();
        indices_[contact] = indices_[bare_address_of(contact)] = index;
    }
}

void Cluster::schedule(std::size_t steps, std::function<void()> action) {
    scheduled_.emplace(steps_ + steps, std::move(action));
}

// A quarter of the links are far slower than the rest, so that news by another way can overtake theirs.
bool Cluster::is_open(std::size_t from, std::size_t to) {
    const bool is_slow = (slow_links_ >> (from * 8 + to) % 64 & 1) != 0;
    return !is_slow || !is_holding_back_;
}

void Cluster::list_steps_of(Node& node, std::vector<Step>& steps) {
    for (auto& [to, messages] : node.outgoing_) {
        Node& receiver = nodes_[to];
        if (messages.empty() || !receiver.is_alive_ || !is_open(node.index_, to)) continue;
        steps.emplace_back([&node, &receiver, queue = &messages] {
            const Message message = decode(queue->front());
            queue->pop_front();
            node.has_work_ |= std::exchange(node.awaits_arrival_, false);
            receiver.engine().on_message(message);
        });
    }
    if (!node.is_alive_) return;

    if (node.has_work_ || node.engine_.deadline() <= now_) {
        steps.emplace_back([&node] { node.has_work_ = node.engine().run(); });
    }
    for (const Address& contact : node.watched_) {
        Node& peer = owner_of(contact);
        if (peer.is_alive_ || !peer.outgoing_[node.index_].empty() || !is_open(peer.index_, node.index_))
            continue;
        steps.emplace_back([&node, contact] {
            node.watched_.erase(contact);
            node.engine().on_lost(contact, Status::peer_died);
        });
    }
}

bool Cluster::take_step() {
    std::vector<Step> steps;
    if (scheduled_.empty() || scheduled_.begin()->first > steps_) {
        for (const bool holds_back : {!one_in(16), false}) {
            is_holding_back_ = holds_back;
            for (Node& node : nodes_) list_steps_of(node, steps);
            if (!steps.empty()) break;
        }
    }
    if (steps.empty() && scheduled_.empty()) return false;

    ++steps_;
    now_ += std::chrono::milliseconds(1);
    if (steps.empty()) {
        scheduled_.extract(scheduled_.begin()).mapped()();
    } else {
        steps[below(steps.size())]();
    }
    return true;
}

void Cluster::run() {
    constexpr std::size_t max_steps = 100'000;
    for (;;) {
        while (take_step()) {
            if (steps_ > max_steps) throw std::runtime_error("the nodes never fall silent");
        }
        Time next = never;
        for (const Node& node : nodes_) {
            if (node.is_alive_) next = std::min(next, node.engine_.deadline());
        }
        if (next == never) return;
        now_ = next;
    }
}

}  // namespace braid::group::test
