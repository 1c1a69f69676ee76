#include "tests/sim/stream.hpp"

#include <algorithm>

namespace braid::sim {

Stream::Stream(Cluster& cluster, std::size_t from, std::size_t to, const StreamOptions& options)
    : cluster_(cluster), from_(from), to_(to), options_(options) {
    cluster[from].on_completion = cluster[to].on_completion = dispatch;
    const std::size_t depth = std::min(options.depth, options.count);
    for (std::size_t i = 0; i < depth; ++i) receive(slots_.emplace_back(this));
    for (std::size_t i = 0; i < depth; ++i) send(slots_.emplace_back(this));
}

Stream::~Stream() {
    for (const std::size_t node : {from_, to_}) {
        cluster_[node].on_completion = nullptr;
        if (!is_done()) cluster_[node].crash();
    }
}

void Stream::dispatch(const Completion& completion) {
    if (!check(completion.status == Status::ok, "a stream failed: {}", describe(completion.status))) return;
    Slot& slot = *static_cast<Slot*>(completion.context);
    Stream& stream = *slot.stream;
    if (completion.operation == Operation::send) {
        ++stream.sent_;
        return stream.send(slot);
    }
    check(completion.length == slot.bytes.size() && has_pattern(slot.bytes, slot.number),
          "message {} of a stream is damaged or out of order", slot.number);
    ++stream.received_;
    stream.receive(slot);
}

void Stream::send(Slot& slot) {
    if (sends_posted_ == options_.count) return;
    slot.bytes = pattern(sends_posted_++, options_.size);
    const Status status = cluster_[from_].endpoint().send(peer(to_), slot.bytes, {.context = &slot});
    check(status == Status::ok, "a stream's send was refused: {}", describe(status));
}

void Stream::receive(Slot& slot) {
    if (receives_posted_ == options_.count) return;
    slot.number = receives_posted_++;
    slot.bytes.resize(options_.size);
    const Status status =
        cluster_[to_].endpoint().receive(slot.bytes, {.from = peer(from_), .context = &slot});
    check(status == Status::ok, "a stream's receive was refused: {}", describe(status));
}

Duration Stream::finish(Duration limit) {
    const Time start = cluster_.world.now();
    const bool finished = cluster_.world.run_until([this] { return is_done(); }, limit);
    check(finished, "a stream hangs after {} sends and {} receives", sent_, received_);
    return cluster_.world.now() - start;
}

double Stream::measure(Duration duration) {
    World& world = cluster_.world;
    const auto await_arrival = [&] {
        const std::size_t before = received_;
        check(world.run_until([&] { return received_ > before; }), "a stream hangs");
    };
    await_arrival();
    const Time start = world.now();
    const std::size_t first = received_;
    world.run_for(duration);
    await_arrival();
    return static_cast<double>((received_ - first) * options_.size * 8) /
           static_cast<double>((world.now() - start).count());
}

Duration deliver_one(Cluster& cluster, std::size_t from, std::size_t to, std::size_t size) {
    const Time start = cluster.world.now();
    Stream stream(cluster, from, to, {.size = size, .count = 1});
    cluster.world.run_until([&] { return stream.received() == 1; });
    const Duration took = cluster.world.now() - start;
    stream.finish();
    return took;
}

Duration ping_pong(Cluster& cluster, int messages) {
    Duration total{};
    for (int i = 0; i < messages; ++i) total += deliver_one(cluster, i % 2, 1 - i % 2);
    return total;
}

void converse(Cluster& cluster, std::size_t a, std::size_t b) {
    for (const std::size_t size : {8, 10'000, 100'000}) {
        deliver_one(cluster, a, b, size);
        deliver_one(cluster, b, a, size);
    }
}

void report(std::string_view what, const std::vector<double>& samples) {
    if (samples.empty()) return;
    std::vector<double> sorted = samples;
    std::ranges::sort(sorted);
    fmt::print("simulated: {}: least {:.3f}, median {:.3f}, most {:.3f} of {} runs\n", what, sorted.front(),
               sorted[sorted.size() / 2], sorted.back(), sorted.size());
}

}  // namespace braid::sim
