// A program's counters, as another process sees them.
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <thread>

#include <braid/inspect.hpp>

#include "datapath/inspect/snapshot.hpp"
#include "tests/stat/pair.hpp"
#include "tests/support/child.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr uid_t nobody = 65534;

Inspection inspect_host(Node& node, int host) {
    return inspect_process(node.host.pid(host), patience());
}

TEST(Inspection, GivesWhatTheApiGives) {
    Buffer buffer(8);
    const auto subject = [&](Node& node) {
        greet(node);
        node.post_receive(buffer, {.tag = 5, .ignore = 2, .from = peer(1), .context = &buffer});
        node.until([&] { return node.endpoint.statistics().unexpected_messages == 1; });

        // Probes of the awaited peer move the counters now and then, so one of a few tries must agree.
        bool agree = false;
        for (int attempt = 0; attempt < 20 && !agree; ++attempt) {
            const Inspection seen = inspect_host(node, 0);
            const EndpointSnapshot own{node.endpoint.address(), seen.endpoints.at(0).taken,
                                       node.endpoint.statistics(), node.endpoint.peer_statistics()};
            agree = inspect::encode(seen.endpoints) == inspect::encode({own});
            EXPECT_EQ(seen.endpoints[0].peers.at(0).oldest_unexpected_tag, 64U);
            EXPECT_EQ(seen.endpoints[0].statistics.oldest_pending.value().context, &buffer);
            EXPECT_EQ(seen.endpoints[0].statistics.links.at(0).driver, own.statistics.links.at(0).driver);
        }
        EXPECT_TRUE(agree);

        const std::vector<std::byte> bytes = inspect::encode(inspect_host(node, 0).endpoints);
        for (std::size_t size = 0; size < bytes.size(); ++size) {
            EXPECT_FALSE(inspect::decode(std::span(bytes).first(size))) << size;
        }
    };
    run_pair(subject, [](Node& node) {
        answer_greeting(node);
        node.send_pattern(0, 8, 3, {.tag = 64});
    });
}

enum class Habit : std::uint8_t { computes, polls, sleeps };

/// Host 1 behaves as `habit` says until it gets a message or a notice from host 0, which meanwhile runs
/// `asker`.
void run_with_habit(Habit habit, Progress progress, Threading threading, const Role& asker) {
    run_hosts(2, [&](Host& host) {
        Node node(host, {},
                  host.index() == 0 ? Domain() : Domain({.progress = progress, .threading = threading}));
        if (host.index() == 0) {
            host.await(1);
            asker(node);
            host.notify(1);
            if (habit != Habit::computes) node.send_pattern(1, 0, 0);
            return;
        }
        node.post_receive({});
        host.notify(0);
        Completion done;
        while (habit == Habit::polls && node.queue.poll({&done, 1}) == 0) continue;
        if (habit == Habit::sleeps) node.queue.next(forever);
        host.await(0);
    });
}

void expect_fresh_answers(Node& node) {
    for (int i = 0; i < 5; ++i) {
        const Clock::time_point asked = Clock::now();
        const Inspection seen = inspect_host(node, 1);
        ASSERT_EQ(seen.silence, "");
        EXPECT_EQ(seen.endpoints.at(0).address, node.addresses[1]);
        EXPECT_GT(seen.endpoints.at(0).taken, asked);
    }
}

TEST(Inspection, IsAnsweredWhateverTheProgramDoes) {
    for (const Threading threading : {Threading::single, Threading::safe}) {
        for (const Habit habit : {Habit::computes, Habit::polls, Habit::sleeps}) {
            run_with_habit(habit, Progress::automatic, threading, expect_fresh_answers);
        }
    }
}

TEST(Inspection, UnderManualProgressOnlyWhileTheProgramWaits) {
    run_with_habit(Habit::polls, Progress::manual, Threading::single, expect_fresh_answers);
    run_with_habit(Habit::sleeps, Progress::manual, Threading::safe, expect_fresh_answers);
    run_with_habit(Habit::computes, Progress::manual, Threading::single, [](Node& node) {
        const Inspection seen = inspect_process(node.host.pid(1), 50ms);
        EXPECT_TRUE(seen.endpoints.empty());
        EXPECT_NE(seen.silence.find("BRAID_PROGRESS=manual"), std::string::npos) << seen.silence;
    });
}

