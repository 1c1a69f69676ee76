// The steering program as the kernel runs it, on a group of sockets on loopback.

#include "datapath/net/steering.hpp"

#include <gtest/gtest.h>
#include <poll.h>

#include <map>
#include <set>

#include "datapath/wire/probe.hpp"
#include "driver/ip/address.hpp"
#include "driver/udp/port_group.hpp"
#include "tests/support/errors.hpp"

namespace braid::net {
namespace {

namespace udp = driver::udp;
using Datagram = std::vector<std::byte>;
using Numbers = std::set<int>;

constexpr int patience_ms = 30'000;

/// Neighbours differ in one half only, so both halves must be compared.
std::uint64_t incarnation_of(std::uint64_t number) {
    return 0x8182'8384'8586'8788 + ((number / 2) << 32) + number % 2;
}

wire::Token token_of(std::uint64_t number) {
    return number << 56 | 0x00ff'ffff'ffff'ffff;
}

template <class... Parts>
Datagram make_datagram(std::size_t size, const Parts&... parts) {
    Datagram bytes(size);
    wire::Writer writer(bytes);
    (writer.put<Parts>(parts), ...);
    return bytes;
}

Datagram packet_to(int number) {
    return make_datagram(sizeof(wire::Header), wire::Header{.receiver = token_of(number)});
}

Datagram hello(std::uint64_t sender, std::uint64_t meant = 0) {
    return make_datagram(sizeof(wire::Header) + sizeof(wire::Hello),
                         wire::Header{.flags = wire::packet_flag::hello},
                         wire::Hello{.argument = meant, .address = {.incarnation = sender}});
}

Datagram question(std::uint16_t from_port, std::uint64_t meant = 0) {
    const wire::ProbeHead head{.reply_to = driver::ip::make_locator({.version = 4}, from_port)};
    return make_datagram(min_probe_size, head, wire::ProbeBody{.incarnation = meant});
}

class Steering : public testing::Test {
protected:
    struct Member {
        std::unique_ptr<udp::GroupMembership> membership;
        udp::Socket socket;
    };

    /// Returns the member's number.
    int join(std::uint64_t incarnation) {
        auto membership = std::make_unique<udp::GroupMembership>(
            address, std::nullopt, driver::PortSharing{incarnation, make_steering_program});
        udp::Socket socket = membership->take_socket();
        address = address.with_port(udp::port_of(socket));
        const int number = membership->number();
        members.emplace(number, Member{std::move(membership), std::move(socket)});
        return number;
    }

    void fill(int count) {
        for (int number = 0; number < count; ++number) ASSERT_EQ(join(incarnation_of(number)), number);
    }

    /// Each datagram has a source port of its own, so the kernel's hash would scatter them.
    void send(const Datagram& datagram) const {
        const udp::Socket from = udp::new_socket(address);
        EXPECT_GE(sendto(from.get(), datagram.data(), datagram.size(), 0, address.get(), address.size()), 0);
    }

    int receiver_of(const Datagram& datagram) const {
        send(datagram);
        std::vector<pollfd> sockets;
        sockets.reserve(members.size());
        for (const auto& [number, member] : members) sockets.push_back({member.socket.get(), POLLIN, 0});
        poll(sockets.data(), sockets.size(), patience_ms);
        for (const auto& [number, member] : members) {
            if (recv(member.socket.get(), nullptr, 0, 0) == 0) return number;
        }
        throw std::runtime_error("no member got the datagram");
    }

    /// Of as many consecutive clients as there are members.
    Numbers receivers_of_new_clients() const {
        Numbers numbers;
        for (std::size_t client = 0; client < members.size(); ++client)
            numbers.insert(receiver_of(hello(1000 + client)));
        return numbers;
    }

