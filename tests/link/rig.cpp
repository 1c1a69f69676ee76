#include "tests/link/rig.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "driver/selection.hpp"
#include "driver/text.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::string setting(const std::string& name, int host) {
    return environment((name + '_' + std::to_string(host)).c_str());
}

Clock::time_point deadline_in(Duration wait) {
    return Clock::now() + wait * parse_number(environment("RIG_SLOW")).value_or(1);
}

Payload joined(const Outgoing& datagram) {
    Payload whole(datagram.head.begin(), datagram.head.end());
    whole.insert(whole.end(), datagram.body.begin(), datagram.body.end());
    return whole;
}

template <class Item>
void append(std::vector<Item>& all, std::span<const Item> more) {
    all.insert(all.end(), more.begin(), more.end());
}

}  // namespace

Payload pattern(std::size_t size, std::uint32_t seed) {
    Payload bytes(size);
    std::uint32_t word = seed;
    for (std::size_t at = 0; at < size; at += sizeof word) {
        std::memcpy(&bytes[at], &word, std::min(sizeof word, size - at));
        word = word * 1'664'525 + 1'013'904'223;
    }
    return bytes;
}

Payloads patterns(std::size_t count, std::size_t size, std::uint32_t first_seed) {
    Payloads all;
    for (std::uint32_t i = 0; i < count; ++i) all.push_back(pattern(size, first_seed + i));
    return all;
}

std::vector<Outgoing> datagrams(const Payloads& payloads, std::uint8_t path) {
    constexpr std::array<std::size_t, 5> cuts = {24, 0, 61, SIZE_MAX, 1};
    std::vector<Outgoing> batch;
    for (const ConstBytes payload : payloads) {
        const std::size_t cut = std::min(cuts[batch.size() % cuts.size()], payload.size());
        batch.push_back({.head = payload.first(cut), .body = payload.subspan(cut), .path = path});
    }
    return batch;
}

Visit::Visit(int host) {
    const std::string name = setting("RIG_NETNS", host);
    if (name.empty()) return;
    home_ = Descriptor(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
    const Descriptor target(::open(("/run/netns/" + name).c_str(), O_RDONLY | O_CLOEXEC));
    if (setns(target.get(), CLONE_NEWNET) != 0) throw std::runtime_error("cannot enter " + name);
}

Visit::~Visit() {
    if (home_) setns(home_.get(), CLONE_NEWNET);
}

std::string devices_of(int host) {
    const std::string own = setting("RIG_DEVICES", host);
    const std::string devices = own.empty() ? environment("BRAID_DEVICES") : own;
    if (devices.empty()) throw std::runtime_error("set BRAID_DEVICES, or RIG_DEVICES_0 and RIG_DEVICES_1");
    return std::string(split(devices, ',')[0]);
}

std::unique_ptr<Link> open_on(int host, const std::string& devices, std::optional<Locator> listen) {
    const std::string variables = setting("RIG_ENV", host);
    for (const std::string_view variable : split(variables, ' ')) {
        const std::size_t equals = variable.find('=');
        if (equals == std::string_view::npos) continue;
        setenv(std::string(variable.substr(0, equals)).c_str(),
               std::string(variable.substr(equals + 1)).c_str(), 1);
    }
    const Visit visit(host);
    return select_devices(all_drivers(), devices, listen).links.at(0).open({listen});
}

std::string refusal(Status status, const std::string& devices) {
    return error_of(status, [&] { open_on(0, devices); });
}

void run_on(int host, const std::string& command) {
    const Visit visit(host);
    test::shell(command);
}

bool eventually(const std::function<bool()>& step) {
    const auto deadline = deadline_in(20s);
    for (unsigned round = 0; !step(); ++round) {
        if (Clock::now() > deadline) return false;
        if (round > 100) std::this_thread::sleep_for(100us);  // A device model needs the processor too.
    }
    return true;
}

bool Side::is_readable() const {
    pollfd watch{.fd = link->descriptor(), .events = POLLIN};
    return ::poll(&watch, 1, 0) == 1;
}

void Side::poll() {
    if (!link) return;
    const Events events = link->poll();
    for (const Incoming& datagram : events.received) {
        EXPECT_LE(datagram.bytes.size(), traits().mtu);
        received.emplace_back(datagram.bytes.begin(), datagram.bytes.end());
        congested += datagram.congested;
        ++received_on[datagram.port];
    }
    append(sent, events.sent);
    append(copied, events.copied);
    append(failed, events.failed);
}

void LinkPair::open(const std::string& devices_a, const std::string& devices_b,
                    const std::optional<Locator>& listen_b) {
    a = {.link = open_on(0, devices_a)};
    b = {.link = open_on(1, devices_b, listen_b)};
    ASSERT_NO_FATAL_FAILURE(connect(a, b.traits().locator, a.route));
    ASSERT_NO_FATAL_FAILURE(connect(b, a.traits().locator, b.route));
    deliver(a, b, {pattern(13, 0xa)});
    deliver(b, a, {pattern(13, 0xb)});
    ASSERT_FALSE(HasFailure());
    settle();
    a.received.clear();
    b.received.clear();
}

void LinkPair::connect(Side& from, const Locator& to, Route& route) {
    ASSERT_GT(from.link->affinity(to), 0);
    Status status = Status::again;
    poll_until([&] { return (status = from.link->connect(to, owner, route)) != Status::again; });
    ASSERT_EQ(status, Status::ok);
}

void LinkPair::poll() {
    a.poll();
    b.poll();
}

bool LinkPair::poll_until(const std::function<bool()>& done) {
    return eventually([&] {
        poll();
        return done();
    });
}

void LinkPair::settle() {
    const auto end = deadline_in(20ms);
    unsigned rounds = 0;
    poll_until([&] { return ++rounds > 200 && Clock::now() > end; });
}

void LinkPair::send(Side& from, Route route, std::span<const Outgoing> batch) {
    EXPECT_TRUE(poll_until([&] {
        if (!batch.empty()) batch = batch.subspan(from.link->send(route, batch));
        return batch.empty();
    })) << "the link takes no more";
}

std::size_t LinkPair::deliver(Side& from, Route route, Side& to, std::vector<Outgoing> batch) {
    const auto give_up = deadline_in(20s);
    const std::size_t count = batch.size();
    std::size_t sends = 0;
    while (!batch.empty() && Clock::now() < give_up) {
        std::map<Payload, Outgoing> awaited;
        for (const Outgoing& datagram : batch) {
            awaited[joined(datagram)] = datagram;
            ever_sent_.insert(joined(datagram));
        }
        send(from, route, batch);
        sends += batch.size();

        const bool wire_drops = !environment("RIG_LOSSY").empty();
        const auto resend_at = deadline_in(wire_drops ? 20ms : 1s);
        poll_until([&] {
            for (const Payload& payload : std::exchange(to.received, {})) {
                EXPECT_TRUE(ever_sent_.contains(payload))
                    << "nobody sent these " << payload.size() << " bytes";
                awaited.erase(payload);
            }
            return awaited.empty() || Clock::now() > resend_at;
        });
        batch.clear();
        for (const auto& [payload, datagram] : awaited) batch.push_back(datagram);
    }
    EXPECT_TRUE(batch.empty()) << batch.size() << " of " << count << " datagrams never arrived";
    return sends - count;
}

std::size_t LinkPair::deliver(Side& from, Side& to, const Payloads& payloads) {
    return deliver(from, from.route, to, datagrams(payloads));
}

}  // namespace braid::driver::rig
