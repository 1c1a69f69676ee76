// Jobs with no launcher, whose ranks know only the root's address.

#include <thread>

#include "tests/group/scene.hpp"
#include "tests/support/errors.hpp"

namespace braid::group::test {
namespace {

using braid::test::is_refused;

/// A port that was free a moment ago, the same for all hosts.
Address agree_on_root(Host& host) {
    std::string port;
    if (host.index() == 0) {
        const std::string contact =
            Process(address_of(0), {.listen = Address::parse("127.0.0.1:0")}).contact().to_string();
        port = contact.substr(contact.find(':'), contact.find('/') - contact.find(':'));
        for (int other = 1; other < host.count(); ++other) host.tell(other, port);
    } else {
        port = host.hear<std::string>(0);
    }
    return Address::parse("localhost" + port);
}

/// A root is reached over udp.
ProcessOptions with_udp() {
    return {.settings = {.devices = Settings{}.devices == "shm" ? "shm,udp:lo" : "udp:lo"}};
}

Placement place_of(const Host& host) {
    return {.rank = static_cast<std::size_t>(host.index()), .size = static_cast<std::size_t>(host.count())};
}

void form_world(int late) {
    run_hosts(4, [&](Host& host) {
        const Address root = agree_on_root(host);
        if (host.index() == late) std::this_thread::sleep_for(500ms);
        Process process(address_of(host.index()), place_of(host), root, with_udp());
        EXPECT_EQ(process.placement()->size, 4U);
        const Group world = process.world({.timeout = forever}).value();
        EXPECT_EQ(world.rank(), host.index());
        ASSERT_EQ(world.size(), 4U);
        for (int rank = 0; rank < 4; ++rank) EXPECT_EQ(world.members()[rank].address, address_of(rank));

        if (host.index() == late) std::this_thread::sleep_for(50ms);
        EXPECT_TRUE(succeeded(world.barrier(std::chrono::seconds::max())));
        EXPECT_TRUE(succeeded(world.destruct(std::chrono::hours::max())));
    });
}

TEST(Rooted, TheRootMayStartLast) {
    form_world(0);
}

TEST(Rooted, AnotherRankMayStartLast) {
    form_world(2);
}

TEST(Rooted, RanksKeepTryingPastThePeerTimeout) {
    run_hosts(2, [](Host& host) {
        const Address root = agree_on_root(host);
        ProcessOptions options = with_udp();
        options.settings.peer_timeout = 1s;
        if (host.index() == 0) std::this_thread::sleep_for(2500ms);
        Process process(address_of(host.index()), place_of(host), root, options);
        EXPECT_TRUE(succeeded(process.world().value().destruct()));
    });
}

TEST(Rooted, AnotherJobKeyIsRefused) {
    run_hosts(1, [](Host& host) {
        const Address root = agree_on_root(host);
        ProcessOptions options = with_udp();
        const Process first(address_of(0), {0, 2}, root, options);
        options.settings.job_key = "another";
        Process second(address_of(1), {1, 2}, root, options);
        EXPECT_TRUE(ended(second.world(), Outcome::invalid_argument, "BRAID_JOB_KEY"));
    });
}

TEST(Rooted, RanksFormAGroupWithoutTheRoot) {
    run_hosts(4, [](Host& host) {
        const Address root = agree_on_root(host);
        if (host.index() == 3) std::this_thread::sleep_for(200ms);
        Process process(address_of(host.index()), place_of(host), root, with_udp());
        if (host.index() % 2 == 1) {
            const Group odd = process.construct("odd", {3, 1}).value();
            EXPECT_EQ(odd.members().at(0).address, address_of(3));
            EXPECT_EQ(odd.members().at(1).address, address_of(1));
            EXPECT_TRUE(succeeded(odd.destruct()));
        }
        host.barrier();
    });
}

TEST(Rooted, AQuestionThatTheRootMissedIsAskedAgain) {
    run_hosts(3, [](Host& host) {
        const Address root = agree_on_root(host);
        ProcessOptions options{.settings = {.devices = "udp:lo", .peer_timeout = braid::test::scaled(500ms)}};
        Process process(address_of(host.index()), place_of(host), root, options);
        // This registers the others, and tells neither of the other's contact.
        for (std::size_t rank = 1; rank < 3; ++rank) {
            if (host.index() != 0 && place_of(host).rank != rank) continue;
            EXPECT_TRUE(
                succeeded(process.construct("with" + std::to_string(rank), {0, rank}).value().destruct()));
        }
        host.barrier();
        if (host.index() == 0) return host.await(1);

        // Host 2 must be through the barrier first, or it would wait there for the stopped root.
        host.notify(3 - host.index());
        host.await(3 - host.index());
        if (host.index() == 1) host.stop(0);
        host.notify(3 - host.index());
        host.await(3 - host.index());
        EXPECT_TRUE(ended(process.construct("early", {1, 2}, {.timeout = 3 * options.settings.peer_timeout}),
                          Outcome::timed_out));
        host.notify(3 - host.index());
        host.await(3 - host.index());
        if (host.index() == 1) host.resume(0);
        EXPECT_TRUE(succeeded(process.construct("late", {1, 2}).value().destruct()));
        if (host.index() == 1) host.notify(0);
    });
}

TEST(Rooted, AWrongSizeOrARankThatIsTakenIsRefusedAndTheJobGoesOn) {
    run_hosts(2, [](Host& host) {
        const Address root = agree_on_root(host);
        Process process(address_of(host.index()), place_of(host), root, with_udp());
        const Group world = process.world().value();
        if (host.index() == 1) {
            const auto attempt = [&](Placement placement) {
                return Process(address_of(9), placement, root, with_udp()).world();
            };
            EXPECT_TRUE(ended(attempt({1, 3}), Outcome::invalid_argument, "size is 2 there and 3 here"));
            EXPECT_TRUE(ended(attempt({1, 2}), Outcome::invalid_argument, "is rank 1 already"));
        }
        EXPECT_TRUE(succeeded(world.destruct()));
    });
}

TEST(Rooted, ATimeoutNamesWhoIsMissing) {
    run_hosts(1, [](Host& host) {
        const Address root = agree_on_root(host);
        const auto attempt = [&](std::size_t rank) {
            return Process(address_of(0), {rank, 2}, root, with_udp()).world({.timeout = 300ms});
        };
        EXPECT_TRUE(ended(attempt(1), Outcome::timed_out, "rank 0 has not answered at " + root.to_string()));
        EXPECT_TRUE(ended(attempt(0), Outcome::timed_out, "still missing: rank 1"));
    });
}

TEST(Rooted, AJobOfOneFormsAlone) {
    run_hosts(1, [](Host& host) {
        EXPECT_EQ(Process(address_of(0), {0, 1}, agree_on_root(host), with_udp()).world().value().size(), 1U);
    });
}

TEST(Rooted, WrongArgumentsAreNamed) {
    const auto is_wrong = [](Placement placement, const char* root, const char* words) {
        return is_refused([&] { Process(address_of(0), placement, Address::parse(root)); },
                          Status::invalid_argument, words);
    };
    EXPECT_TRUE(is_wrong({2, 2}, "127.0.0.1:7472", "has no rank 2"));
    EXPECT_TRUE(is_wrong({0, 0}, "127.0.0.1:7472", "1 to 16384 ranks"));
    EXPECT_TRUE(is_wrong({0, 2}, "127.0.0.1:0", "fixed port"));
    EXPECT_TRUE(is_wrong({0, 2}, "127.0.0.1:7472/1/0", "give an ip:port"));
}

}  // namespace
}  // namespace braid::group::test
