#include "tools/perf/job.hpp"

#include <fmt/core.h>

#include "tools/perf/launcher.hpp"
#include "tools/perf/server.hpp"

namespace braid::tools::perf {

Job::Job(const Settings& settings, const PerfOptions& options)
    : settings_(settings), sleep_(options.sleep), effort_(options.effort), shared_(settings, {}, sleep_) {
    const Ranks ranks = meet_ranks(shared_.address(), settings);
    rank_ = ranks.own;
    for (const Address& address : ranks.addresses) channels_.emplace_back(shared_, shared_.insert(address));
    memory_.resize(2 * size());
    // A lone rank goes on to fork a server, which could not use CUDA if this process had.
    if (size() == 1) return;
    const MemoryKind memory = options.memory_of(rank_ == 0 ? Role::client : Role::server);
    if (memory == MemoryKind::cuda) cuda::open();
    shared_.set_memory_kind(memory);
    if (rank_ != 0) {
        channels_.front().greet();
        channels_.front().tell(memory);
        return;
    }
    effort_.uses_gpu = memory != MemoryKind::host;
    for (std::size_t other = 1; other < size(); ++other) {
        channels_[other].greet();
        effort_.uses_gpu |= channels_[other].hear<MemoryKind>() != MemoryKind::host;
    }
    pair_.emplace(channels_[1], effort_);
}

Result Job::measure(const Test& test, std::uint64_t size) {
    if (!test.needs_launcher()) return pair_->measure(test, size);
    lead(test, size, 0, Check::all, Seconds::max());
    if (effort_.iterations > 0)
        return lead(test, size, effort_.iterations, effort_.timed_check(), Seconds::max());
    // All stop at one time, not after one count: else the last would have the network to themselves.
    return lead(test, size, UINT32_MAX, effort_.timed_check(), Seconds(effort_.seconds));
}

/// A `count` of zero stands for one window.
Result Job::lead(const Test& test, std::uint64_t size, std::uint64_t count, Check check, Seconds limit) {
    const std::size_t others = channels_.size() - 1;
    const std::uint64_t window =
        effort_.window_for(test, size, test.kind == Kind::incast ? others : 2 * others);
    const Plan plan{test.index(), check, size, count > 0 ? count : window, window, ++rounds_ << 40};

    for (std::size_t other = 1; other <= others; ++other) channels_[other].tell(plan);
    Flows flows = prepare(plan);
    for (std::size_t other = 1; other <= others; ++other) channels_[other].hear<bool>();

    // The start message is not waited for, so that the last rank has it about as soon as the first.
    const Clock::time_point start = Clock::now();
    std::vector<Request> words(channels_.size());
    for (std::size_t other = 1; other <= others; ++other) {
        channels_[other].send_alone(Lane::control, std::as_bytes(std::span(&limit, 1)), words[other]);
    }
    Result result{.test = &test, .size = size, .window = window, .ranks = {run(flows, limit)}};
    for (std::size_t other = 1; other <= others; ++other)
        result.ranks.push_back(channels_[other].hear<Share>());
    result.seconds = Seconds(Clock::now() - start).count();

    std::uint64_t damaged = flows.count_damaged_slots();
    for (std::size_t other = 1; other <= others; ++other) damaged += channels_[other].hear<std::uint64_t>();
    for (const Share& share : result.ranks) {
        result.iterations += share.received;
        damaged += share.damaged;
    }
    require_intact(damaged, test, size);
    return result;
}

std::vector<Side> Job::finish() {
    for (std::size_t other = 1; other < size(); ++other) channels_[other].tell(Plan{.test = end_of_tests});
    std::vector<Side> sides = {own_side()};
    for (std::size_t other = 1; other < size(); ++other)
        sides.push_back(Side::unpack(channels_[other].hear_text()));
    return sides;
}

void Job::follow() {
    Channel& leader = channels_.front();
    for (;;) {
        shared_.set_sleep(sleep_ || rank_ > 1);
        const auto plan = leader.hear<Plan>();
        shared_.set_sleep(sleep_);
        if (plan.test == end_of_tests) return leader.tell_text(own_side().pack());
        if (!test_of(plan).needs_launcher()) {
            serve_round(leader, plan, memory_.front());
            continue;
        }
        Flows flows = prepare(plan);
        leader.tell(true);
        leader.tell(run(flows, leader.hear<Seconds>()));
        leader.tell(flows.count_damaged_slots());
    }
}

Flows Job::prepare(const Plan& plan) {
    const bool is_incast = test_of(plan).kind == Kind::incast;
    Flows flows(shared_, plan);
    // Each starts with its successor, so that the ranks do not all send to the same one first.
    for (std::size_t step = 1; step < size(); ++step) {
        const std::size_t other = (rank_ + step) % size();
        if (!is_incast || other == 0)
            flows.add_outflow(channels_[other], rank_ * size() + other, memory_[2 * other]);
        if (!is_incast || rank_ == 0) {
            flows.add_inflow(channels_[other], other * size() + rank_, memory_[2 * other + 1]);
        }
    }
    flows.prepare();
    return flows;
}

Share Job::run(Flows& flows, Seconds limit) {
    const std::uint64_t resent_before = packets_resent();
    Share share = flows.run(limit);
    share.packets_resent = packets_resent() - resent_before;
    return share;
}

std::uint64_t Job::packets_resent() const {
    std::uint64_t packets = 0;
    for (const LinkStatistics& link : channels_.front().links()) packets += link.packets_resent;
    return packets;
}

Side Job::own_side() const {
    return Side::here(fmt::format("rank {}", rank_), settings_, sleep_, channels_.front());
}

}  // namespace braid::tools::perf
