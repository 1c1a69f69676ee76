// The parts of braid perf that its figures and its data check rest on.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/hosts.hpp"
#include "tools/perf/braid_channel.hpp"
#include "tools/perf/client.hpp"
#include "tools/perf/flows.hpp"
#include "tools/perf/server.hpp"
#include "tools/sizes.hpp"
#include "tools/text.hpp"

namespace braid::tools::perf {
namespace {

using Sizes = std::vector<std::uint64_t>;

/// Flips a bit in the middle of one message, RMA or atomic, on its way out or as it comes in.
class DamagingChannel : public BraidChannel {
public:
    using BraidChannel::BraidChannel;

    void send(Lane lane, ConstBytes message, Request& request) override {
        if (lane == Lane::data) damage_once(message);
        BraidChannel::send(lane, message, request);
    }

    void write(ConstBytes source, Place target, Request& request) override {
        damage_once(source);
        BraidChannel::write(source, target, request);
    }

    void read(Bytes sink, Place source, Request& request) override {
        BraidChannel::read(sink, source, request);
        wait(request);
        damage_once(sink);
    }

    void atomic(AtomicKind kind, AtomicWords& words, Place target, Request& request) override {
        BraidChannel::atomic(kind, words, target, request);
        wait(request);
        damage_once(std::as_bytes(std::span(&words.fetched, 1)));
    }

    void write_batch(ConstBytes source, Place target, std::span<const Range> ranges,
                     Request& request) override {
        for (const Range& range : ranges) damage_once(source.subspan(range.local, range.length));
        BraidChannel::write_batch(source, target, ranges, request);
    }

    void advance_rpc() override {
        auto& serve = rpc_side().serve;
        if (serve && !std::exchange(has_wrapped_, true)) {
            serve = [this, inner = serve](rpc::Request& request) {
                damage_once(request.bytes());
                inner(request);
            };
        }
        BraidChannel::advance_rpc();
    }

private:
    void damage_once(ConstBytes bytes) {
        if (++operations_ == 2) const_cast<std::byte&>(bytes[bytes.size() / 2]) ^= std::byte{1};
    }

