#include "tools/perf/flows.hpp"

#include <algorithm>

namespace braid::tools::perf {

void Flows::Flow::send_next() {
    const Bytes message = next < count ? round.buffer(next) : Bytes();
    round.fill(message, next);
    round.channel.send(Lane::data, message, round.request(next));
    ++next;
}

void Flows::Flow::take_next() {
    const std::uint64_t length = round.request(next).length;
    if (length == 0) count = std::min(count, next);
    if (next < count) {
        round.check(round.buffer(next).first(length), next);
        round.channel.receive(Lane::data, round.buffer(next), round.request(next));
    }
    ++next;
}

Flows::Flow Flows::make_flow(Channel& channel, std::uint64_t id, Workspace& memory, Role role) const {
    Plan plan = plan_;
    plan.first_number = scatter(plan_.first_number + id);
    return {Round(channel, plan, memory, role), plan.count};
}

void Flows::add_outflow(Channel& channel, std::uint64_t id, Workspace& memory) {
    outflows_.push_back(make_flow(channel, id, memory, Role::client));
}

void Flows::add_inflow(Channel& channel, std::uint64_t id, Workspace& memory) {
    inflows_.push_back(make_flow(channel, id, memory, Role::server));
}

void Flows::prepare() {
    for (Flow& flow : inflows_) {
        for (std::uint64_t i = 0; i < plan_.window; ++i) {
            flow.round.channel.receive(Lane::data, flow.round.buffer(i), flow.round.request(i));
        }
    }
}

bool Flows::advance(std::vector<Flow>& flows, void (Flow::*step)()) {
    bool moved = false;
    for (Flow& flow : flows) {
        for (std::uint64_t left = plan_.window; left > 0 && flow.is_ready(); --left) {
            (flow.*step)();
            moved = true;
        }
    }
    return moved;
}

Share Flows::run(std::chrono::duration<double> limit) {
    const auto all_ended = [](const auto& flows) { return std::ranges::all_of(flows, &Flow::has_ended); };
    const Clock::time_point start = Clock::now();
    std::chrono::duration<double> sending{};
    while (!all_ended(outflows_) || !all_ended(inflows_)) {
        const bool was_sending = !all_ended(outflows_);
        const bool has_sent = advance(outflows_, &Flow::send_next);
        // The last empty message needs the slot of the last full one, so by then all data has arrived.
        if (was_sending) sending = Clock::now() - start;
        if (sending >= limit) {
            for (Flow& flow : outflows_) flow.count = std::min(flow.count, flow.next);
        }
        const bool has_taken = advance(inflows_, &Flow::take_next);
        if (!has_sent && !has_taken) shared_.await();
    }

    Share share{.seconds = sending.count()};
    for (Flow& flow : outflows_) {
        flow.round.drain();
        share.sent += flow.count;
    }
    for (const Flow& flow : inflows_) {
        share.received += flow.count;
        share.damaged += flow.round.damaged;
    }
    return share;
}

std::uint64_t Flows::count_damaged_slots() {
    std::uint64_t count = 0;
    for (Flow& flow : inflows_) count += flow.round.count_damaged_slots();
    return count;
}

}  // namespace braid::tools::perf
