// The end of a group, where members time out, come back, and exit as soon as they may.

#include "tests/group/cluster.hpp"
#include "tests/group/seeds.hpp"

namespace braid::group::test {
namespace {

using Step = Membership::Step;

/// A formed group of three. The seed picks one of them, the leader too, to time out.
class Trio {
public:
    explicit Trio(std::uint64_t seed, const Options& options = {}) : cluster(3, seed), timing_out(seed % 3) {
        const std::vector contacts{cluster[0].contact(), cluster[1].contact(), cluster[2].contact()};
        for (const Address& contact : contacts) {
            cluster.owner_of(contact).engine().construct("job", contacts, options,
                                                         [this](const Ending& end) { group_ = end.group; });
        }
        cluster.run();
    }

    void begin(std::size_t member, Step step, Timeout timeout = forever, bool then_dies = false) {
        outcomes[member].reset();
        cluster[member].engine().begin(group_, step, timeout, [=, this](const Ending& ending) {
            outcomes[member] = ending.result.outcome;
            if (then_dies) cluster[member].crash();
        });
    }

    void time_out(Step step) {
        begin(timing_out, step, Timeout::zero());
        cluster.run();
        EXPECT_EQ(outcomes[timing_out], Outcome::timed_out);
    }

    void begin_others(Step step, bool then_die = false) {
        for (const std::size_t offset : {1, 2}) begin((timing_out + offset) % 3, step, forever, then_die);
    }

    void exit_others() {
        for (const std::size_t offset : {1, 2}) cluster[(timing_out + offset) % 3].exit();
    }

    void expect_success() {
        cluster.run();
        for (const std::optional<Outcome>& outcome : outcomes) EXPECT_EQ(outcome, Outcome::ok);
    }

    Cluster cluster;
    std::size_t timing_out;
    std::array<std::optional<Outcome>, 3> outcomes;

private:
    GroupId group_ = 0;
};

TEST(Parting, AResumedCallIsNotFailedByThoseThatPassedAndExited) {
    for_each_seed([](std::uint64_t seed) {
        const Step step = seed % 2 == 0 ? Step::barrier : Step::destruct;
        Trio trio(seed);
        trio.time_out(step);
        trio.begin_others(step);
        trio.cluster.run();
        trio.exit_others();
        trio.cluster.run();
        trio.begin(trio.timing_out, step);
        trio.expect_success();
    });
}

TEST(Parting, AnExitAfterDestructIsNoEvent) {
    for_each_seed([](std::uint64_t seed) {
        const auto handler = [](const Event& event) {
            EXPECT_TRUE(event.forming) << event.message;
            return Verdict::cannot_handle;
        };
        Trio trio(seed, {.handler = handler, .notify = true});
        trio.time_out(Step::destruct);
        trio.begin_others(Step::destruct, true);
        trio.cluster.run();
        trio.begin(trio.timing_out, Step::destruct);
        trio.expect_success();
    });
}

TEST(Parting, ALeaveAfterATimedOutDestructNeedsNoLeader) {
    for_each_seed([](std::uint64_t seed) {
        Trio trio(seed);
        trio.time_out(Step::destruct);
        trio.begin_others(Step::destruct);
        trio.cluster.schedule(trio.cluster.below(16), [&] { trio.begin(trio.timing_out, Step::leave); });
        trio.expect_success();
    });
}

// A crash loses what has not arrived yet, as does an exit that does not destroy the Process.
TEST(Parting, ALeaderMayDieAsSoonAsItsCallReturns) {
    for_each_seed([](std::uint64_t seed) {
        Trio trio(seed);
        trio.begin(0, seed % 2 == 0 ? Step::leave : Step::destruct, forever, true);
        trio.begin(1, Step::destruct);
        trio.begin(2, Step::destruct);
        trio.expect_success();
    });
}

}  // namespace
}  // namespace braid::group::test
