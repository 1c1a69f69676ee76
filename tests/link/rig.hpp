// Bare links on the hosts of a rig, all in this process.
//
// Host i opens the first of RIG_DEVICES_i (else BRAID_DEVICES) inside RIG_NETNS_i, with RIG_ENV_i set.
// RIG_SLOW stretches the time limits, and RIG_LOSSY says that the wire drops packets.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "driver/descriptor.hpp"
#include "driver/link.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/shell.hpp"

namespace braid::driver::rig {

using test::control;
using test::error_of;

using Payload = std::vector<std::byte>;
using Payloads = std::vector<Payload>;

/// Bytes that differ from seed to seed. From four bytes up, no two seeds give the same.
Payload pattern(std::size_t size, std::uint32_t seed);
Payloads patterns(std::size_t count, std::size_t size, std::uint32_t first_seed = 0);

/// One datagram for each payload, cut into head and body at a different place each time.
std::vector<Outgoing> datagrams(const Payloads& payloads, std::uint8_t path = 0);

/// Keeps the calling thread in a host's namespace.
class Visit {
public:
    explicit Visit(int host);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

private:
    Descriptor home_;
};

std::string devices_of(int host);
std::unique_ptr<Link> open_on(int host, const std::string& devices, std::optional<Locator> listen = {});
/// The message of the Error with which host 0 fails to open the devices.
std::string refusal(Status status, const std::string& devices);

/// Runs a shell command on a host, and fails the test if that fails.
void run_on(int host, const std::string& command);

/// Repeats `step` until it returns true. False if that takes too long.
bool eventually(const std::function<bool()>& step);

/// A link, its route to the other side, and all that it has reported.
struct Side {
    std::unique_ptr<Link> link{};
    Route route = 0;
    Payloads received{};
    std::size_t congested = 0;
    std::map<std::uint16_t, std::size_t> received_on{};  ///< How many, by Incoming::port.
    std::vector<SendResult> sent{};
    std::vector<RdmaResult> copied{};
    std::vector<RouteFailure> failed{};

    const Traits& traits() const { return link->traits(); }
    std::uint64_t counter(const std::string& name) const { return link->counters().at(name); }
    bool is_readable() const;
    void poll();
};

class LinkPair : public ::testing::Test {
protected:
    static constexpr std::uint32_t owner = 4711;

    /// Opens and connects both sides, and gets a first datagram across each way.
    void open(const std::string& devices_a, const std::string& devices_b,
              const std::optional<Locator>& listen_b = {});
    void connect(Side& from, const Locator& to, Route& route);

    void poll();
    /// Polls both sides until the condition holds.
    bool poll_until(const std::function<bool()>& done);
    /// Polls long enough for all packets in flight to arrive.
    void settle();

    /// Calls send() until the link has taken the whole batch.
    void send(Side& from, Route route, std::span<const Outgoing> batch);

    /// Gets every datagram across, resending on links that may lose them, and fails the test if anything else
    /// arrives. Returns how many were resent.
    std::size_t deliver(Side& from, Route route, Side& to, std::vector<Outgoing> batch);
    std::size_t deliver(Side& from, Side& to, const Payloads& payloads);

    std::uint32_t mtu() const { return std::min(a.traits().mtu, b.traits().mtu); }

    Side a;
    Side b;

private:
    std::set<Payload> ever_sent_;  ///< By deliver().
};

/// The devices that the rig names.
class Contract : public LinkPair {
protected:
    void SetUp() override { open(devices_of(0), devices_of(1)); }
};

}  // namespace braid::driver::rig
