// rpc-threads: the rate of 32-byte calls with two threads, as a ratio to that with one, on BRAID_DEVICES.
//
// Each thread has a domain, and is both the server and its client, so that two cores are enough. The servers
// share one port. The same ratio for a loop that only computes shows what the machine allows.

#include <fmt/core.h>

#include <algorithm>
#include <barrier>
#include <numeric>
#include <thread>

#include <braid/rpc.hpp>

namespace {

using namespace braid;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto duration = 300ms;
constexpr int pairs = 11;
constexpr int window = 16;

struct Worker {
    explicit Worker(const Address& port) : server(domain, {.listen = port, .share_port = true}) {
        server.handle(0, [](rpc::Request request) { request.reply(request.bytes()); });
    }

    /// Returns how many calls it has made.
    std::uint64_t call_once_around() {
        const std::array<std::byte, 32> request{};
        int answered = 0;
        const auto count = [&](const rpc::Reply& reply) {
            if (reply.status != Status::ok) throw Error(reply.status, describe(reply.status));
            ++answered;
        };
        for (int i = 0; i < window; ++i) {
            if (client.call(peer, 0, request, 10s, count) != Status::ok)
                throw std::runtime_error("a call was refused");
        }
        while (answered < window) {
            server.poll();
            client.poll();
        }
        return window;
    }

    Domain domain;
    rpc::Node server;
    rpc::Node client{domain};
    PeerId peer = client.peers().insert(server.address());
};

std::uint64_t compute() {
    volatile std::uint64_t state = 1;
    for (int i = 0; i < 10'000; ++i) state = state * 6364136223846793005 + 1;
    return 1;
}

/// Work in a second, with `step(thread)` running on so many threads.
template <class Step>
double rate(int threads, Step step) {
    std::vector<std::uint64_t> done(threads);
    std::barrier start(threads);
    std::vector<std::jthread> running;
    running.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
        running.emplace_back([&, thread] {
            start.arrive_and_wait();
            std::uint64_t count = 0;
            for (const auto end = Clock::now() + duration; Clock::now() < end;) count += step(thread);
            done[thread] = count;
        });
    }
    running.clear();
    return static_cast<double>(std::reduce(done.begin(), done.end())) / (duration / 1.0s);
}

template <class Step>
void compare(const char* name, Step step) {
    std::vector<std::pair<double, double>> results;
    for (int i = 0; i < pairs; ++i) {
        const double alone = rate(1, step);
        results.emplace_back(rate(2, step) / alone, alone);
    }
    std::ranges::sort(results);
    fmt::print("{}: two threads reach {:.2f} times one ({:.2f} to {:.2f}), which does {:.0f} a second\n",
               name, results[pairs / 2].first, results.front().first, results.back().first,
               results[pairs / 2].second);
}

}  // namespace

int main() try {
    Worker first(Address::parse("127.0.0.1:0"));
    const std::string address = first.server.address().to_string();
    Worker second(Address::parse(address.substr(0, address.find('/'))));
    compare("calls", [&](int thread) { return (thread == 0 ? first : second).call_once_around(); });
    compare("computing", [](int /*thread*/) { return compute(); });
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}
