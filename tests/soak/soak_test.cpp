// Real processes under loss and kills; see docs/testing.md. It runs under the netns rig.
//
// A server and two regular clients last throughout. In each round, crowds of short-lived clients call on the
// server, and the regulars call on it and on a second one that is killed over and over. Between rounds, the
// three that last fall idle and measure what they hold.

#include <fmt/core.h>
#include <sys/resource.h>

#include <thread>

#include "tests/soak/crowd.hpp"
#include "tests/soak/usage.hpp"

namespace braid::test::soak {
namespace {

struct Plan {
    int rounds = 0;
    std::chrono::milliseconds round_length{};
    int clients_per_round = 0;
};

/// Those that are near share the server's host, and reach it by shm.
enum Part : int { server, near_regular, far_regular, near_crowd, far_crowd };

/// Between a regular's visits. It sets the load.
constexpr auto pause = 5ms;
constexpr auto killed_server_lifetime = 400ms;

/// The record of one process that lasts.
class Watch {
public:
    Watch(const char* name, const Plan& plan) : name_(name) { rounds_.reserve(plan.rounds); }

    /// Lets the process work until it holds no state for dead peers, and then measures.
    void measure(const Endpoint& endpoint, std::size_t receives, const std::function<void()>& work) {
        const auto is_idle = [&] {
            const Statistics held = endpoint.statistics();
            return held.peers <= 2 && held.pending_operations == receives && held.unexpected_messages == 0 &&
                   held.packets_in_flight == 0 && held.buffer_bytes == 0;
        };
        // A link closes a dead peer's descriptors when it next reads them, which may be later.
        const auto has_closed = [&] {
            return rounds_.empty() || Usage::now().descriptors <= rounds_.front().descriptors;
        };
        const Clock::time_point deadline = Clock::now() + patience();
        do {
            work();
        } while (!(is_idle() && has_closed()) && Clock::now() < deadline);

        const Statistics held = endpoint.statistics();
        ASSERT_TRUE(is_idle()) << name_ << " still holds " << held.peers << " peers, "
                               << held.pending_operations << " operations and " << held.buffer_bytes
                               << " bytes of buffers";
        rounds_.push_back(Usage::now());
    }

    void judge() const {
        const auto row = [&](const char* what, std::int64_t Usage::* field, std::int64_t unit) {
            std::string values;
            for (const Usage& usage : rounds_) values += fmt::format(" {}", usage.*field / unit);
            fmt::print("{}, {}:{}\n", name_, what, values);
        };
        row("heap in KiB", &Usage::heap, kib);
        row("resident KiB", &Usage::resident, kib);
        row("descriptors", &Usage::descriptors, 1);
        row("mappings", &Usage::mappings, 1);
        EXPECT_TRUE(is_flat(rounds_)) << name_;
    }

private:
    const char* name_;
    std::vector<Usage> rounds_;
};

void be_server(Host& host, const Plan& plan) {
    Server lasting(lasting_server);
    host.exchange(lasting.endpoint().address());
    Watch watch("server", plan);
    for (int round = 0; round < plan.rounds; ++round) {
        for (const Part regular : {near_regular, far_regular}) {
            while (!host.has_news(regular)) lasting.serve();
            host.await(regular);
        }
        watch.measure(lasting.endpoint(), Server::slot_count, [&] { lasting.serve(); });
        host.barrier();
    }
    watch.judge();
    for (const LinkStatistics& link : lasting.endpoint().statistics().links) {
        fmt::print("server, {}: {} packets sent, {} resent\n", link.device, link.packets_sent,
                   link.packets_resent);
        EXPECT_GT(link.device == "shm" ? link.packets_sent : link.packets_resent, 0U) << link.device;
    }
}

void be_regular(Host& host, const Plan& plan) {
    const char* name = host.index() == near_regular ? "shm client" : "udp client";
    Client client(host.index(), host.index());
    const PeerId lasting = client.meet(host.exchange(Address())[server]);
    const PeerId killed = client.meet(Address::parse(killed_server));
    Watch watch(name, plan);
    std::uint64_t visits = 0;
    std::uint64_t failures = 0;
    for (int round = 0; round < plan.rounds; ++round) {
        do {
            ASSERT_EQ(client.visit(lasting), Status::ok);
            ASSERT_EQ(client.fetched(), visits++) << "an atomic was lost, or applied twice";
            if (const Status status = client.visit(killed); status != Status::ok) {
                ASSERT_TRUE(is_peer_failure(status));
                ++failures;
            }
            std::this_thread::sleep_for(pause);
        } while (!host.has_news(near_crowd) || !host.has_news(far_crowd));
        for (const Part crowd : {near_crowd, far_crowd}) host.await(crowd);
        host.notify(server);
        watch.measure(client.endpoint(), 0, [&] {
            std::this_thread::sleep_for(20ms);
            client.drop_late_echoes();
        });
        host.barrier();
    }
    watch.judge();
    fmt::print("{}: {} visits to each server, of which {} met a kill\n", name, visits, failures);
    EXPECT_GT(failures, 0U);
    EXPECT_LT(failures, visits) << "the killed server was never reached";
}

void be_crowd(Host& host, const Plan& plan) {
    Crowd crowd(host.exchange(Address())[server], host.index());
    const int count = plan.clients_per_round / 2;
    const auto interval = std::chrono::microseconds(plan.round_length) / count;
    for (int round = 0; round < plan.rounds; ++round) {
        std::optional<KilledServer> killed;
        Clock::time_point next_kill{};
        const Clock::time_point start = Clock::now();
        for (int admitted = 1; admitted <= count; ++admitted) {
            if (host.index() == near_crowd && Clock::now() >= next_kill) {
                killed.emplace();
                next_kill = Clock::now() + killed_server_lifetime;
            }
            crowd.admit();
            std::this_thread::sleep_until(start + admitted * interval);
        }
        crowd.await_all();
        killed.reset();
        for (const Part regular : {near_regular, far_regular}) host.notify(regular);
        host.barrier();
    }
}

std::chrono::seconds cpu_time_of_children() {
    rusage usage{};
    ::getrusage(RUSAGE_CHILDREN, &usage);
    return std::chrono::seconds(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec);
}

void run_soak(const Plan& plan) {
    ASSERT_NE(std::getenv("RIG_NETNS_1"), nullptr) << "run it under tests/rigs/netns --loss 50";
    const auto playing = [&](void (*part)(Host&, const Plan&)) -> Body {
        return [&plan, part](Host& host) {
            set_log_level(LogLevel::error);  // Peers are killed all the time here.
            part(host, plan);
        };
    };
    const auto limit = plan.rounds * (std::chrono::ceil<std::chrono::seconds>(plan.round_length) + 60s);
    run_hosts(
        {playing(be_server), playing(be_regular), playing(be_regular), playing(be_crowd), playing(be_crowd)},
        {.limit = limit, .places = {0, 0, 1, 0, 1}});
    fmt::print("{} short-lived clients; {} s of CPU time in all\n", plan.rounds * plan.clients_per_round,
               cpu_time_of_children().count());
}

TEST(Soak, Brief) {
    run_soak({.rounds = 6, .round_length = 1s, .clients_per_round = 50});
}

TEST(Soak, FullFiveThousandClients) {
    run_soak({.rounds = 10, .round_length = 7s, .clients_per_round = 500});
}

TEST(Soak, DISABLED_TwentyMinutes) {
    run_soak({.rounds = 20, .round_length = 60s, .clients_per_round = 300});
}

}  // namespace
}  // namespace braid::test::soak
