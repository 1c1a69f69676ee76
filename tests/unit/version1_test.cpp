// Stored packets and addresses of release 0.1.0, and how an endpoint treats them. See tests/data/wire-v1.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <fstream>

#include <braid/braid.hpp>

#include "datapath/wire/probe.hpp"
#include "driver/descriptor.hpp"
#include "tests/support/log.hpp"
#include "tests/unit/hex.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using Datagram = std::vector<std::byte>;

TEST(Version1, StoredAddressesStillParse) {
    std::ifstream file(STORED_DATA "/addresses.txt");
    int count = 0;
    for (std::string text, digits; file >> text >> digits; ++count) {
        EXPECT_EQ(hex(Address::parse(text).bytes()), digits);
        EXPECT_EQ(Address::from_bytes(from_hex(digits)).to_string(), text);
    }
    EXPECT_EQ(count, 5);
}

/// The first packet of the stored capture: a hello with a message.
Datagram stored_hello() {
    constexpr std::size_t pcap_header_size = 24;
    constexpr std::size_t envelope_size = 84;
    std::ifstream file(STORED_DATA "/capture.pcap", std::ios::binary);
    const std::string content(std::istreambuf_iterator<char>(file), {});
    wire::Reader reader(bytes_of(content));
    reader.take(pcap_header_size);
    const auto [seconds, nanoseconds, size, whole_size] = reader.get<std::array<std::uint32_t, 4>>();
    reader.take(envelope_size);
    const ConstBytes packet = reader.take(size - envelope_size);
    return {packet.begin(), packet.end()};
}

/// An endpoint, and a socket on loopback that acts as version 1 does.
class Version1Peer : public testing::Test {
protected:
    void SetUp() override {
        sockaddr_in place{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t length = sizeof place;
        ASSERT_EQ(bind(socket_.get(), reinterpret_cast<sockaddr*>(&place), length), 0);
        ASSERT_EQ(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&place), &length), 0);
        old_peer = Address::from_socket(reinterpret_cast<sockaddr&>(place));
        set_log_level(LogLevel::warn);
    }

    void send_to_endpoint(ConstBytes datagram) {
        sockaddr_storage to{};
        const socklen_t length = endpoint.address().to_socket(to);
        const ssize_t sent = sendto(socket_.get(), datagram.data(), datagram.size(), 0,
                                    reinterpret_cast<sockaddr*>(&to), length);
        EXPECT_EQ(sent, std::ssize(datagram));
    }

    /// Version 1 drops every packet of version 2, and answers a probe with the head alone.
    void serve() {
        Datagram datagram(2048);
        const ssize_t size = recv(socket_.get(), datagram.data(), datagram.size(), MSG_DONTWAIT);
        if (size < 0 || !wire::is_probe(ConstBytes(datagram).first(size))) return;
        const auto question = wire::load<wire::ProbeHead>(datagram.data());
        const wire::ProbeHead answer{.kind = wire::ProbeKind::other_version,
                                     .oldest_version = 1,
                                     .version = 1,
                                     .id = question.id,
                                     .path = question.path};
        send_to_endpoint(std::as_bytes(std::span(&answer, 1)));
    }

    /// Runs both ends until the condition holds, or for 30 s. Returns what was logged.
    std::string log_until(const std::function<bool()>& condition) {
        const auto deadline = std::chrono::steady_clock::now() + 30s;
        return log_of([&] {
            while (!condition() && std::chrono::steady_clock::now() < deadline) {
                queue.wait(1ms);
                serve();
            }
        });
    }

    Domain domain{{.devices = "udp:lo", .peer_timeout = 60s, .progress = Progress::manual}};
    AddressTable table{domain};
    CompletionQueue queue{domain};
    Endpoint endpoint{table, queue};
    Address old_peer;

private:
    Descriptor socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

TEST_F(Version1Peer, ThatConnectsIsRefusedWithOneLineThatNamesBothVersions) {
    const Datagram hello = stored_hello();
    ASSERT_EQ(hello.at(0), std::byte{0xb1});
    for (int copy = 0; copy < 3; ++copy) send_to_endpoint(hello);
    const auto dropped = [&] { return endpoint.statistics().links.at(0).dropped_version; };
    const std::string log = log_until([&] { return dropped() == 3; });

    EXPECT_EQ(dropped(), 3U);
    EXPECT_EQ(endpoint.statistics().peers, 0U);
    EXPECT_EQ(std::ranges::count(log, '\n'), 1) << log;
    EXPECT_NE(log.find("wire version 1"), std::string::npos) << log;
    EXPECT_NE(log.find("speaks version 2"), std::string::npos) << log;
}

TEST_F(Version1Peer, FailsASendBeforeThePeerTimeoutAndBothVersionsAreLogged) {
    ASSERT_EQ(endpoint.send(table.insert(old_peer), bytes_of("hi")), Status::ok);
    Completion completion;
    const std::string log = log_until([&] { return queue.poll({&completion, 1}) == 1; });

    EXPECT_EQ(completion.status, Status::unsupported);
    EXPECT_NE(log.find(old_peer.to_string() + " speaks wire version 1"), std::string::npos) << log;
    EXPECT_NE(log.find("speaks version 2"), std::string::npos) << log;
}

}  // namespace
}  // namespace braid::test
