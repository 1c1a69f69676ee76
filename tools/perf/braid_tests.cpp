// The tests of RPC and of batches, which libfabric does not have.

#include "tools/perf/braid_channel.hpp"
#include "tools/perf/tests.hpp"

namespace braid::tools::perf {
namespace {

/// Each call has a deadline, as in a real program. It is long enough for any size.
constexpr std::chrono::minutes call_timeout{10};

void require_success(Status status) {
    if (status != Status::ok) throw Error(status, std::string("a call failed: ") + describe(status));
}

// The clock is read once for each call, as in the other latency tests, and gives its deadline too.
rpc::Task call_in_turn(Round& round, rpc::Node& node, PeerId server, std::optional<Status>& outcome) {
    const Bytes request = round.buffer(0);
    Clock::time_point before = round.start;
    rpc::Reply reply;
    for (std::uint64_t i = 0; i < round.plan.count && reply.status == Status::ok; ++i) {
        round.fill(request, 2 * i);
        reply = co_await node.call(server, RpcSide::method, request, before + call_timeout);
        round.check(reply.bytes(), 2 * i + 1);
        const Clock::time_point now = Clock::now();
        round.round_trips[i] = now - std::exchange(before, now);
    }
    outcome = reply.status;
}

/// A batch puts its pages in reverse order, so that no two can be moved as one.
std::uint64_t place_of(const Round& round, std::uint64_t i) {
    return round.plan.window - 1 - i % round.plan.window;
}

}  // namespace

void make_calls(Round& round) {
    rpc::Node& node = round.channel.rpc_side().node;
    const auto address = round.channel.hear<Address>();
    const std::optional<PeerId> known = node.peers().find(address);
    const PeerId server = known ? *known : node.peers().insert(address);
    round.round_trips.resize(round.plan.count);
    round.await_server();

    std::optional<Status> outcome;
    call_in_turn(round, node, server, outcome);
    while (!outcome) round.channel.advance_rpc();
    require_success(*outcome);
    round.channel.tell(true);
}

void serve_calls(Round& round) {
    RpcSide& side = round.channel.rpc_side();
    std::uint64_t served = 0;
    // A large reply needs no copy, since the client has it whole before it calls again.
    const auto owner = round.plan.size > max_inject_size ? std::make_shared<int>() : nullptr;
    side.serve = [&](rpc::Request& request) {
        const Bytes reply = round.buffer(0);
        round.check(request.bytes(), 2 * served);
        round.fill(reply, 2 * served++ + 1);
        require_success(request.reply(reply, owner));
    };
    round.channel.tell(side.node.address());
    round.announce_ready();

    // This receive fails if the client does.
    bool is_over = false;
    round.channel.receive(Lane::control, std::as_writable_bytes(std::span(&is_over, 1)), round.request(0));
    while (round.request(0).pending) round.channel.advance_rpc();
    side.serve = nullptr;
}

void write_pages(Round& round) {
    const Plan& plan = round.plan;
    std::vector<Range> ranges;
    ranges.reserve(plan.window);
    for (std::uint64_t i = 0; i < plan.window; ++i)
        ranges.push_back({round.offset(i), round.offset(place_of(round, i)), plan.size});
    round.channel.expose(round.memory());  // This registers it once.
    const Place target = round.await_server();

    for (std::uint64_t first = 0; first < plan.count; first += plan.window) {
        const std::uint64_t count = std::min(plan.window, plan.count - first);
        for (std::uint64_t i = first; i < first + count; ++i) round.fill(round.buffer(i), i);
        round.channel.write_batch(round.memory(), target, std::span(ranges).first(count), round.request(0));
        round.channel.wait(round.request(0));
    }
    round.channel.tell(true);
    round.channel.expose({});
}

void take_pages(Round& round) {
    const Plan& plan = round.plan;
    round.announce_ready(round.channel.expose_to_nic(round.memory()));
    round.channel.hear<bool>();
    round.channel.expose({});
    for (std::uint64_t i = plan.count - std::min(plan.window, plan.count); i < plan.count; ++i)
        round.check(round.buffer(place_of(round, i)), i);
}

}  // namespace braid::tools::perf