    int operations_ = 0;
    bool has_wrapped_ = false;
};

std::string failure_of(const Test& test, const Address& server) {
    SharedEndpoint shared(Settings::from_environment(), {}, true);
    DamagingChannel channel(shared, shared.connect(server));
    Client client(channel, {.iterations = 10});
    std::string failure;
    try {
        client.measure(test, 1000);
    } catch (const std::runtime_error& error) {
        failure = error.what();
    }
    client.finish();
    return failure;
}

TEST(DataCheck, OneFlippedBitFailsEveryTest) {
    for (const perf::Test& test : all_tests()) {
        if (test.needs_launcher()) continue;
        const auto client = [&](test::Host& host) {
            const std::string failure = failure_of(test, host.hear<Address>(1));
            EXPECT_EQ(failure, "the data check failed: 1 damaged in the " + std::string(test.name) +
                                   " test at 1000 B");
        };
        const auto server = [&](test::Host& host) {
            SharedEndpoint shared(Settings::from_environment(), {}, true);
            host.tell(0, shared.address());
            const PeerId peer = shared.accept();
            BraidChannel plain(shared, peer);
            DamagingChannel damaging(shared, peer);  // An RPC client has no channel, so damage the server's.
            serve(test.name == "rpc" ? damaging : plain);
        };
        test::run_hosts({client, server});
    }
}

// As with GPU memory, whose timed rounds are checked only when they are over.
TEST(DataCheck, OneFlippedBitShowsAfterAnUntimedCheck) {
    for (const perf::Test& test : all_tests()) {
        if (test.needs_launcher() || !test.takes_gpu_memory()) continue;
        const Plan plan{test.index(), Check::untimed, 1000, 2, 2, 0};
        test::run_hosts(2, [&](test::Host& host) {
            SharedEndpoint shared(Settings::from_environment(), {}, true);
            const PeerId peer = shared.insert(host.exchange(shared.address())[1 - host.index()]);
            DamagingChannel channel(shared, peer);
            BraidChannel plain(shared, peer);
            Workspace memory;
            if (host.index() == 1) return serve_round(plain, plan, memory);

            Round round(channel, plan, memory, Role::client);
            test.client(round);
            round.drain();
            EXPECT_EQ(round.damaged + channel.hear<std::uint64_t>(), 0U) << test.name;
            EXPECT_EQ(round.count_damaged_slots() + channel.hear<std::uint64_t>(), 1U) << test.name;
        });
    }
}

TEST(DataCheck, OneFlippedBitShowsInAStreamAmongRanks) {
    test::run_hosts(2, [](test::Host& host) {
        SharedEndpoint shared(Settings::from_environment(), {}, true);
        DamagingChannel channel(shared, shared.insert(host.exchange(shared.address())[1 - host.index()]));
        Flows flows(shared, {.check = Check::all, .size = 1000, .count = 10, .window = 4});
        Workspace out;
        Workspace in;
        flows.add_outflow(channel, host.index(), out);
        flows.add_inflow(channel, 1 - host.index(), in);
        flows.prepare();
        const Share share = flows.run(std::chrono::hours(1));
        EXPECT_EQ(share.sent, 10U);
        EXPECT_EQ(share.received, 10U);
        EXPECT_EQ(share.damaged, 1U);
    });
}

TEST(Fairness, IsJainsIndexOfTheSenders) {
    const Share receiver{.received = 40};
    const Share slow{.sent = 10, .seconds = 1};
    const Share fast{.sent = 30, .seconds = 1};
    EXPECT_DOUBLE_EQ((Result{.ranks = {receiver, slow, slow}}.fairness()), 1);
    EXPECT_DOUBLE_EQ((Result{.ranks = {receiver, slow, fast}}.fairness()), 0.8);
}

TEST(Names, AreEscapedAndSurvivePacking) {
    EXPECT_EQ(printable("zürich \033[2J \xc2\x9b \xff"), "zürich \ufffd[2J \ufffd\ufffd \ufffd");
    EXPECT_EQ(escape_html("<a b='c'>&\""), "&lt;a b=&#39;c&#39;&gt;&amp;&quot;");

    const Side side{
        .host = "a \"b\\\n", .devices = {{.name = " ", .numa_node = -1}}, .links = {{.bytes_sent = 7}}};
    const Side copy = Side::unpack(side.pack());
    EXPECT_EQ(copy.host, side.host);
    EXPECT_EQ(copy.devices.at(0).name, " ");
    EXPECT_EQ(copy.links.at(0).bytes_sent, 7U);
    EXPECT_THROW(Side::unpack("\"server\""), std::runtime_error);
}

TEST(DataCheck, SeesEveryByteOrBothEnds) {
    for (std::size_t size = 1; size <= 40; ++size) {
        std::vector<std::byte> message(size);
        Pattern(5, Check::all).fill(message);
        EXPECT_TRUE(Pattern(5, Check::all).is_in(message));
        EXPECT_TRUE(Pattern(5, Check::ends).is_in(message));
        EXPECT_FALSE(Pattern(6, Check::ends).is_in(message));
        for (std::size_t i = 0; i < size; ++i) {
            message[i] ^= std::byte{0x80};
            EXPECT_FALSE(Pattern(5, Check::all).is_in(message)) << i << " of " << size;
            const bool is_an_end = i == 0 || i == size - 1;
            EXPECT_FALSE(is_an_end && Pattern(5, Check::ends).is_in(message)) << i << " of " << size;
            message[i] ^= std::byte{0x80};
        }
    }
}

TEST(Percentiles, AreOfHalfRoundTripsByNearestRank) {
    std::vector<Clock::duration> round_trips;
    for (int i = 1000; i > 0; --i) round_trips.emplace_back(std::chrono::microseconds(2 * i));
    const Latency latency = Latency::of(round_trips, 0.5);
    EXPECT_EQ(latency.least, 1);
    EXPECT_EQ(latency.median, 500);
    EXPECT_EQ(latency.p99, 990);
    EXPECT_EQ(latency.p999, 999);
    EXPECT_EQ(latency.most, 1000);

    std::uint64_t samples = 0;
    for (const auto& [from, to, count] : latency.histogram) {
        EXPECT_EQ(count, std::min(std::ceil(to), 1001.0) - std::ceil(from)) << from;
        samples += count;
    }
    EXPECT_EQ(samples, 1000U);

    round_trips.resize(999);
    EXPECT_EQ(Latency::of(round_trips, 0.5).p999, std::nullopt);
    round_trips.resize(1);
    EXPECT_EQ(Latency::of(round_trips, 0.5).p99, std::nullopt);
}

TEST(SizeLists, TakeUnitsAndRanges) {
    EXPECT_EQ(parse_sizes(" 0, 7b ,4K,1 MiB,2gb, "), (Sizes{0, 7, 4096, 1 << 20, 2ull << 30}));
    EXPECT_EQ(parse_sizes("0:4,1k:3000"), (Sizes{0, 1, 2, 4, 1024, 2048, 3000}));
    EXPECT_EQ(parse_sizes("1:18446744073709551615").size(), 65u);
    for (const char* bad : {"", ",", "8,,9", "k", "-1", "1.5k", "4x", "8:4", "1:2:3", "17000000t"}) {
        EXPECT_THROW(parse_sizes(bad), std::runtime_error) << bad;
    }
    EXPECT_EQ(format_size(1500), "1500 B");
    EXPECT_EQ(format_size(3 << 20), "3 MiB");
}

}  // namespace
}  // namespace braid::tools::perf
