// message-instructions LEVEL PATTERN [IDLE_ENDPOINTS]: 8-byte tagged messages between two domains of one
// thread, through the C++ API, on BRAID_DEVICES. Under callgrind, counted_messages() holds all their calls.
// It prints how many messages that was, and the time for each. See count-local-instructions.
//
// LEVEL is inject, transmit or delivery. PATTERN is one-way or ping-pong.

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <deque>
#include <stdexcept>
#include <string_view>

#include <braid/braid.hpp>

namespace {

using namespace braid;

constexpr int warm_up_messages = 4000;
constexpr int counted_message_count = 20'000;

struct Side {
    // The progress thread would do uncounted work while valgrind stalls this one.
    Domain domain{{.progress = Progress::manual}};
    AddressTable table{domain};
    CompletionQueue queue{domain};
    Endpoint endpoint{table, queue};
    PeerId peer{};
    std::uint64_t in = 0;
    std::uint64_t out = 0;
    std::array<Completion, 4> completions{};
};

void need(bool holds) {
    if (!holds) [[unlikely]]
        throw std::runtime_error("an operation failed");
}

struct Calls {
    ReceiveOptions receive{.tag = 7};
    PostOptions send{.tag = 7};
    bool is_ping_pong = false;
    bool is_warm = false;  ///< Until the connection is established, both sides must poll.
};

/// In a ping-pong, a send's completion is collected with the reply.
[[gnu::always_inline]] inline void exchange(Side& first, Side& second, const Calls& calls, int messages) {
    Side* from = &first;
    Side* to = &second;
    std::size_t completed = 0;
    for (std::size_t sent = 1; sent <= static_cast<std::size_t>(messages); ++sent) {
        need(to->endpoint.receive(std::as_writable_bytes(std::span(&to->in, 1)), calls.receive) ==
             Status::ok);
        from->out = sent;
        need(from->endpoint.send(from->peer, std::as_bytes(std::span(&from->out, 1)), calls.send) ==
             Status::ok);
        do {
            if (!calls.is_warm) from->domain.poll();
            completed += to->queue.poll(to->completions);
        } while (to->in != sent);
        if (calls.is_ping_pong) {
            std::swap(from, to);
        } else {
            while (completed < 2 * sent) {
                completed += from->queue.poll(from->completions);
                if (completed < 2 * sent) to->domain.poll();
            }
        }
    }
    while (completed < 2 * static_cast<std::size_t>(messages)) {
        completed += first.queue.poll(first.completions) + second.queue.poll(second.completions);
    }
}

[[gnu::noinline]] void counted_messages(Side& first, Side& second, const Calls& calls) {
    exchange(first, second, calls, counted_message_count);
}

Level parse_level(std::string_view name) {
    if (name == "inject") return Level::inject;
    if (name == "transmit") return Level::transmit;
    if (name == "delivery") return Level::delivery;
    throw std::runtime_error("the level is inject, transmit or delivery");
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc < 3) throw std::runtime_error("usage: message-instructions LEVEL PATTERN [IDLE_ENDPOINTS]");
    Side first;
    Side second;
    first.peer = first.table.insert(second.endpoint.address());
    second.peer = second.table.insert(first.endpoint.address());
    std::deque<Endpoint> idle;
    for (int i = argc > 3 ? std::stoi(argv[3]) : 0; i > 0; --i) {
        idle.emplace_back(first.table, first.queue);
        idle.emplace_back(second.table, second.queue);
    }

    Calls calls{.is_ping_pong = std::string_view(argv[2]) == "ping-pong"};
    calls.send.level = parse_level(argv[1]);
    exchange(first, second, calls, warm_up_messages);
    calls.is_warm = true;
    const auto start = std::chrono::steady_clock::now();
    counted_messages(first, second, calls);
    const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
    fmt::print("{} messages, {} ns each\n", counted_message_count, elapsed.count() / counted_message_count);

    // Neither polls while the other closes, so there is nothing to wait for.
    first.endpoint.close({});
    second.endpoint.close({});
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}
