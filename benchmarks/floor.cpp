// What the machine allows with no protocol at all, between two processes on CPUs 0 and 1. Prints JSON.
//
//     floor ring                    8-byte messages in a ring of cache lines
//     floor udp NETNS_0 NETNS_1     datagrams between the two hosts of tests/rigs/netns, without loss

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/udp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds duration{0.3};
constexpr unsigned patience_in_seconds = 30;

void check(bool succeeded, const char* step) {
    if (!succeeded) throw std::runtime_error(fmt::format("{} failed: {}", step, strerror(errno)));
}

void pin(int cpu) {
    cpu_set_t set{};
    CPU_SET(cpu, &set);
    check(sched_setaffinity(0, sizeof set, &set) == 0, "pinning");
}

/// Runs an endless loop on CPU 1 for as long as it lives, and moves the caller to CPU 0.
class Server {
public:
    template <class Loop>
    explicit Server(Loop loop) : pid_(fork()) {
        check(pid_ >= 0, "fork");
        pin(pid_ == 0 ? 1 : 0);
        if (pid_ != 0) return;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;) loop();
    }
    Server(const Server&) = delete;
    Server& operator=(const Server&) = delete;
    ~Server() {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }

private:
    pid_t pid_;
};

template <class Step>
double median_seconds(Step step) {
    std::vector<double> times;
    const auto end = Clock::now() + duration;
    for (auto before = Clock::now(); before < end;) {
        step();
        const auto after = Clock::now();
        times.push_back(Seconds(after - before).count());
        before = after;
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
}

/// One end's place in a shared ring. Each message fills a slot of its own, as in the shm link.
class Ring {
public:
    Ring() {
        void* memory =
            mmap(nullptr, slots * sizeof(Slot), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        check(memory != MAP_FAILED, "mmap");
        slots_ = static_cast<Slot*>(memory);
    }

    void push(std::uint64_t message) {
        Slot& slot = slots_[count_++ % slots];
        slot.message = message;
        slot.count.store(count_, std::memory_order_release);
    }

    std::uint64_t pop() {
        const Slot& slot = slots_[count_++ % slots];
        while (slot.count.load(std::memory_order_acquire) != count_) continue;
        return slot.message;
    }

private:
    static constexpr std::size_t slots = 2048;

    struct alignas(64) Slot {
        std::atomic<std::uint64_t> count;
        std::uint64_t message;
    };

    Slot* slots_;
    std::uint64_t count_ = 0;
};

void measure_ring() {
    constexpr int burst = 256;
    constexpr std::uint64_t answer = 1;
    Ring out;
    Ring back;
    const Server server([&] {
        if (out.pop() == answer) back.push(0);
    });
    const auto round_trip = [&] {
        out.push(answer);
        back.pop();
    };
    const double latency = median_seconds(round_trip) / 2;
    const double per_burst = median_seconds([&] {
        for (int i = 1; i < burst; ++i) out.push(0);
        round_trip();
    });
    fmt::print("{{\"latency\": {:.3f}, \"rate\": {:.1f}}}\n", latency * 1e6, burst / per_burst / 1e6);
}

sockaddr_in address_of(int host) {
    return {.sin_family = AF_INET, .sin_port = htons(7471), .sin_addr = {htonl(0x0a4d0001 + host)}};
}

/// A socket on that host, connected to the other, which sends and receives GSO batches of full datagrams.
int open_socket(int host, const std::string& netns, int datagram_size) {
    const int space = open(("/run/netns/" + netns).c_str(), O_RDONLY | O_CLOEXEC);
    check(space >= 0 && setns(space, CLONE_NEWNET) == 0, "entering the namespace");
    const int socket = ::socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    const sockaddr_in own = address_of(host);
    const sockaddr_in other = address_of(1 - host);
    check(bind(socket, reinterpret_cast<const sockaddr*>(&own), sizeof own) == 0, "bind");
    check(connect(socket, reinterpret_cast<const sockaddr*>(&other), sizeof other) == 0, "connect");
    const auto set = [&](int level, int name, int value) {
        check(setsockopt(socket, level, name, &value, sizeof value) == 0, "setsockopt");
    };
    set(SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20);
    set(SOL_UDP, UDP_SEGMENT, datagram_size);
    set(SOL_UDP, UDP_GRO, 1);
    return socket;
}

std::size_t receive(int socket, std::span<char> buffer) {
    for (;;) {
        const ssize_t size = recv(socket, buffer.data(), buffer.size(), 0);
        if (size >= 0) return size;
    }
}

void measure_udp(const std::string& netns_0, const std::string& netns_1) {
    constexpr std::size_t datagram_size = 9000 - 28;
    constexpr std::size_t run = 7 * datagram_size;
    constexpr std::size_t runs = (8 << 20) / run;
    constexpr std::size_t small = 8;
    const int near = open_socket(0, netns_0, datagram_size);
    const int far = open_socket(1, netns_1, datagram_size);
    std::vector<char> memory(runs * run);

    // GSO batches are received one after another in memory, and only a small datagram is answered.
    std::size_t next = 0;
    const Server server([&] {
        const std::span<char> place = std::span(memory).subspan(next++ % runs * run, run);
        if (receive(far, place) == small) send(far, place.data(), small, 0);
    });
    const auto round_trip = [&] {
        send(near, memory.data(), small, 0);
        receive(near, memory);
    };
    const double latency = median_seconds(round_trip) / 2;
    const double per_window = median_seconds([&] {
        for (std::size_t i = 0; i < runs; ++i) send(near, &memory[i * run], run, 0);
        round_trip();
    });
    fmt::print("{{\"latency\": {:.3f}, \"bandwidth\": {:.0f}}}\n", latency * 1e6,
               static_cast<double>(memory.size()) / per_window / 1e6);
}

}  // namespace

int main(int argc, char** argv) {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    try {
        alarm(patience_in_seconds);
        if (arguments.size() == 1 && arguments[0] == "ring") {
            measure_ring();
        } else if (arguments.size() == 3 && arguments[0] == "udp") {
            measure_udp(arguments[1], arguments[2]);
        } else {
            throw std::runtime_error("usage: floor ring | floor udp NETNS_0 NETNS_1");
        }
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "floor: %s\n", error.what());
        return 1;
    }
}