    void expect_each_member_gets_its_own() const {
        for (const auto& [number, member] : members) {
            const wire::ProbeHead answer{.kind = wire::ProbeKind::answer,
                                         .id = with_member(UINT32_MAX, member.membership.get())};
            EXPECT_EQ(receiver_of(packet_to(number)), number);
            EXPECT_EQ(receiver_of(hello(1, incarnation_of(number))), number);
            EXPECT_EQ(receiver_of(question(1, incarnation_of(number))), number);
            EXPECT_EQ(receiver_of(make_datagram(sizeof answer, answer)), number);
        }
    }

    udp::SocketAddress address{driver::parse_locator("127.0.0.1:0").value(), 0};
    std::map<int, Member> members;
};

TEST_F(Steering, AFullGroupSteersToEachMemberAndAdmitsNoMore) {
    fill(driver::max_port_members);
    expect_each_member_gets_its_own();
    EXPECT_EQ(receivers_of_new_clients().size(), members.size());
    EXPECT_TRUE(test::is_refused([&] { join(1); }, Status::address_in_use, "256 endpoints share 127.0.0.1:"));

    std::erase_if(members, [](const auto& member) { return member.first % 3 == 0; });
    expect_each_member_gets_its_own();
    EXPECT_EQ(receivers_of_new_clients().size(), members.size());
}

TEST_F(Steering, WhatIsForNoLiveMemberGoesToALiveOne) {
    fill(3);
    members.erase(0);
    for (const int number : {0, 3, 255}) EXPECT_EQ(receiver_of(packet_to(number)), 1);
    EXPECT_EQ(receiver_of(hello(1, incarnation_of(0))), 1);
    for (const Datagram& whole : {hello(1), question(1)}) {
        for (std::size_t size = 0; size <= whole.size(); ++size)
            EXPECT_NO_THROW(receiver_of({whole.data(), whole.data() + size})) << size << " bytes";
    }
    EXPECT_NE(receiver_of(question(7000)), receiver_of(question(7001)));
}

TEST_F(Steering, AClosingMemberKeepsItsClientsAndGetsNoNewOnes) {
    fill(3);
    members.at(1).membership->stop_accepting();
    expect_each_member_gets_its_own();
    EXPECT_EQ(receivers_of_new_clients(), (Numbers{0, 2}));

    members.erase(0);
    members.erase(2);
    EXPECT_EQ(receivers_of_new_clients(), Numbers{1});
}

TEST_F(Steering, ANewMemberTakesAVacantNumberWithoutItsDatagrams) {
    fill(3);
    send(packet_to(1));
    pollfd queued{members.at(1).socket.get(), POLLIN, 0};
    ASSERT_EQ(poll(&queued, 1, patience_ms), 1);
    members.erase(1);

    ASSERT_EQ(join(incarnation_of(1)), 1);
    EXPECT_EQ(recv(members.at(1).socket.get(), nullptr, 0, 0), -1);
    expect_each_member_gets_its_own();
}

TEST_F(Steering, ThePortIsHeldUntilTheLastMemberLeaves) {
    fill(2);
    members.erase(0);
    EXPECT_FALSE(udp::try_bind(udp::new_socket(address), address));
    members.clear();
    EXPECT_TRUE(udp::try_bind(udp::new_socket(address), address));
}

TEST_F(Steering, AMemberTellsTheHellosThatAreForAnother) {
    fill(3);
    members.erase(2);
    driver::PortMembership& own = *members.at(0).membership;
    for (const int number : {0, 1, 2}) {
        EXPECT_EQ(is_for_another_member(own, token_of(number), {}), number == 1);
        EXPECT_EQ(is_for_another_member(own, 0, {.argument = incarnation_of(number)}), number == 1);
    }
    EXPECT_FALSE(is_for_another_member(own, 0, {}));
    own.stop_accepting();
    EXPECT_TRUE(is_for_another_member(own, 0, {}));
    members.at(1).membership->stop_accepting();
    EXPECT_FALSE(is_for_another_member(own, 0, {}));
}

}  // namespace
}  // namespace braid::net
