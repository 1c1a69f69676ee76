// Endpoints that cannot use shm with each other take the network, and lose nothing on the way there.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <fstream>
#include <thread>

#include "driver/address.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/log.hpp"
#include "tests/support/node.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t messages = 40;

/// Inline, buffered, and large enough for attach.
std::size_t size_of_message(std::size_t number) {
    return number % 20 == 0 ? 600'000 : number % 2 == 0 ? 5000 : 8;
}

Domain with_network() {
    return Domain({.devices = "shm,udp:lo"});
}

std::string way_to_peer(const Node& node) {
    return node.endpoint.peer_statistics().at(0).rails.at(0).device;
}

/// Each speaker posts all its messages at once, so they are accepted before either end knows the way.
class Conversation {
public:
    explicit Conversation(Node& node) : node_(node), other_(1 - node.host.index()) {
        for (std::size_t i = 0; i < messages; ++i) {
            outgoing_.push_back(pattern(size_of_message(i), i));
            incoming_.emplace_back(size_of_message(i));
        }
    }

    void speak() {
        for (const Buffer& message : outgoing_) node_.post_send(other_, message);
    }

    void hold(bool is_first) {
        for (Buffer& buffer : incoming_) node_.post_receive(buffer);
        if (is_first) speak();
        node_.complete(is_first ? 2 * messages : messages);
        if (!is_first) speak();
        if (!is_first) node_.complete(messages);
        for (std::size_t i = 0; i < messages; ++i) EXPECT_TRUE(has_pattern(incoming_[i], i)) << i;
        way = way_to_peer(node_);
        node_.host.barrier();
    }

    std::string way;

private:
    Node& node_;
    int other_;
    std::vector<Buffer> outgoing_;
    std::vector<Buffer> incoming_;
};

