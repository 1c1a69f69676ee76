// Some limits of docs/promises.md that no link has a part in. Each is reached, and one step more is refused.
#include <gtest/gtest.h>

#include <braid/braid.hpp>

#include "tests/support/errors.hpp"

namespace braid {
namespace {

/// An endpoint whose peer never polls, so that nothing posted ever ends.
class Limits : public testing::Test {
protected:
    ~Limits() override { endpoint.close(Timeout::zero()); }

    static Domain open_domain() { return Domain({.devices = "udp:lo", .progress = Progress::manual}); }

    Domain peers_domain = open_domain();
    AddressTable peers_table{peers_domain};
    CompletionQueue peers_queue{peers_domain};
    Endpoint silent{peers_table, peers_queue};

    std::vector<std::byte> buffer = std::vector<std::byte>(max_inject_size + 1);
    Domain domain = open_domain();
    AddressTable table{domain};
    CompletionQueue queue{domain};
    Endpoint endpoint{table, queue, {.transmit_depth = max_transmit_depth}};
    const PeerId peer = table.insert(silent.address());
};

TEST_F(Limits, ATransferOfMoreThan128TiB) {
    // A refusal looks at the size alone.
    const Bytes huge(buffer.data(), (std::uint64_t{128} << 40) + 1);
    EXPECT_EQ(endpoint.send(peer, huge), Status::too_large);
    EXPECT_EQ(endpoint.write(peer, huge, {}), Status::too_large);
    EXPECT_EQ(endpoint.read(peer, huge, {}), Status::too_large);
    EXPECT_EQ(endpoint.read(peer, huge.subspan(1), {}), Status::ok);
}

TEST_F(Limits, AnInjectOfMoreThan4KiB) {
    EXPECT_EQ(endpoint.inject(peer, Bytes(buffer).first(4096)), Status::ok);
    EXPECT_EQ(endpoint.inject(peer, Bytes(buffer).first(4097)), Status::too_large);
}

TEST_F(Limits, MoreThan64MiBOfInjectedBytes) {
    std::size_t held = 0;
    Status status{};
    while ((status = endpoint.inject(peer, Bytes(buffer).first(4096))) == Status::ok) held += 4096;
    EXPECT_EQ(status, Status::again);
    EXPECT_EQ(held, 64U << 20);
    EXPECT_EQ(endpoint.send(peer, buffer), Status::ok) << "a send that copies nothing is not held back";
}

TEST_F(Limits, MoreThan65536OperationsUnderWay) {
    std::size_t accepted = 0;
    Status status{};
    while ((status = endpoint.send(peer, buffer)) == Status::ok && accepted <= max_transmit_depth) ++accepted;
    EXPECT_EQ(status, Status::again);
    EXPECT_EQ(accepted, 65'536U);

    const auto open_deeper = [&] { const Endpoint deeper(table, queue, {.transmit_depth = 65'537}); };
    EXPECT_EQ(test::error_of(Status::invalid_argument, open_deeper),
              "transmit_depth is 65537; it must be from 1 to 65536");
}

}  // namespace
}  // namespace braid
