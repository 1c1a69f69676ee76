// Windows, registrations and protection domains on RC links, and what a fork does to them.

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "tests/support/child.hpp"
#include "tests/verbs/rc.hpp"

namespace braid::driver::rig {
namespace {

using namespace std::chrono_literals;

/// How many objects of a kind, such as "pd" or "mr", the kernel holds for this process on a device.
int kernel_objects(const char* kind, const char* device) {
    const std::string command = fmt::format("rdma resource show {} dev {} pid {}", kind, device, getpid());
    FILE* listing = popen(command.c_str(), "r");
    int lines = 0;
    for (int letter = 0; (letter = fgetc(listing)) != EOF;) lines += letter == '\n';
    EXPECT_EQ(pclose(listing), 0) << command;
    return lines;
}

TEST_F(Rc, ARevokeThatWaitsForALeaseIsReported) {
    open(1);
    pinned = std::make_unique<MemoryHandle>(nullptr, source);
    const Exposed exposed = hub_to(0).expose(source);
    const Outgoing datagram{.body = ConstBytes(source).first(1000), .memory = pinned.get()};
    ASSERT_EQ(hub.link->send(routes[0], {&datagram, 1}), 1U);
    ASSERT_FALSE(hub_to(0).rdma().revoke(exposed.window, Revocation::aborted, ++last_cookie));
    EXPECT_LE(hub.link->arm(), 1ms);
    EXPECT_TRUE(succeeds(hub, last_cookie));
    EXPECT_EQ(hub.link->arm(), forever);
}

TEST_F(Rc, AKeyOpensNothingToAnotherRoute) {
    open(2);
    const Exposed exposed = hub_to(0).expose(source);
    EXPECT_FALSE(reads(peer(1), exposed)) << "with the whole key";
    Exposed guessed = exposed;
    guessed.window.key ^= std::uint64_t{1} << 40;
    EXPECT_FALSE(reads(peer(1), guessed)) << "with the NIC's key alone";
    EXPECT_GT(hub.counter("rc_unknown_tickets"), 0U);
    EXPECT_EQ(hub.counter("rc_inbound_made"), 0U);
    EXPECT_TRUE(reads(peer(0), exposed));
}

TEST_F(Rc, AWindowForReadingCannotBeWritten) {
    open(1);
    pinned = std::make_unique<MemoryHandle>(nullptr, source);
    ASSERT_TRUE(hub_to(0).rdma().expose(routes[0], {source, pinned.get()}, Access::write));
    const Exposed exposed = hub_to(0).expose(source);
    ASSERT_EQ(peer(0).rdma().write(peers[0].route, {sink}, exposed.spot(), 1), Status::ok);
    EXPECT_FALSE(succeeds(peers[0], 1));
    EXPECT_TRUE(source == pattern(size, 1));
}

TEST_F(Rc, PinnedMemoryIsRegisteredOnceAndAgainAfterAnAbort) {
    open(1);
    pinned = std::make_unique<MemoryHandle>(nullptr, source);
    EXPECT_EQ(hub.counter("registrations_pinned"), 0U);
    for (int i = 0; i < 3; ++i) transfer(hub_to(0), peer(0));
    EXPECT_EQ(hub.counter("registrations_pinned"), 1U);
    EXPECT_EQ(peers[0].counter("registrations_single"), 3U);

    hub_to(0).close(hub_to(0).expose(source), Revocation::aborted);
    transfer(hub_to(0), peer(0));
    EXPECT_EQ(hub.counter("registrations_pinned"), 2U);
    EXPECT_EQ(hub.counter("registrations_single"), 0U);

    pinned.reset();
    transfer(hub_to(0), peer(0));
    EXPECT_EQ(hub.counter("registrations_single"), 1U);
    EXPECT_EQ(hub.counter("windows_open"), 0U);
}

// The peers' links are on one NIC, and here they own the memory.
TEST_F(Rc, LinksOnOneNicShareAProtectionDomainAndARegistration) {
    open(3);
    EXPECT_EQ(kernel_objects("pd", "rxe1"), 1);
    const int before = kernel_objects("mr", "rxe1");
    {
        MemoryHandle memory(nullptr, source);
        for (std::size_t i = 0; i < 3; ++i) transfer({peers[i], peers[i].route, &memory}, hub_to(i));
        EXPECT_EQ(kernel_objects("mr", "rxe1"), before + 1);
        EXPECT_EQ(peers[0].counter("registrations_pinned") + peers[2].counter("registrations_reused"), 2U);
        EXPECT_EQ(peers[2].counter("address_handles"), peers[2].traits().paths);
    }
    EXPECT_EQ(kernel_objects("mr", "rxe1"), before);
    peers.clear();
    EXPECT_EQ(kernel_objects("pd", "rxe1"), 0);
}

TEST_F(Rc, AnAbortOnOneLinkEndsAccessThroughAnother) {
    open(2);
    MemoryHandle memory(nullptr, source);
    const End first{peers[0], peers[0].route, &memory};
    const End second{peers[1], peers[1].route, &memory};
    const Exposed kept = second.expose(source);
    ASSERT_TRUE(reads(hub_to(1), kept));
    first.close(first.expose(source), Revocation::aborted);
    EXPECT_FALSE(reads(hub_to(1), kept));
    second.close(kept);
    transfer(second, hub_to(1));
}

TEST_F(Rc, LinksThatDifferInTrafficClassShareNoAddressHandle) {
    open(1);
    const auto marked = open_on(0, devices_of(0) + "+tclass=96");
    Route route = 0;
    ASSERT_EQ(marked->connect(peers[0].traits().locator, 0, route), Status::ok);
    EXPECT_EQ(hub.counter("address_handles"), 2 * hub.traits().paths);
}

TEST_F(Rc, AForkedChildOpensItsOwnProtectionDomain) {
    open(1);
    EXPECT_TRUE(test::holds_in_child([&] {
        const auto own = open_on(0, devices_of(0));
        hub.link.reset();
        return kernel_objects("pd", "rxe0") == 1;
    }));
    transfer(hub_to(0), peer(0));
}

TEST_F(Rc, AForkTakesRegisteredMemoryFromNeitherProcess) {
    open(1);
    const Exposed exposed = hub_to(0).expose(source);
    const pid_t child = fork();
    if (child == 0) _exit(source == pattern(size, 1) ? 0 : 1);
    std::ranges::fill(source, std::byte{7});
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(reads(peer(0), exposed));
}

}  // namespace
}  // namespace braid::driver::rig