void limit_file_size() {
    const rlimit limit{4 << 20, 4 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

struct Obstacle {
    const char* name;
    void (*raise)();
    const char* cause;
};

std::ostream& operator<<(std::ostream& out, const Obstacle& obstacle) {
    return out << obstacle.name;
}

using AtOpen = testing::TestWithParam<Obstacle>;

TEST_P(AtOpen, TheEndpointDoesWithoutShmAndSaysSoOnce) {
    run_hosts(2, [](Host& host) {
        const LogCapture log;
        if (host.index() == 0) GetParam().raise();
        Node node(host, {}, with_network());
        Conversation conversation(node);
        conversation.hold(true);
        EXPECT_EQ(conversation.way, "udp:lo");
        const Endpoint second(node.table, node.queue);
        EXPECT_EQ(log.count("shm"), host.index() == 0 ? 1U : 0U);
        EXPECT_EQ(log.count(GetParam().cause), host.index() == 0 ? 1U : 0U);
    });
}

TEST_P(AtOpen, ShmAloneFailsWithTheCause) {
    run_hosts(1, [](Host& host) {
        GetParam().raise();
        try {
            const Node node(host, {}, Domain({.devices = "shm"}));
            ADD_FAILURE() << "it opened";
        } catch (const Error& error) {
            EXPECT_NE(std::string(error.what()).find(GetParam().cause), std::string::npos) << error.what();
        }
    });
}

INSTANTIATE_TEST_SUITE_P(
    Fallback, AtOpen,
    testing::Values(Obstacle{"NoMemfd", [] { forbid(SYS_memfd_create); }, "make shared memory"},
                    Obstacle{"FileSizeLimit", limit_file_size, "ulimit -f"},
                    Obstacle{"NoListening", [] { forbid(SYS_listen); }, "listen for local peers"},
                    Obstacle{"NoAccepting", [] { forbid(SYS_accept4); }, "accept local peers"}),
    testing::PrintToStringParamName());

/// Host 0 has the obstacle, for good.
using AtFirstContact = testing::TestWithParam<Obstacle>;

TEST_P(AtFirstContact, BothEndsTakeTheNetworkWhoeverSpeaksFirst) {
    for (const unsigned speakers : {0b01, 0b10, 0b11}) {
        SCOPED_TRACE(speakers);
        run_hosts(2, [&](Host& host) {
            const LogCapture log;
            // A thread that is starting briefly holds address space and a descriptor, which would be left
            // over.
            Node node(host, {}, Domain({.devices = "shm,udp:lo", .progress = Progress::manual}));
            node.poll_while_waiting();
            Conversation conversation(node);
            if (host.index() == 0) GetParam().raise();
            host.barrier();
            conversation.hold((speakers >> host.index() & 1) != 0);
            EXPECT_EQ(conversation.way, "udp:lo");
            EXPECT_LE(log.count("shm"), 1U);
            if (host.index() == 0) {
                EXPECT_EQ(log.count(GetParam().cause), 1U);
            }
        });
    }
}

INSTANTIATE_TEST_SUITE_P(
    Fallback, AtFirstContact,
    testing::Values(Obstacle{"NoDescriptors", [] { static const auto hoard = take_descriptors(0); },
                             "ulimit -n"},
                    Obstacle{"NoAddressSpace", [] { leave_address_space(24 << 20); }, "ulimit -v"},
                    Obstacle{"NoConnecting", [] { forbid(SYS_connect); }, "sandbox"},
                    Obstacle{"NoAccepting", [] { forbid(SYS_accept4); }, "sandbox"}),
    testing::PrintToStringParamName());

TEST(Fallback, ASendThatSucceededArrivesThoughItsSenderIsGoneAndTheReceiverHasNoDescriptor) {
    run_hosts(2, [](Host& host) {
        const LogCapture log;
        Node node(host, {}, with_network());
        if (host.index() == 1) {
            host.await(0);
            for (int i = 0; i < 10; ++i) node.send_pattern(0, 8, i);
            host.kill(1);
        }
        const std::vector<Descriptor> hoard = take_descriptors(0);
        host.notify(1);
        for (int i = 0; i < 10; ++i) node.receive_pattern(8, i);
    });
}

// Descriptors come back just before, while or after the ends give up on shm.
TEST(Fallback, AShortageThatEndsAtAnyMomentLosesNothing) {
    for (const auto shortage : {0ms, 50ms, 98ms, 100ms, 102ms, 130ms}) {
        run_hosts(2, [&](Host& host) {
            const LogCapture log;
            Node node(host, {}, with_network());
            Conversation conversation(node);
            std::vector<Descriptor> hoard;
            if (host.index() == 0) hoard = take_descriptors(1);
            host.barrier();
            const std::jthread relief([&] {
                std::this_thread::sleep_for(shortage);
                hoard.clear();
            });
            conversation.hold(true);
            const auto is_on_shm = host.exchange(conversation.way == "shm");
            EXPECT_EQ(is_on_shm[0], is_on_shm[1]);
        });
    }
}

TEST(Fallback, APeerThatIsOnlyStoppedKeepsShm) {
    run_hosts(2, [](Host& host) {
        const LogCapture log;
        Node node(host, {}, with_network());
        if (host.index() == 0) {
            host.stop(1);
            const Buffer message = pattern(8, 1);
            node.post_send(1, message);
            EXPECT_EQ(node.queue.wait(300ms), Status::timed_out);
            host.resume(1);
            node.complete();
        } else {
            node.receive_pattern(8, 1);
        }
        EXPECT_EQ(way_to_peer(node), "shm");
        EXPECT_EQ(log.count("shm"), 0U);
        host.barrier();
    });
}

TEST(Fallback, ABareAddressLeadsToShmAndBack) {
    run_hosts(2, [](Host& host) {
        const LogCapture log;
        Node node(host, {}, with_network());
        if (host.index() == 0) {
            node.receive_pattern(600'000, 1);
        } else {
            const PeerId bare =
                node.table.insert(driver::pack({.home = driver::unpack(node.addresses[0]).home}));
            node.table.remove(peer(0));
            forbid(SYS_connect);
            node.send_pattern(static_cast<int>(bare), 600'000, 1);
            EXPECT_EQ(log.count("using the network"), 1U);
        }
        EXPECT_EQ(way_to_peer(node), "udp:lo");
        host.barrier();
    });
}

/// As in a rootless container, the process takes itself for root.
void enter_container_of(uid_t user) {
    become_user(user);
    ASSERT_EQ(prctl(PR_SET_DUMPABLE, 1), 0);  // Or its files in /proc stay root's.
    ASSERT_EQ(unshare(CLONE_NEWUSER), 0);
    std::ofstream("/proc/self/uid_map") << "0 " + std::to_string(user) + " 1";
    ASSERT_EQ(geteuid(), 0U);
}

TEST(Fallback, AnotherUsersContainerIsReachedByTheNetworkAndTheSameUsersByShm) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, to become another user";
    for (const uid_t second_user : {0, 4001, 4002}) {
        for (const bool both_speak : {false, true}) {
            run_hosts(2, [&](Host& host) {
                const LogCapture log;
                const uid_t user = host.index() == 0 ? 4001 : second_user;
                if (user != 0) enter_container_of(user);
                Node node(host, {}, with_network());
                Conversation conversation(node);
                conversation.hold(both_speak || host.index() == 0);
                EXPECT_EQ(conversation.way, second_user == 4001 ? "shm" : "udp:lo");
                EXPECT_LE(log.count("shm"), 1U);
                if (host.index() == 0 && !both_speak) {
                    EXPECT_EQ(log.count("another user's"), second_user == 4001 ? 0U : 1U);
                }
            });
        }
    }
}

// To a process that its namespace does not map, every user seems to be its own.
TEST(Fallback, AnotherUserThatSeemsToBeNobodyIsReachedByTheNetwork) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, to become another user";
    run_hosts(2, [](Host& host) {
        host.index() == 0 ? become_user(4001) : become_nobody();
        ASSERT_TRUE(host.index() == 1 || unshare(CLONE_NEWUSER) == 0);
        Node node(host, {}, with_network());
        Conversation conversation(node);
        conversation.hold(host.index() == 0);
        EXPECT_EQ(conversation.way, "udp:lo");
    });
}

TEST(Fallback, AServerThatBecomesAnotherUserAfterOpeningLosesNoSendThatSucceeded) {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, to become another user";
    for (const char* devices : {"shm", "shm,udp:lo"}) {
        run_hosts(2, [&](Host& host) {
            const LogCapture log;
            Node node(host, {}, Domain({.devices = devices, .progress = Progress::manual}));
            if (host.index() == 0) become_user(4001);
            host.barrier();
            if (host.index() == 1) node.send_pattern(0, 8, 1);
            if (std::string_view(devices) == "shm") host.barrier();
            if (host.index() == 0) node.receive_pattern(8, 1);
            node.poll_while_waiting();
            host.barrier();
        });
    }
}

}  // namespace
}  // namespace braid::test
