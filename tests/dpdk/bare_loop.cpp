// A baseline for Braid on memif: DPDK alone, between two processes on CPUs 0 and 1, with 32-byte packets and
// no reliability. Prints the round trip and the one-way packet rate as JSON. Usage: dpdk-bare-loop [SECONDS]

#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::uint16_t port = 0;
constexpr std::uint16_t packet_size = 32;
constexpr std::uint16_t burst = 32;
constexpr unsigned time_limit_in_seconds = 60;

/// A packet's first byte.
enum class Order : std::uint8_t { swallow, echo };

void check(bool succeeded, const char* step) {
    if (!succeeded) throw std::runtime_error(fmt::format("{} failed", step));
}

rte_mempool* start_port(int cpu, const char* role, pid_t parent) {
    std::vector<std::string> arguments = {"bare-loop", "--no-pci", "--no-huge", "--no-shconf",
                                          "--no-telemetry"};
    arguments.insert(arguments.end(),
                     {"--log-level=*:critical", fmt::format("--lcores=0@{}", cpu),
                      fmt::format("--vdev=net_memif,role={},socket=bare-loop-{}", role, parent)});
    std::vector<char*> pointers(arguments.size());
    std::ranges::transform(arguments, pointers.begin(),
                           [](std::string& argument) { return argument.data(); });
    check(rte_eal_init(static_cast<int>(pointers.size()), pointers.data()) >= 0, "rte_eal_init");

    rte_mempool* pool =
        rte_pktmbuf_pool_create("packets", 4095, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    const rte_eth_conf settings{};
    check(pool != nullptr && rte_eth_dev_configure(port, 1, 1, &settings) == 0, "configuring the port");
    check(rte_eth_rx_queue_setup(port, 0, 1024, SOCKET_ID_ANY, nullptr, pool) == 0 &&
              rte_eth_tx_queue_setup(port, 0, 1024, SOCKET_ID_ANY, nullptr) == 0,
          "making its queues");
    check(rte_eth_dev_start(port) == 0, "starting the port");
    return pool;
}

void transmit(rte_mbuf** packets, std::uint16_t count) {
    for (std::uint16_t sent = 0; sent < count;)
        sent += rte_eth_tx_burst(port, 0, packets + sent, count - sent);
}

void send(rte_mempool* pool, Order order, std::uint16_t count) {
    std::array<rte_mbuf*, burst> packets;
    check(rte_pktmbuf_alloc_bulk(pool, packets.data(), count) == 0, "taking mbufs");
    for (std::uint16_t i = 0; i < count; ++i) {
        std::fill_n(rte_pktmbuf_append(packets[i], packet_size), packet_size, static_cast<char>(order));
    }
    transmit(packets.data(), count);
}

void round_trip(rte_mempool* pool) {
    send(pool, Order::echo, 1);
    rte_mbuf* answer = nullptr;
    while (rte_eth_rx_burst(port, 0, &answer, 1) == 0) continue;
    rte_pktmbuf_free(answer);
}

[[noreturn]] void serve() {
    std::array<rte_mbuf*, burst> packets;
    for (;;) {
        const std::uint16_t count = rte_eth_rx_burst(port, 0, packets.data(), burst);
        for (std::uint16_t i = 0; i < count; ++i) {
            if (*rte_pktmbuf_mtod(packets[i], Order*) == Order::echo) {
                transmit(&packets[i], 1);
            } else {
                rte_pktmbuf_free(packets[i]);
            }
        }
    }
}

/// The median over many short batches, which leaves out preemption.
double round_trip_us(rte_mempool* pool, Seconds duration) {
    constexpr int batch = 16;
    std::vector<double> means;
    for (const auto end = Clock::now() + duration; means.empty() || Clock::now() < end;) {
        const auto start = Clock::now();
        for (int i = 0; i < batch; ++i) round_trip(pool);
        means.push_back(Seconds(Clock::now() - start).count() * 1e6 / batch);
    }
    std::ranges::sort(means);
    return means[means.size() / 2];
}

double packets_per_second(rte_mempool* pool, Seconds duration) {
    constexpr int bursts_per_look_at_the_clock = 64;
    const auto start = Clock::now();
    double count = 0;
    for (; Clock::now() - start < duration; count += bursts_per_look_at_the_clock * burst) {
        for (int i = 0; i < bursts_per_look_at_the_clock; ++i) send(pool, Order::swallow, burst);
    }
    round_trip(pool);  // Packets stay in order, so all earlier ones have arrived.
    return count / Seconds(Clock::now() - start).count();
}

void run(Seconds duration) {
    const pid_t parent = getpid();
    std::array<int, 2> ready{};
    check(pipe(ready.data()) == 0, "pipe");
    char token = 0;
    const pid_t server = fork();
    check(server >= 0, "fork");
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        start_port(1, "server", parent);
        check(write(ready[1], &token, 1) == 1, "telling the client");
        serve();
    }
    close(ready[1]);
    alarm(time_limit_in_seconds + static_cast<unsigned>(2 * duration.count()));
    check(read(ready[0], &token, 1) == 1, "starting the server");

    rte_mempool* pool = start_port(0, "client", parent);
    for (rte_eth_link link{}; rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == 0;)
        usleep(1000);
    round_trip(pool);
    const double latency = round_trip_us(pool, duration);
    const double rate = packets_per_second(pool, duration);
    fmt::print("{{\"round_trip_us\": {:.3f}, \"packets_per_second\": {:.0f}}}\n", latency, rate);
    // The server goes first: memif would unmap the rings under its loop.
    kill(server, SIGKILL);
    waitpid(server, nullptr, 0);
}

}  // namespace

int main(int argc, char** argv) {
    try {
        run(Seconds(argc > 1 ? std::stod(argv[1]) : 1.0));
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "dpdk-bare-loop: %s\n", error.what());
        return 1;
    }
}
