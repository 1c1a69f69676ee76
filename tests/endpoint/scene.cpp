#include "tests/endpoint/scene.hpp"

#include <sys/socket.h>

#include <cstdlib>
#include <fstream>

namespace braid::test {
namespace {

bool holds_nothing(const Statistics& held) {
    return held.pending_operations == 0 && held.unexpected_messages == 0 && held.unexpected_bytes == 0 &&
           held.packets_in_flight == 0 && held.buffer_bytes == 0;
}

void expect_nothing_left(Node& node) {
    const Clock::time_point deadline = Clock::now() + patience() / 3;
    while (!holds_nothing(node.endpoint.statistics()) && Clock::now() < deadline) node.queue.wait(1ms);
    const Statistics held = node.endpoint.statistics();
    EXPECT_TRUE(holds_nothing(held)) << "left over: " << held.pending_operations << " operations, "
                                     << held.unexpected_messages << " messages of " << held.unexpected_bytes
                                     << " bytes, " << held.packets_in_flight << " packets, "
                                     << held.buffer_bytes << " bytes of buffers";
    const Completion extra = node.queue.next(0s);
    EXPECT_EQ(extra.status, Status::timed_out) << "a completion is left over, context " << extra.context;
}

}  // namespace

Domain Scene::domain() const {
    Settings settings = Settings::from_environment();
    settings.threading = threading;
    settings.progress = progress;
    settings.peer_timeout = peer_timeout.value_or(scaled(settings.peer_timeout));
    return Domain(settings);
}

void run_nodes(const std::vector<Role>& roles, const Scene& scene) {
    const auto body = [&](Host& host) {
        Node node(host, scene.endpoint, scene.domain());
        roles[host.index()](node);
        node.poll_while_waiting();
        host.barrier();
        expect_nothing_left(node);
        host.barrier();
    };
    run_hosts(static_cast<int>(roles.size()), body, scene.hosts);
}

void run_nodes(int count, const Role& role, const Scene& scene) {
    run_nodes(std::vector<Role>(count, role), scene);
}

void stand_by(Node& /*node*/) {}

std::chrono::milliseconds short_timeout() {
    return scaled(500ms);
}

std::vector<Completion> collect(Node& node, std::size_t count, Where where) {
    std::vector<Completion> all(count);
    for (std::size_t taken = 0; taken < count; ++taken) {
        const Completion completion = node.next(where);
        const std::size_t number = number_of(completion);
        if (number >= count || all[number].context != nullptr) {
            GTEST_FAIL_AT(where.file_name(), where.line())
                << "context " << number << " is unknown or ended twice, with " << completion.status;
        }
        all[number] = completion;
    }
    return all;
}

Status outcome(CompletionQueue& queue, Status posted) {
    return posted == Status::ok ? queue.next(patience()).status : posted;
}

void await_unexpected(Node& node, std::size_t count, Where where) {
    node.until([&] { return node.endpoint.statistics().unexpected_messages >= count; }, where);
}

void greet(Node& node, int other, Where where) {
    constexpr std::uint64_t greeting = 0x6772656574;
    node.post_receive({}, {.tag = greeting, .from = peer(other)}, where);
    node.post_send(other, {}, {.tag = greeting}, where);
    node.complete(2, where);
}

MemoryRegion expose(Domain& domain, Bytes memory, std::uint64_t key, Service service) {
    return {
        domain,
        memory,
        {.remote_read = true, .remote_write = true, .key = key, .one_sided = service == Service::one_sided}};
}

void learn_keys(Node& node, std::uint64_t key) {
    std::byte first{};
    outcome(node.queue, node.endpoint.write(peer(1), ConstBytes{}, {key, 0}));
    outcome(node.queue, node.endpoint.read(peer(1), Bytes{}, {key, 0}));
    outcome(node.queue, node.endpoint.read(peer(1), Bytes(&first, 1), {key, 0}));
}

void run_against_region(std::size_t size, const std::function<void(Node&, Bytes)>& initiator,
                        const Scene& scene) {
    const Mapping memory(size, Mapping::Sharing::across_fork);
    const auto initiate = [&](Node& node) {
        node.host.await(1);
        if (scene.service == Service::one_sided) learn_keys(node, region_key);
        initiator(node, memory);
        node.host.notify(1);
    };
    const auto serve = [&](Node& node) {
        const MemoryRegion region = expose(node.domain, memory, region_key, scene.service);
        node.host.notify(0);
        while (!node.host.has_news(0)) node.queue.wait(2ms);
    };
    run_nodes({initiate, serve}, scene);
}

testing::AssertionResult is_peer_failure(Status status) {
    if (status == Status::peer_closed || status == Status::peer_died || status == Status::peer_timed_out ||
        status == Status::peer_restarted || status == Status::peer_reset || status == Status::unreachable) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << status << " does not say that the peer is gone";
}

Error error_of(const std::function<void()>& call, Where where) {
    try {
        call();
    } catch (const Error& error) {
        return error;
    }
    ADD_FAILURE_AT(where.file_name(), where.line()) << "no Error was thrown";
    return {Status::ok, ""};
}

Address any_port() {
    // Outside a namespace, the best interface would be the machine's own.
    return Address::parse(std::getenv("RIG_NETNS_0") != nullptr ? "0.0.0.0:0" : "127.0.0.1:0");
}

Address bare(const Address& address) {
    sockaddr_storage socket{};
    EXPECT_NE(address.to_socket(socket), 0U) << address << " has no IP address";
    return Address::from_socket(reinterpret_cast<const sockaddr&>(socket));
}

std::chrono::nanoseconds cpu_time(clockid_t clock) {
    timespec time{};
    ::clock_gettime(clock, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::size_t process_status(const std::string& field) {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(field + ":")) return std::stoul(line.substr(field.size() + 1));
    }
    throw std::runtime_error("/proc/self/status has no " + field);
}

std::size_t private_memory() {
    return process_status("RssAnon") * kib;
}

}  // namespace braid::test