TEST(Inspection, ManyMayAskAtOnce) {
    run_with_habit(Habit::sleeps, Progress::automatic, Threading::single, [](Node& node) {
        std::vector<std::jthread> askers(6);
        for (std::jthread& asker : askers) asker = std::jthread([&] { expect_fresh_answers(node); });
    });
}

TEST(Inspection, AStoppedProcessIsNotWaitedFor) {
    const auto asker = [](Node& node) {
        node.host.stop(1);
        EXPECT_TRUE(inspect_process(node.host.pid(1), forever).silence.starts_with("it is stopped"));
        node.host.resume(1);
        expect_fresh_answers(node);
    };
    run_pair(asker, stand_by);
}

TEST(Inspection, ALimitOnFileSizesDoesNotKillTheProgram) {
    run_hosts(1, [](Host& host) {
        Node node(host, {}, Domain({.progress = Progress::manual}));
        rlimit limit{};
        ::getrlimit(RLIMIT_FSIZE, &limit);
        const rlimit none{0, limit.rlim_max};
        ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &none), 0);
        inspect_process(::getpid(), 0s);
        node.queue.wait(20ms);
        ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &limit), 0);
    });
}

std::string refusal_of(int pid) {
    try {
        inspect_process(pid, 0s);
    } catch (const Error& error) {
        return std::string(error.what()).substr(("process " + std::to_string(pid) + " ").size());
    }
    return "none";
}

bool is_listed(int pid) {
    return std::ranges::count(inspectable_processes(), pid) == 1;
}

TEST(Inspection, AForkedChildAndAKilledProcessLeaveNoTrace) {
    run_hosts(2, [](Host& host) {
        const Node node(host);
        if (host.index() == 1) return host.await(0);
        EXPECT_TRUE(is_listed(host.pid(1)));
        host.kill(1);
        EXPECT_FALSE(is_listed(host.pid(1)));

        EXPECT_TRUE(holds_in_child([] { return refusal_of(::getpid()) == "has no Braid endpoint"; }));
    });
}

TEST(Inspection, AnotherUserIsRefusedButRootIsAnswered) {
    if (::geteuid() != 0 || ::prctl(PR_CAPBSET_READ, CAP_SYS_PTRACE) != 1)
        GTEST_SKIP() << "this needs root, with CAP_SYS_PTRACE";
    run_hosts(2, [](Host& host) {
        ASSERT_TRUE(host.index() == 0 || ::setuid(nobody) == 0);
        Node node(host);
        const int other = host.pid(1 - host.index());
        EXPECT_EQ(is_listed(other), host.index() == 0);
        if (host.index() == 0) {
            expect_fresh_answers(node);
        } else {
            EXPECT_TRUE(refusal_of(other).starts_with("belongs to user 0")) << refusal_of(other);
        }
        host.barrier();
    });
}

TEST(Inspection, AnOrdinaryUserMayAskUnlessTheProcessHides) {
    run_hosts(2, [](Host& host) {
        ASSERT_TRUE(::geteuid() != 0 || ::setuid(nobody) == 0);
        ::prctl(PR_SET_DUMPABLE, 0);
        Node node(host);
        if (host.index() == 0) {
            EXPECT_TRUE(refusal_of(host.pid(1)).starts_with("hides its descriptors"));
        }
        host.barrier();
        ::prctl(PR_SET_DUMPABLE, 1);
        host.barrier();
        if (host.index() == 0) expect_fresh_answers(node);
        host.barrier();
    });
}

TEST(Inspection, AnotherFormatIsNamed) {
    run_hosts(1, [](Host&) {
        ASSERT_GE(::memfd_create("braid-stat-1-anything", MFD_CLOEXEC), 0);
        EXPECT_TRUE(refusal_of(::getpid()).starts_with("has statistics of format 1, not 2"));
    });
}

TEST(Inspection, NeverWritesToADescriptorThatWasReused) {
    run_hosts(1, [](Host&) {
        const int file = ::memfd_create("precious", MFD_CLOEXEC);
        const std::string stale = "braid-stat-2-auto-" + std::to_string(file) + "-1";
        ASSERT_GE(::memfd_create(stale.c_str(), MFD_CLOEXEC), 0);
        EXPECT_NE(inspect_process(::getpid(), forever).silence, "");
        EXPECT_EQ(::lseek(file, 0, SEEK_END), 0);
    });
}

}  // namespace
}  // namespace braid::test
