// The protocol under random schedules, crashes and timeouts.

#include <gtest/gtest.h>

#include <numeric>

#include "tests/group/cluster.hpp"
#include "tests/group/seeds.hpp"

namespace braid::group::test {
namespace {

using std::chrono::milliseconds;
using Step = Membership::Step;

/// Each node forms a group, passes some barriers, and then destructs it, leaves it or just exits.
class Job {
public:
    static constexpr std::size_t spares = 2;

    Job(std::uint64_t seed, bool has_timeouts)
        : founders_(2 + seed % 4), cluster_(founders_ + spares, seed), has_timeouts_(has_timeouts) {
        for (std::size_t spare = founders_; spare < cluster_.size(); ++spare)
            answer_invitations(cluster_[spare]);
    }

    void construct() {
        const bool has_launcher = cluster_.one_in(2);
        std::vector<std::size_t> ranks(founders_);
        std::iota(ranks.begin(), ranks.end(), 0);
        for (const std::size_t rank : ranks) {
            later(cluster_[rank], [=, this](Node& node) {
                if (!has_launcher)
                    return node.engine().construct("job", contacts(), options(node), formed(node));
                node.engine().construct("job", ranks, "launch", {rank, founders_}, options(node),
                                        formed(node));
            });
        }
    }

    /// The first `inviters` each invite all other founders.
    void invite(std::size_t inviters) {
        for (std::size_t guest = inviters; guest < founders_; ++guest) answer_invitations(cluster_[guest]);
        for (std::size_t inviter = 0; inviter < std::min(inviters, founders_); ++inviter) {
            later(cluster_[inviter], [this](Node& node) {
                std::vector<Address> guests = contacts();
                std::erase(guests, node.contact());
                if (cluster_.one_in(2)) std::ranges::transform(guests, guests.begin(), bare_address_of);
                node.engine().invite("job", guests, options(node), formed(node));
            });
        }
    }

    /// Nodes with low tickets are likelier to crash, since they lead. Guests may then decline, too.
    void add_failures() {
        has_mishaps_ = true;
        for (std::size_t count = cluster_.below(4); count > 0; --count) {
            const std::size_t victim = cluster_.below(1 + cluster_.below(cluster_.size()));
            cluster_.schedule(cluster_.below(20 * founders_), [this, victim] { cluster_[victim].crash(); });
        }
    }

    void run_and_check() {
        cluster_.run();
        for (const Call& call : calls_) {
            EXPECT_LE(call.endings, 1);
            EXPECT_TRUE(call.endings == 1 || !call.node->is_alive())
                << "a call hangs at " << call.node->index();
        }
        for (const Part& part : parts_) check_agreement(part);
    }

    std::size_t founders() const { return founders_; }
    std::size_t members_formed() const { return parts_.size(); }
    bool has_replacement() {
        return std::ranges::any_of(parts_, [&](const Part& part) { return part.node->index() >= founders_; });
    }

private:
    struct Call {
        Node* node;
        int endings = 0;
    };

    /// A node's state in a formed group.
    struct Part {
        Node* node;
        Ending group;
        std::size_t entered = 0;
        bool is_through = false;  ///< No barrier waits for it any more.
    };

    std::vector<Address> contacts() {
        std::vector<Address> all(founders_);
        for (std::size_t index = 0; index < founders_; ++index) all[index] = cluster_[index].contact();
        return all;
    }

    void later(Node& node, std::function<void(Node&)> action) {
        cluster_.schedule(cluster_.below(cluster_.one_in(4) ? 60 : 6), [&node, action = std::move(action)] {
            if (node.is_alive()) action(node);
        });
    }

