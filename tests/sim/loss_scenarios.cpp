// Steps of a random program in which a faulty transport would report success for a lost message.

#include "tests/sim/program.hpp"

namespace braid::sim {

void Program::loss_scenario(std::size_t node) {
    const auto to = static_cast<std::size_t>(random_peer(node));
    if (to == node || !cluster_[to].is_open() || cluster_[to].is_stalled()) return;
    switch (random_.below(4)) {
    case 0: return send_after_a_stop(node, to);
    case 1: return send_without_descriptors(node, to);
    case 2: return send_without_memory(node, to);
    default: return inject_past_the_pool(node, to);
    }
}

/// The receiver waits for a stopped sender and gives up on it. The sender goes on before it polls.
void Program::send_after_a_stop(std::size_t node, std::size_t to) {
    send_burst(node, to);
    cluster_.world.run_for(1ms);
    receive(to, {.tag = unused_tag, .from = peer(node)});
    const Duration duration = about_the_peer_timeout(random_);
    model_.stop(node, duration);
    cluster_.world.run_for(duration - 1ns);
    send_burst(node, to);
}

/// The receiver cannot admit a new local peer. That peer sends, waits, and perhaps leaves.
void Program::send_without_descriptors(std::size_t node, std::size_t to) {
    const Duration duration = about_the_peer_timeout(random_);
    model_.exhaust_descriptors(to, duration);
    send_burst(node, to);
    const Duration wait = random_.up_to(duration);
    cluster_.world.run_for(wait);
    if (random_.chance(0.5)) leave(node);
    cluster_.world.run_for(duration - wait);
}

/// The receiver has no memory at all, for a moment or for long.
void Program::send_without_memory(std::size_t node, std::size_t to) {
    const Duration duration = random_.chance(0.5) ? random_.up_to(1ms) : about_the_peer_timeout(random_);
    model_.exhaust_memory(to, duration);
    send_burst(node, to);
    const Duration wait = random_.up_to(duration);
    cluster_.world.run_for(wait);
    send_burst(node, to);
    if (random_.chance(0.5)) leave(node);
    cluster_.world.run_for(duration - wait);
}

/// More injected bytes than a first credit covers, then a plain send. The sender leaves once that succeeds.
void Program::inject_past_the_pool(std::size_t node, std::size_t to) {
    for (std::uint64_t left = random_.between(15, 30); left > 0; --left) {
        Record& record = model_.prepare(Operation::send, node, peer(to), max_inject_size);
        record.post.level = random_.pick({Level::inject, Level::transmit});
        record.post.tag = unused_tag + 1;
        record.post.copy = true;
        record.post.quiet = random_.chance(0.8);
        post_send(record);
    }
    Record& last = model_.prepare(Operation::send, node, peer(to), 8);
    last.post.level = random_.pick({Level::transmit, Level::delivery});
    post_send(last);
    cluster_.world.run_until([&] { return last.outcome.has_value(); }, 5ms);
    leave(node);
}

void Program::send_burst(std::size_t node, std::size_t to) {
    for (std::uint64_t left = random_.between(1, 8); left > 0; --left) {
        post_send(prepare_post(Operation::send, node, peer(to), random_.between(0, 200)));
    }
}

}  // namespace braid::sim
