// takeover: how soon a program that has stopped polling, and spins on memory, sees a peer's atomic; and what
// Settings::prompt_progress costs one that computes between polls. BRAID_DEVICES names the link.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include <braid/braid.hpp>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr std::uint64_t rounds = 1000;

struct Node {
    explicit Node(bool is_prompt) : domain({.prompt_progress = is_prompt}) {}

    braid::Domain domain;
    braid::AddressTable peers{domain};
    braid::CompletionQueue queue{domain};
    braid::Endpoint endpoint{peers, queue};
};

struct Target : Node {
    using Node::Node;

    std::atomic<std::uint64_t> cell{0};
    braid::MemoryRegion region{domain, std::as_writable_bytes(std::span(&cell, 1)), {.remote_write = true}};
};

double quantile(std::vector<double>& samples, double share) {
    std::ranges::sort(samples);
    return samples[static_cast<std::size_t>(share * static_cast<double>(samples.size()))];
}

/// The atomic leaves just after the target's last poll, which is the worst moment. One thread plays both
/// ends, so that a machine with two cores has one free.
std::vector<double> delays(bool is_prompt) {
    Target target(is_prompt);
    Node initiator(false);
    const braid::PeerId to = initiator.peers.insert(target.endpoint.address());
    const std::uint64_t one = 1;
    const braid::Atomic add{.op = braid::AtomicOp::sum,
                            .type = braid::Datatype::uint64,
                            .operand = std::as_bytes(std::span(&one, 1))};

    std::vector<double> samples;
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const Clock::time_point polls_until = Clock::now() + 500us + round % 64 * 1us;
        while (Clock::now() < polls_until) target.domain.poll();
        const Clock::time_point start = Clock::now();
        if (initiator.endpoint.atomic(to, add, {target.region.key(), 0}) != braid::Status::ok)
            throw std::runtime_error("an atomic was refused");
        while (target.cell == round) {
            if (Clock::now() > start + 10s) throw std::runtime_error("an atomic did not arrive");
        }
        samples.push_back(Microseconds(Clock::now() - start).count());
        if (initiator.queue.next(10s).status != braid::Status::ok)
            throw std::runtime_error("an atomic failed");
    }
    return samples;
}

/// The time for one poll and a fixed amount of work, which takes about 200 µs.
double step_time(bool is_prompt) {
    Target target(is_prompt);
    std::vector<double> samples;
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const Clock::time_point start = Clock::now();
        target.domain.poll();
        volatile double work = 1;
        for (int i = 0; i < 50'000; ++i) work = work * 0.5 + 1;
        samples.push_back(Microseconds(Clock::now() - start).count());
    }
    return quantile(samples, 0.5);
}

}  // namespace

int main() try {
    for (const bool is_prompt : {true, false}) {
        std::vector<double> samples = delays(is_prompt);
        fmt::print(
            "prompt_progress {}: seen after {:.0f} µs, p99 {:.0f} µs; a step of work takes {:.1f} µs\n",
            is_prompt, quantile(samples, 0.5), quantile(samples, 0.99), step_time(is_prompt));
    }
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "takeover: %s\n", error.what());
    return 1;
}