    Timeout some_timeout() {
        if (!has_timeouts_) return forever;
        return milliseconds(cluster_.one_in(3) ? cluster_.below(100) : 10'000);
    }

    Done counted(Node& node, Done done) {
        return [call = &calls_.emplace_back(Call{&node}), done = std::move(done)](const Ending& ending) {
            ++call->endings;
            done(ending);
        };
    }

    Options options(Node& node) {
        Options options{
            .timeout = some_timeout(), .answer_timeout = some_timeout(), .notify = cluster_.one_in(2)};
        if (!cluster_.one_in(8))
            options.handler = [this, &node](const Event& event) { return handle(node, event); };
        return options;
    }

    Verdict handle(Node& node, const Event& event) {
        if (event.kind == Event::Kind::joined || event.kind == Event::Kind::left) return Verdict::handled;
        if (cluster_.one_in(10)) return Verdict::cannot_handle;
        if (event.forming && !cluster_.one_in(3)) {
            const Address spare = cluster_[founders_ + cluster_.below(spares)].contact();
            node.engine().invite("job", {cluster_.one_in(2) ? spare : bare_address_of(spare)},
                                 {.timeout = some_timeout()}, counted(node, [](const Ending&) {}));
        }
        return Verdict::handled;
    }

    void answer_invitations(Node& guest) {
        guest.engine().on_invitation([this, &guest](const Invitation& invitation) {
            later(guest, [this, serial = invitation.serial](Node& node) {
                if (has_mishaps_ && cluster_.one_in(8)) return node.engine().decline(serial);
                node.engine().join(serial, options(node), formed(node));
            });
        });
    }

    Done formed(Node& node) {
        return counted(node, [this, &node](const Ending& ending) {
            if (!ending.result) return maybe_exit(node);
            EXPECT_EQ(ending.members.at(ending.rank).contact, node.contact());
            go_on(parts_.emplace_back(Part{&node, ending}));
        });
    }

    void maybe_exit(Node& node) {
        if (has_mishaps_ && cluster_.one_in(3)) later(node, &Node::exit);
    }

    void go_on(Part& part) {
        later(*part.node, [this, &part](Node&) {
            if (cluster_.one_in(3)) return finish(part);
            ++part.entered;
            enter_barrier(part);
        });
    }

    void enter_barrier(Part& part) {
        const Done passed = counted(*part.node, [this, &part](const Ending& ending) {
            if (ending.result) {
                check_barrier(part);
                return go_on(part);
            }
            if (ending.result.outcome == Outcome::timed_out) return finish(part);
            EXPECT_TRUE(has_mishaps_) << ending.result.message;
            part.is_through = true;
            maybe_exit(*part.node);
        });
        part.node->engine().begin(part.group.group, Step::barrier, some_timeout(), passed);
    }

    void finish(Part& part) {
        part.is_through = true;
        if (has_mishaps_ && cluster_.one_in(8)) return later(*part.node, &Node::exit);
        const Step step = cluster_.one_in(2) ? Step::destruct : Step::leave;
        const Done ended = counted(*part.node, [this, &part, step](const Ending& ending) {
            EXPECT_TRUE(ending.result || has_mishaps_) << ending.result.message;
            if (step == Step::leave || ending.result.outcome != Outcome::timed_out)
                return maybe_exit(*part.node);
            later(*part.node, [this, &part](Node&) { finish(part); });
        });
        part.node->engine().begin(part.group.group, step, some_timeout(), ended);
    }

    const Part* part_of(const Node& node, GroupId group) const {
        const auto found = std::ranges::find_if(
            parts_, [&](const Part& part) { return part.node == &node && part.group.group == group; });
        return found == parts_.end() ? nullptr : &*found;
    }

    /// Whether the node has died or left the group, even if no call has reported that.
    static bool is_out(Node& node, GroupId group) { return !node.is_alive() || !node.engine().is_in(group); }

    void check_barrier(const Part& passer) {
        for (const Member& member : passer.group.members) {
            Node& node = cluster_.owner_of(member.contact);
            const Part* part = part_of(node, passer.group.group);
            const bool has_come = part != nullptr && (part->entered >= passer.entered || part->is_through);
            EXPECT_TRUE(has_come || is_out(node, passer.group.group)) << "a barrier missed " << node.index();
        }
    }

    // Only a member's own timeout lets it fail where the others succeed.
    void check_agreement(const Part& part) {
        for (const Member& member : part.group.members) {
            const Node& node = cluster_.owner_of(member.contact);
            const Part* other = part_of(node, part.group.group);
            if (other != nullptr) {
                EXPECT_EQ(other->group.members, part.group.members) << "at " << node.index();
            } else {
                EXPECT_TRUE(has_timeouts_ || !node.is_alive())
                    << node.index() << " is listed, and has failed";
            }
        }
        if (has_timeouts_) return;
        EXPECT_EQ(part.group.members, parts_.front().group.members) << "there are two groups";
    }

    std::size_t founders_;
    Cluster cluster_;
    bool has_timeouts_;
    bool has_mishaps_ = false;
    std::deque<Call> calls_;
    std::deque<Part> parts_;
};

TEST(Protocol, AConstructThatNothingDisturbsFormsEverywhere) {
    for_each_seed([](std::uint64_t seed) {
        Job job(seed, false);
        job.construct();
        job.run_and_check();
        EXPECT_EQ(job.members_formed(), job.founders());
    });
}

TEST(Protocol, CrossingInvitationsFormOneGroup) {
    for_each_seed([](std::uint64_t seed) {
        Job job(seed, false);
        job.invite(2 + seed % 3);
        job.run_and_check();
        EXPECT_EQ(job.members_formed(), job.founders());
    });
}

TEST(Protocol, SurvivorsOfAConstructAgreeAndNeverNeedATimeout) {
    int replacements = 0;
    for_each_seed([&](std::uint64_t seed) {
        Job job(seed, false);
        job.construct();
        job.add_failures();
        job.run_and_check();
        replacements += job.has_replacement() ? 1 : 0;
    });
    EXPECT_GT(replacements, 10);
}

TEST(Protocol, SurvivorsOfAnInvitationAgreeAndNeverNeedATimeout) {
    for_each_seed([](std::uint64_t seed) {
        Job job(seed, false);
        job.invite(1);
        job.add_failures();
        job.run_and_check();
    });
}

TEST(Protocol, TimeoutsAmidCrashesBreakNoAgreement) {
    for_each_seed([](std::uint64_t seed) {
        Job constructed(seed, true);
        constructed.construct();
        constructed.add_failures();
        constructed.run_and_check();

        Job invited(seed, true);
        invited.invite(1 + seed % 3);
        invited.add_failures();
        invited.run_and_check();
    });
}

// The second group has the last node lead, so that the others watch it themselves.
TEST(Protocol, AMemberThatExitsAfterABarrierFailsItForNobody) {
    for_each_seed([](std::uint64_t seed) {
        Cluster cluster(4, seed);
        const std::vector forward{cluster[0].contact(), cluster[1].contact(), cluster[2].contact(),
                                  cluster[3].contact()};
        const std::vector<Address> backward(forward.rbegin(), forward.rend());
        GroupId group = 0;
        for (const Address& contact : forward) {
            Engine& engine = cluster.owner_of(contact).engine();
            engine.construct("forward", forward, {}, [&](const Ending& ending) { group = ending.group; });
            engine.construct("backward", backward, {}, [](const Ending&) {});
        }
        cluster.run();

        std::size_t passed = 0;
        for (const Address& contact : forward) {
            Node& node = cluster.owner_of(contact);
            node.engine().begin(group, Step::barrier, forever, [&](const Ending& ending) {
                passed += ending.result ? 1 : 0;
                cluster.schedule(cluster.below(8), [&node] { node.exit(); });
            });
        }
        cluster.run();
        EXPECT_EQ(passed, forward.size());
    });
}

TEST(Protocol, AnAbortReachesAMemberThatTheLauncherHasNotNamedYet) {
    Cluster cluster(2, 0);
    std::vector<Outcome> outcomes;
    for (const std::size_t rank : {1, 0}) {
        const Options options{.timeout = rank == 0 ? Timeout::zero() : forever};
        Engine& engine = cluster[rank].engine();
        engine.construct("job", {0, 1}, "launch", {rank, 2}, options,
                         [&](const Ending& ending) { outcomes.push_back(ending.result.outcome); });
        engine.run();
        cluster.run();
    }
    EXPECT_EQ(outcomes, std::vector(2, Outcome::timed_out));
}

TEST(Protocol, InvitationsBeyondTheLimitAreDeclined) {
    Cluster cluster(2, 0);
    const RosterEntry inviter{{cluster[0].contact(), cluster[0].contact()}, 0};
    std::size_t kept = 0;
    cluster[1].engine().on_invitation([&](const Invitation&) { ++kept; });
    for (GroupId group = 0; group < Engine::max_remembered; ++group) {
        cluster[1].engine().on_message({.kind = Kind::invite,
                                        .group = group,
                                        .from = inviter,
                                        .subject = first_guest_of(0),
                                        .text = "a"});
    }
    Result result;
    cluster[0].engine().invite("b", {cluster[1].contact()}, {},
                               [&](const Ending& end) { result = end.result; });
    cluster.run();
    EXPECT_EQ(result.outcome, Outcome::declined);
    EXPECT_EQ(kept, Engine::max_remembered);
}

}  // namespace
}  // namespace braid::group::test
