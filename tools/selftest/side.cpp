#include "tools/selftest/side.hpp"

#include <fmt/core.h>

#include <csignal>

#include "tools/cuda.hpp"

namespace braid::tools::selftest {
namespace {

using namespace std::chrono_literals;
using Kind = Record::Kind;

/// Waits are this short so that a device with broken interrupts fails only the checks on waiting.
constexpr Timeout max_sleep = 1ms;

Settings settings_for(const Check& check, const Setup& setup) {
    Settings settings = setup.settings;
    // Within the limit, so that silence is reported by Braid, with its cause.
    settings.peer_timeout = std::chrono::milliseconds(setup.limit) / (check.has_short_timeout ? 30 : 2);
    settings.progress = check.has_progress_thread ? Progress::automatic : Progress::manual;
    settings.threading = check.has_threads ? Threading::safe : Threading::single;
    return settings;
}

/// Returns why this process cannot use a GPU, or nothing.
std::string open_gpu() {
    try {
        cuda::open();
    } catch (const std::runtime_error& error) {
        return error.what();
    }
    return {};
}

}  // namespace

Side::Side(const Check& check, const Setup& setup, ControlChannel& channel)
    : domain(settings_for(check, setup)),
      peers(domain),
      queue(domain),
      endpoint(peers, queue, {.unexpected_bytes = pool_size}),
      setup_(setup),
      channel_(channel),
      deadline_(Clock::now() + setup.limit) {}

void Side::run(const Check& check, const Setup& setup, ControlChannel& channel) {
    try {
        // Before the endpoint opens, which then takes the NICs that are nearest to the GPU.
        const std::string obstacle = check.needs_gpu ? open_gpu() : "";
        if (!obstacle.empty()) channel.send({Kind::skip, obstacle});
        Side side(check, setup, channel);
        side.introduce();
        const bool peer_skips = check.needs_gpu && side.meet(obstacle.empty() ? 0 : 1) != 0;
        if (obstacle.empty() && !peer_skips) check.body(side);
        if (!check.loses_its_peer) side.expect_idle();
        side.report_counters();
    } catch (const std::exception& error) {
        channel.send({Kind::failure, error.what()});
        _exit(1);
    }
    channel.send({Kind::success});
    _exit(0);
}

void Side::introduce(Where where) {
    channel_.send({Kind::word, endpoint.address().to_string()});
    until("the other side's address", [&] { return !words_.empty(); }, where);
    peer = peers.insert(Address::parse(take_word()));
}

void Side::expect_idle(Where where) {
    meet(0, where);
    const auto is_idle = [&] {
        const Statistics held = endpoint.statistics();
        return held.pending_operations == 0 && held.unexpected_messages == 0;
    };
    until("the endpoint to hold no operation and no message", is_idle, where);
    expect(completions_.empty() && queue.wait(0s) == Status::timed_out, "there is a completion too many",
           where);
    meet(0, where);
}

void Side::report_counters() {
    const Statistics statistics = endpoint.statistics();
    for (const LinkStatistics& link : statistics.links) {
        std::map<std::string, std::uint64_t> counters = link.driver;
        counters.insert({{"packets_sent", link.packets_sent},
                         {"packets_received", link.packets_received},
                         {"packets_resent", link.packets_resent},
                         {"dropped_malformed", link.dropped_malformed},
                         {"rdma_bytes_read", link.rdma_bytes_read},
                         {"rdma_bytes_written", link.rdma_bytes_written}});
        if (&link == statistics.links.data()) {
            counters.insert({{"cache_hits", statistics.registrations.hits},
                             {"cache_misses", statistics.registrations.misses},
                             {"one_sided_operations", statistics.one_sided_operations},
                             {"staged_bytes", statistics.staged_bytes}});
        }
        for (const auto& [name, value] : counters) {
            if (value != 0) channel_.send({Kind::count, fmt::format("{} {} {}", link.device, name, value)});
        }
    }
}

void Side::fail(const std::string& what, Where where) {
    const std::string_view path = where.file_name();
    channel_.send(
        {Kind::failure, fmt::format("{} ({}:{})", what, path.substr(path.rfind('/') + 1), where.line())});
    report_counters();
    _exit(1);
}

void Side::die() {
    report_counters();
    channel_.send({Kind::success});
    raise(SIGKILL);
    _exit(1);
}

void Side::expect(bool holds, const char* otherwise, Where where) {
    if (!holds) fail(otherwise, where);
}

void Side::expect_status(Status status, Status wanted, Where where) {
    if (status == wanted) return;
    if (wanted == Status::ok) fail(describe(status), where);
    fail(fmt::format("got \"{}\" in place of \"{}\"", describe(status), describe(wanted)), where);
}

void Side::expect_bytes(const Buffer& buffer, ConstBytes wanted, Where where) {
    const std::string difference = buffer.difference_from(wanted);
    if (!difference.empty()) fail(difference, where);
}

void Side::expect_from_peer(const Buffer& buffer, std::uint64_t number, Where where) {
    expect_bytes(buffer, source_of_peer(buffer.size(), number).bytes(), where);
}

/// True if the other side has sent a value. Fails at the deadline, or if the other side has failed.
bool Side::listen(const char* awaited, Where where) {
    if (Clock::now() >= deadline_) fail(fmt::format("time ran out in the wait for {}", awaited), where);
    const std::optional<Record> record = channel_.take();
    if (!record) return false;
    if (record->kind != Kind::word)
        fail(fmt::format("stopped by the other side's failure, in the wait for {}", awaited), where);
    words_.push_back(record->text);
    return true;
}

std::string Side::take_word() {
    std::string word = std::move(words_.front());
    words_.pop_front();
    return word;
}

void Side::tell(std::uint64_t value) {
    channel_.send({Kind::word, std::to_string(value)});
}

std::uint64_t Side::hear(Where where) {
    until("the other side", [&] { return !words_.empty(); }, where);
    return std::stoull(take_word());
}

std::uint64_t Side::hear_without_polling(Where where) {
    while (words_.empty()) {
        if (!listen("the other side", where)) ControlChannel::await({&channel_}, deadline_);
    }
    return std::stoull(take_word());
}

std::uint64_t Side::meet(std::uint64_t value, Where where) {
    tell(value);
    return hear(where);
}

void Side::until(const char* awaited, const std::function<bool()>& condition, Where where) {
    while (!condition()) {
        if (listen(awaited, where) || queue.wait(max_sleep) != Status::ok) continue;
        std::array<Completion, 64> batch;
        completions_.insert(completions_.end(), batch.begin(), batch.begin() + queue.poll(batch));
    }
}

void Side::linger(Where where) {
    const auto end = Clock::now() + 100ms;
    until("a pause to end", [&] { return Clock::now() >= end; }, where);
}

Status Side::try_post(const std::function<Status()>& attempt, Where where) {
    Status status{};
    const auto is_decided = [&] {
        status = attempt();
        return status != Status::again;
    };
    until("room to post", is_decided, where);
    return status;
}

void Side::post(const std::function<Status()>& attempt, Where where) {
    expect_status(try_post(attempt, where), Status::ok, where);
}

Status Side::outcome(const std::function<Status()>& attempt, Where where) {
    const Status status = try_post(attempt, where);
    return status == Status::ok ? next(where).status : status;
}

void Side::send(ConstBytes message, PostOptions options, Where where) {
    options.quiet = true;
    post([&] { return endpoint.send(peer, message, options); }, where);
}

void Side::receive(Buffer& buffer, const ReceiveOptions& options, Where where) {
    post([&] { return endpoint.receive(buffer.bytes(), options); }, where);
}

Completion Side::next(Where where) {
    until("a completion", [&] { return !completions_.empty(); }, where);
    const Completion completion = completions_.front();
    completions_.pop_front();
    return completion;
}

Completion Side::complete(Where where) {
    const Completion completion = next(where);
    expect_status(completion.status, Status::ok, where);
    return completion;
}

void Side::flush(Where where) {
    Status status{};
    const auto is_over = [&] {
        status = endpoint.flush(10 * max_sleep);
        return status != Status::timed_out;
    };
    until("a flush", is_over, where);
    expect_status(status, Status::ok, where);
}

void Side::exchange(std::size_t size, std::uint64_t number, Where where) {
    const Buffer message = source(size, number);
    Buffer sink(size);
    receive(sink, {}, where);
    send(message.bytes(), {}, where);
    const Completion received = complete(where);
    if (received.length != size)
        fail(fmt::format("a message of {} B arrived as {} B", size, received.length), where);
    expect(received.peer == peer, "a message arrived from the wrong peer", where);
    expect_from_peer(sink, number, where);
    flush(where);
}

void Side::reopen(Where where) {
    expect_idle(where);
    expect(endpoint.close().empty(), "an idle endpoint reported failures as it closed", where);
    report_counters();
    endpoint = Endpoint(peers, queue, {.unexpected_bytes = pool_size});
    introduce(where);
}

}  // namespace braid::tools::selftest
