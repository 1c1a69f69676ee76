// Constructing and inviting, among real processes.

#include "tests/group/scene.hpp"

namespace braid::group::test {
namespace {

TEST(Construct, RanksFollowTheList) {
    run_hosts(3, [](Host& host) {
        Scene scene(host);
        const Group blocking = scene.process.construct("a", scene.of({2, 0, 1})).value();
        scene.expect_members(blocking, {2, 0, 1});
        EXPECT_EQ(blocking.name(), "a");

        // The same name again, and another at the same time.
        scene.process.construct("a", scene.of({2, 0, 1}), {}, scene.formed.sink());
        scene.expect_members(scene.process.construct("b", scene.of({0, 1, 2})).value(), {0, 1, 2});
        const Group again = scene.formed.take().value();
        scene.expect_members(again, {2, 0, 1});
        EXPECT_TRUE(succeeded(again.destruct()));
        EXPECT_TRUE(succeeded(blocking.barrier()));
        host.barrier();
    });
}

/// Hosts 0 to 3 construct, and host 4 is a spare. The victim dies after it has called, while host 3 has not.
void replace_during_construct(int victim, std::initializer_list<int> expected) {
    run_hosts(5, [&](Host& host) {
        Channel<Event> joined;
        Channel<Formed> replaced;
        Scene scene(host, short_peer_timeout);
        const auto handler = [&](const Event& event) {
            (event.kind == Event::Kind::joined ? joined : scene.events).put(event);
            if (event.kind == Event::Kind::failed)
                scene.process.invite(event.group, scene.of({4}), {}, replaced.sink());
            return Verdict::handled;
        };
        const auto construct = [&] {
            scene.process.construct("job", scene.of({0, 1, 2, 3}), {.handler = handler, .notify = true},
                                    scene.formed.sink());
        };

        if (host.index() < 3) construct();
        if (host.index() == 0) {
            joined.take();
            joined.take();
            host.kill(victim);
        }
        host.await_exit(victim);
        if (host.index() == 3) construct();
        if (host.index() == 4) scene.process.join(scene.next_invitation(), {}, scene.formed.sink());

        const Group group = scene.formed.take().value();
        scene.expect_members(group, expected);
        if (host.index() == (victim == 0 ? 1 : 0)) {
            const Event loss = scene.events.take();
            EXPECT_TRUE(loss.kind == Event::Kind::failed && loss.forming);
            EXPECT_EQ(loss.rank, victim);
            EXPECT_EQ(loss.member.contact, scene.contacts[victim]);
            EXPECT_EQ(replaced.take().value().members(), group.members());
        }
        EXPECT_TRUE(succeeded(group.destruct()));
        EXPECT_EQ(scene.events.size() + scene.formed.size() + replaced.size(), 0);
    });
}

TEST(Construct, AKilledMemberIsReplacedFromTheHandler) {
    replace_during_construct(2, {0, 1, 4, 3});
}

TEST(Construct, SoIsAKilledLeader) {
    replace_during_construct(0, {4, 1, 2, 3});
}

TEST(Construct, AHandlerThatCannotHandleAFailureEndsItEverywhereAndHearsNoMore) {
    run_hosts(4, [](Host& host) {
        Scene scene(host, short_peer_timeout);
        if (host.index() >= 2) return;
        host.await_exit(2);
        host.await_exit(3);
        const Formed formed = scene.process.construct(
            "job", scene.contacts, {.handler = recording(scene.events, Verdict::cannot_handle)});
        EXPECT_TRUE(ended(formed, Outcome::member_failed, "of group 'job'"));
        EXPECT_EQ(formed.group.size(), 0);
        host.barrier();
        scene.process = Process(address_of(0));
        EXPECT_EQ(scene.events.size(), host.index() == 0 ? 1 : 0);
    });
}

TEST(Construct, ATimeoutNamesWhoIsMissingAndARetryCanSucceed) {
    run_hosts(2, [](Host& host) {
        Scene scene(host);
        if (host.index() == 1) host.await(0);
        const Timeout timeout = host.index() == 0 ? 50ms : default_timeout;
        EXPECT_TRUE(ended(scene.process.construct("job", scene.contacts, {.timeout = timeout}),
                          Outcome::timed_out, "still missing: rank 1"));
        if (host.index() == 0) host.notify(1);
        EXPECT_TRUE(succeeded(scene.process.construct("job", scene.contacts).value().destruct()));
    });
}

TEST(Construct, AMemberThatComesTooLateIsTold) {
    run_hosts(2, [](Host& host) {
        Scene scene(host);
        if (host.index() == 0) {
            const Options options{.answer_timeout = 50ms, .handler = recording(scene.events)};
            scene.expect_members(scene.process.construct("job", scene.contacts, options).value(), {0});
            EXPECT_EQ(scene.events.take().kind, Event::Kind::timed_out);
            host.notify(1);
        } else {
            host.await(0);
            const Formed late = scene.process.construct("job", scene.contacts);
            EXPECT_TRUE(late.outcome == Outcome::excluded || late.outcome == Outcome::timed_out);
            EXPECT_NE(late.message.find("went on without this process"), std::string::npos) << late.message;
        }
        host.barrier();
    });
}

TEST(Invite, ByTextAddressWithNoLauncher) {
    run_hosts(3, [](Host& host) {
        Scene scene(host, {.listen = Address::parse("127.0.0.1:0")});
        Formed formed;
        if (host.index() == 0) {
            const std::string full = scene.contacts[1].to_string();
            const std::string other = scene.contacts[2].to_string();
            const std::string bare = other.substr(0, other.find('/'));
            formed = scene.process.invite("party", {Address::parse(full), Address::parse(bare)});
        } else {
            const Invitation invitation = scene.next_invitation();
            EXPECT_EQ(invitation.group, "party");
            EXPECT_EQ(invitation.inviter, (Member{address_of(0), scene.contacts[0]}));
            formed = scene.process.join(invitation);
            EXPECT_TRUE(ended(scene.process.join(invitation), Outcome::invalid_argument, "used up"));
        }
        scene.expect_members(formed.value(), {0, 1, 2});
        EXPECT_TRUE(succeeded(formed.group.destruct()));
    });
}

TEST(Invite, OneThatArrivesBeforeItsHandlerIsKept) {
    run_hosts(2, [](Host& host) {
        Scene scene(host);
        if (host.index() == 0) scene.process.invite("early", scene.of({1}), {}, scene.formed.sink());
        // Messages keep their order, so the invitation is there once this has formed.
        EXPECT_TRUE(succeeded(scene.process.construct("later", scene.contacts)));
        if (host.index() == 1) {
            scene.process.on_invitation([&](const Invitation& invitation) {
                scene.process.join(invitation, {}, scene.formed.sink());
            });
        }
        const Group group = scene.formed.take().value();
        EXPECT_EQ(group.name(), "early");
        EXPECT_TRUE(succeeded(group.destruct()));
    });
}

TEST(Invite, ADeclineEndsItUnlessTheHandlerMakesUpForIt) {
    run_hosts(4, [](Host& host) {
        Scene scene(host);
        if (host.index() == 0) {
            EXPECT_TRUE(
                ended(scene.process.invite("a", scene.of({1, 2})), Outcome::declined, "rank 1 of group 'a'"));
            const auto replace = [&](const Event& event) {
                scene.events.put(event);
                scene.process.invite(event.group, scene.of({3}), {}, nullptr);
                return Verdict::handled;
            };
            scene.expect_members(scene.process.invite("b", scene.of({1, 2}), {.handler = replace}).value(),
                                 {0, 3, 2});
            EXPECT_EQ(scene.events.take().kind, Event::Kind::declined);
            EXPECT_EQ(scene.events.size(), 0);
        } else if (host.index() == 1) {
            scene.process.decline(scene.next_invitation());
            scene.process.decline(scene.next_invitation());
        } else {
            if (host.index() == 2) {
                EXPECT_TRUE(ended(scene.process.join(scene.next_invitation()), Outcome::declined, "rank 1"));
            }
            scene.expect_members(scene.process.join(scene.next_invitation()).value(), {0, 3, 2});
        }
        host.barrier();
    });
}

TEST(Invite, OneThatNobodyAnswersTimesOutAtBothEnds) {
    run_hosts(2, [](Host& host) {
        Scene scene(host);
        if (host.index() == 0) {
            EXPECT_TRUE(ended(scene.process.invite("a", scene.of({1}), {.timeout = 50ms}), Outcome::timed_out,
                              "still missing: rank 1"));
            const Options options{.answer_timeout = 50ms, .handler = recording(scene.events)};
            scene.expect_members(scene.process.invite("b", scene.of({1}), options).value(), {0});
            EXPECT_EQ(scene.events.take().kind, Event::Kind::timed_out);
            host.notify(1);
        } else {
            host.await(0);
            EXPECT_TRUE(ended(scene.process.join(scene.next_invitation()), Outcome::timed_out, "'a'"));
            EXPECT_TRUE(ended(scene.process.join(scene.next_invitation()), Outcome::timed_out, "'b'"));
        }
        host.barrier();
    });
}

TEST(Invite, CrossingOnesFormOneGroup) {
    run_hosts(3, [](Host& host) {
        Scene scene(host);
        std::vector<Address> others = scene.contacts;
        std::erase(others, scene.process.contact());
        for (int round = 0; round < 20; ++round) {
            host.barrier();
            const Group group = scene.process.invite("round " + std::to_string(round), others).value();
            ASSERT_EQ(group.size(), 3);
            const std::array members{group.members()[0], group.members()[1], group.members()[2]};
            for (const auto& theirs : host.exchange(members)) EXPECT_EQ(theirs, members);
            EXPECT_TRUE(succeeded(group.destruct()));
        }
    });
}

TEST(Invite, CrossingOnesWithOtherNamesFormTwo) {
    run_hosts(2, [](Host& host) {
        Scene scene(host);
        const int self = host.index();
        const int other = 1 - self;
        scene.process.on_invitation(
            [&](const Invitation& invitation) { scene.process.join(invitation, {}, scene.formed.sink()); });
        scene.expect_members(scene.process.invite(std::to_string(self), scene.of({other})).value(),
                             {self, other});
        scene.expect_members(scene.formed.take().value(), {other, self});
        host.barrier();
    });
}

TEST(Invite, AGuestHearsThatItsInviterDied) {
    run_hosts(3, [](Host& host) {
        Scene scene(host, short_peer_timeout);
        if (host.index() == 0) scene.process.invite("party", scene.of({1, 2}), {}, nullptr);
        if (host.index() == 1) {
            scene.process.join(scene.next_invitation(), {}, scene.formed.sink());
            host.kill(0);
            EXPECT_TRUE(ended(scene.formed.take(), Outcome::leader_failed, "the inviter to group 'party'"));
        }
        host.await_exit(0);
    });
}

// Its roster is longer than a packet.
TEST(Invite, ManyProcessesInOneProgram) {
    run_hosts(1, [](Host&) {
        constexpr int count = 24;
        Channel<Formed> formed;
        std::deque<Process> guests;
        std::vector<Address> contacts;
        for (int index = 1; index < count; ++index) {
            Process& guest = guests.emplace_back(address_of(index));
            guest.on_invitation(
                [&](const Invitation& invitation) { guest.join(invitation, {}, formed.sink()); });
            contacts.push_back(guest.contact());
        }
        Process inviter(address_of(0));
        const Group group = inviter.invite("crowd", contacts).value();
        ASSERT_EQ(group.size(), count);
        for (int index = 1; index < count; ++index) {
            const Group theirs = formed.take().value();
            EXPECT_EQ(theirs.members(), group.members());
            theirs.destruct(default_timeout, nullptr);
        }
        EXPECT_TRUE(succeeded(group.destruct()));
    });
}

}  // namespace
}  // namespace braid::group::test
