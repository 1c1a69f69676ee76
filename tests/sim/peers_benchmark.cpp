// The time that one endpoint, the hub, spends on a message, by how many peers it has.
//
// Real peers are on other hosts, while 10,000 simulated ones would fill this one's caches. So the hub first
// runs among them, and all that reaches it is recorded. What is timed is an equal hub that runs alone, and
// hears the recording.
#include <malloc.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdio>
#include <stdexcept>

#include "datapath/wire/bytes.hpp"
#include "tests/sim/cluster.hpp"

namespace braid::sim {
namespace {

constexpr std::size_t peers_per_round = 10;
constexpr std::size_t timed_rounds = 5000;

struct Script {
    std::size_t peers = 0;
    std::size_t talkers = 0;  ///< How many peers go on sending after the first round.
    std::vector<Address> addresses{};
    /// The packets, each behind its size, and a zero for each poll. In one block, so that the heap is not
    /// left in pieces when the spokes are gone.
    std::vector<std::byte> tape{};

    void record(ConstBytes packet) {
        const auto size = std::bit_cast<std::array<std::byte, 2>>(static_cast<std::uint16_t>(packet.size()));
        tape.insert(tape.end(), size.begin(), size.end());
        tape.insert(tape.end(), packet.begin(), packet.end());
    }
};

template <class Work>
Duration timed(Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::steady_clock::now() - start;
}

class Star {
public:
    /// Records the script if it is empty, and else plays it.
    explicit Star(Script& script) : script_(script), cluster_(1, {{}}, 1), hub_(cluster_[0]) {
        hub_.stall(24h);  // It is polled here, where that can be timed.
        hub_.on_completion = [this](const Completion& done) {
            succeeded_ += done.status == Status::ok ? 1 : 0;
        };
        if (script.addresses.empty()) add_spokes();
        cluster_.fabric().faults.cut = spokes_.empty();
        for (const Address& address : script.addresses) hub_.table().insert(address);
    }

    /// Returns the hub's nanoseconds for a message sent or received, in the median round.
    double run() {
        while (turn_ < 3 * script_.peers) run_round(script_.peers, 1);
        constexpr std::size_t stride = 7919;  // So that neighbours in time are no neighbours in memory.
        std::vector<Duration> times(timed_rounds);
        for (Duration& time : times) time = run_round(script_.talkers, stride);
        std::ranges::sort(times);
        return static_cast<double>(times[timed_rounds / 2].count()) / (2 * peers_per_round);
    }

private:
    void add_spokes() {
        for (Station station = 1; station <= script_.peers; ++station) {
            Node& spoke =
                spokes_.emplace_back(cluster_.world, std::vector{&cluster_.fabric()}, station, NodeOptions{});
            spoke.on_completion = [](const Completion& /*done*/) {};
            spoke.table().insert(hub_.address());
            script_.addresses.push_back(spoke.address());
        }
        cluster_.fabric().faults.drop = [this](const Packet& packet) {
            if (packet.to == hub_.station()) script_.record(packet.bytes);
            return packet.to == hub_.station();
        };
    }

    /// The hub sends a message to each of ten spokes, and receives one from each. Returns the hub's time.
    Duration run_round(std::size_t talkers, std::size_t stride) {
        std::array<std::size_t, peers_per_round> chosen{};
        for (std::size_t& spoke : chosen) {
            spoke = turn_++ * stride % talkers;
            if (!spokes_.empty()) exchange(spokes_[spoke], peer(0));
        }
        succeeded_ = 0;
        Duration time = timed([&] {
            for (const std::size_t spoke : chosen) exchange(hub_, peer(1 + spoke));
        });
        while (succeeded_ < 2 * peers_per_round) time += poll_hub();
        return time;
    }

    Duration poll_hub() {
        cluster_.world.run_for(12us);
        if (!spokes_.empty()) script_.record({});
        if (played_ == script_.tape.size()) throw std::runtime_error("the hub strays from its script");
        wire::Reader tape(ConstBytes(script_.tape).subspan(played_));
        while (const auto size = tape.get<std::uint16_t>()) {
            const ConstBytes bytes = tape.take(size);
            cluster_.fabric().deliver({.to = hub_.station(), .bytes = {bytes.begin(), bytes.end()}});
        }
        played_ = script_.tape.size() - tape.remaining();
        return timed([&] {
            hub_.collect();
            hub_.collect();  // Sends the acks that waited for a reply.
        });
    }

    void exchange(Node& node, PeerId other) {
        Endpoint& endpoint = node.endpoint();
        if (endpoint.receive(buffer_, {.tag = 1}) != Status::ok ||
            endpoint.send(other, buffer_, {.tag = 1}) != Status::ok) {
            throw std::runtime_error("a post was refused");
        }
    }

    Script& script_;
    std::array<std::byte, 8> buffer_{};
    Cluster cluster_;
    Node& hub_;
    std::deque<Node> spokes_;
    std::size_t turn_ = 0;
    std::size_t played_ = 0;
    std::size_t succeeded_ = 0;
};

void compare() {
    std::array scripts = {Script{10, 10}, Script{10'000, 10}, Script{10'000, 10'000}};
    for (Script& script : scripts) Star(script).run();
    malloc_trim(0);

    std::array<std::array<double, 5>, scripts.size()> times{};
    for (std::size_t repeat = 0; repeat < times[0].size(); ++repeat) {
        for (std::size_t i = 0; i < scripts.size(); ++i) times[i][repeat] = Star(scripts[i]).run();
    }
    for (std::size_t i = 0; i < scripts.size(); ++i) {
        std::ranges::sort(times[i]);
        fmt::print("{} peers, of which {} talk: {:.0f} ns a message, {:.2f} times the first\n",
                   scripts[i].peers, scripts[i].talkers, times[i][2], times[i][2] / times[0][2]);
    }
}

}  // namespace
}  // namespace braid::sim

int main() try { braid::sim::compare(); } catch (const std::exception& error) {
    std::fprintf(stderr, "peers-benchmark: %s\n", error.what());
    return 1;
}
