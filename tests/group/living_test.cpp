// Formed groups, and the rules for handlers and callbacks, among real processes.

#include <unistd.h>

#include <csignal>
#include <sstream>
#include <thread>

#include "group/message.hpp"
#include "tests/group/scene.hpp"
#include "tests/support/child.hpp"

namespace braid::group::test {
namespace {

TEST(Barrier, WaitsForAllAndResumesAfterATimeout) {
    run_hosts(3, [](Host& host) {
        Scene scene(host);
        const Group group = scene.process.construct("job", scene.contacts).value();
        if (host.index() < 2) {
            EXPECT_TRUE(ended(group.barrier(20ms), Outcome::timed_out, "not all members of group 'job'"));
        }
        if (host.index() == 0) {
            group.barrier(forever, scene.results.sink());
            EXPECT_TRUE(ended(group.barrier(), Outcome::busy));
        }
        host.barrier();
        EXPECT_TRUE(succeeded(host.index() == 0 ? scene.results.take() : group.barrier()));

        // Resuming has not counted as a second barrier.
        if (host.index() == 2) {
            EXPECT_TRUE(ended(group.barrier(20ms), Outcome::timed_out));
        }
        host.barrier();
        EXPECT_TRUE(succeeded(group.barrier()));
        EXPECT_TRUE(succeeded(group.destruct()));
    });
}

TEST(Destruct, WaitsForAllAndEndsTheGroup) {
    run_hosts(2, [](Host& host) {
        Scene scene(host);
        const Group group = scene.process.construct("job", scene.contacts).value();
        if (host.index() == 0) {
            EXPECT_TRUE(ended(group.destruct(20ms), Outcome::timed_out, "still missing: rank 1"));
        }
        host.barrier();
        group.destruct(default_timeout, scene.results.sink());
        EXPECT_TRUE(succeeded(scene.results.take()));
        EXPECT_TRUE(ended(group.barrier(), Outcome::left));
        EXPECT_EQ(group.size(), 2);
    });
}

TEST(Leave, TheOthersCarryOnAndOnlyThoseThatAskedHearOfIt) {
    run_hosts(4, [](Host& host) {
        Scene scene(host);
        const Options options{.handler = recording(scene.events), .notify = host.index() == 3};
        const Group group = scene.process.construct("job", scene.contacts, options).value();
        if (host.index() == 1) {
            EXPECT_TRUE(succeeded(group.leave()));
            return;
        }
        EXPECT_TRUE(succeeded(group.barrier()));
        if (host.index() == 0) {
            group.leave(default_timeout, scene.results.sink());
            EXPECT_TRUE(succeeded(scene.results.take()));
            return;
        }
        EXPECT_TRUE(succeeded(group.barrier()));
        EXPECT_TRUE(succeeded(group.destruct()));
        ASSERT_EQ(scene.events.size(), options.notify ? 2 : 0);
        if (!options.notify) return;
        for (const std::size_t rank : {1, 0}) {
            const Event event = scene.events.take();
            EXPECT_TRUE(event.kind == Event::Kind::left && event.rank == rank) << event.message;
        }
    });
}

TEST(Leave, TakesEffectEvenIfItTimesOut) {
    run_hosts(2, [](Host& host) {
        Scene scene(host);
        const Group group = scene.process.construct("job", scene.contacts).value();
        if (host.index() == 1) {
            host.stop(0);
            EXPECT_TRUE(ended(group.leave(20ms), Outcome::timed_out));
            EXPECT_TRUE(ended(group.barrier(), Outcome::left));
            host.resume(0);
        } else {
            EXPECT_TRUE(succeeded(group.barrier()));
        }
        host.barrier();
    });
}

TEST(Death, ReachesHandlersAtOnceOrAtTheNextBarrierAndFailsThoseWithout) {
    run_hosts(4, [](Host& host) {
        Scene scene(host, short_peer_timeout);
        const Options options{.handler = recording(scene.events), .notify = host.index() == 1};
        const Group handled = scene.process.construct("handled", scene.contacts, options).value();
        const Group bare = scene.process.construct("bare", scene.contacts).value();
        host.barrier();
        if (host.index() == 3) host.kill(3);

        // Those that give up are failures too, but each member names the first.
        EXPECT_TRUE(ended(bare.barrier(), Outcome::member_failed, "rank 3 of group 'bare'"));
        EXPECT_TRUE(ended(bare.destruct(), Outcome::member_failed, "rank 3 of group 'bare'"));
        if (!options.notify) {
            EXPECT_EQ(scene.events.size(), 0);
            handled.barrier(default_timeout, scene.results.sink());
        }
        const Event event = scene.events.take();
        EXPECT_TRUE(event.kind == Event::Kind::failed && event.rank == 3 && !event.forming) << event.message;
        EXPECT_EQ(event.member.address, address_of(3));
        EXPECT_TRUE(succeeded(options.notify ? handled.barrier() : scene.results.take()));
        EXPECT_TRUE(succeeded(handled.destruct()));
        EXPECT_EQ(scene.events.size(), 0);
    });
}

TEST(Death, AMemberThatWasTakenForDeadLearnsThatItIsOut) {
    run_hosts(2, [](Host& host) {
        Scene scene(host, short_peer_timeout);
        const Group group =
            scene.process.construct("job", scene.contacts, {.handler = recording(scene.events)}).value();
        host.barrier();
        if (host.index() == 1) {
            host.stop(0);
            EXPECT_TRUE(succeeded(group.barrier()));
            EXPECT_EQ(scene.events.take().rank, 0);
            host.resume(0);
            host.notify(0);
        } else {
            host.await(1);
            EXPECT_TRUE(ended(group.destruct(), Outcome::excluded));
            EXPECT_EQ(scene.events.size(), 0);
        }
        host.barrier();
    });
}

TEST(Handlers, CannotBlock) {
    run_hosts(1, [](Host& host) {
        Scene scene(host);
        Process guest(address_of(1));
        const Group group = scene.process.construct("alone", scene.contacts).value();
        const auto try_to_block = [&, caller = std::this_thread::get_id()] {
            EXPECT_NE(std::this_thread::get_id(), caller);
            for (const Result& result : std::initializer_list<Result>{
                     group.barrier(), group.leave(), group.destruct(), scene.process.world(),
                     scene.process.construct("a", scene.contacts), scene.process.invite("b", {}),
                     scene.process.join({}), guest.invite("c", {})}) {
                EXPECT_TRUE(ended(result, Outcome::would_deadlock));
            }
            scene.results.put({});
        };

        guest.on_invitation([&](const Invitation& invitation) {
            try_to_block();
            guest.decline(invitation);
        });
        const auto handler = [&](const Event&) {
            try_to_block();
            return Verdict::handled;
        };
        scene.process.invite("party", {guest.contact()}, {.handler = handler},
                             [&](const Formed&) { try_to_block(); });
        for (int place = 0; place < 3; ++place) EXPECT_TRUE(succeeded(scene.results.take()));
        EXPECT_TRUE(succeeded(group.barrier()));
    });
}

TEST(Handlers, OneThatThrowsCannotHandleTheFailureAndHarmsNothingElse) {
    run_hosts(1, [](Host& host) {
        set_log_level(LogLevel::off);
        Scene scene(host);
        Process guest(address_of(1));
        guest.on_invitation([&](const Invitation& invitation) {
            guest.decline(invitation);
            throw std::runtime_error("from the guest");
        });
        const Options options{
            .handler = [](const Event&) -> Verdict { throw std::runtime_error("from a handler"); }};
        for (int round = 0; round < 2; ++round) {
            EXPECT_TRUE(ended(scene.process.invite("party", {guest.contact()}, options), Outcome::declined));
        }
    });
}

TEST(Handlers, GetNoneOfTheProgramsSignals) {
    run_hosts(1, [](Host& host) {
        Channel<int> is_blocked;
        Scene scene(host);
        scene.process.invite("alone", {}, {}, [&](const Formed&) {
            sigset_t mask;
            pthread_sigmask(SIG_BLOCK, nullptr, &mask);
            is_blocked.put(sigismember(&mask, SIGTERM));
        });
        EXPECT_EQ(is_blocked.take(), 1);
    });
}

TEST(Callbacks, RunOnceWhenTheProcessIsDestroyedAndAfterwards) {
    run_hosts(1, [](Host&) {
        Channel<Formed> formed;
        Channel<Result> results;
        const Process silent(address_of(1));
        Group group;
        {
            Process process(address_of(0));
            group = process.invite("alone", {}).value();
            process.invite("a", {silent.contact()}, {.timeout = forever}, formed.sink());
            process.construct("b", {silent.contact(), process.contact()}, {}, [&](const Formed& result) {
                formed.put(result);
                group.barrier(forever, results.sink());
            });
        }
        group.leave(forever, results.sink());
        Group().destruct(forever, results.sink());
        ASSERT_EQ(formed.size(), 2);
        ASSERT_EQ(results.size(), 3);
        while (formed.size() > 0) EXPECT_TRUE(ended(formed.take(), Outcome::closed));
        while (results.size() > 0) EXPECT_TRUE(ended(results.take(), Outcome::closed));
        EXPECT_TRUE(ended(group.barrier(), Outcome::closed));
    });
}

TEST(Callbacks, RunOnceWhileThreadsRaceWithTheDestruction) {
    run_hosts(1, [](Host&) {
        constexpr std::size_t calls = 2000;
        Channel<Result> results;
        auto process = std::make_unique<Process>(address_of(0));
        const Group group = process->invite("alone", {}).value();
        const auto call = [&] {
            for (std::size_t count = 0; count < calls; ++count) group.barrier(forever, results.sink());
        };
        {
            const std::jthread first(call);
            const std::jthread second(call);
            EXPECT_TRUE(succeeded(results.take()));
            process.reset();
        }
        EXPECT_EQ(results.size(), 2 * calls - 1);
    });
}

TEST(Callbacks, MayDestroyTheirProcess) {
    run_hosts(1, [](Host&) {
        Channel<Formed> formed;
        const Process silent(address_of(1));
        auto process = std::make_unique<Process>(address_of(0));
        Channel<bool> has_returned;
        process->invite("pending", {silent.contact()}, {}, formed.sink());
        process->invite("alone", {}, {}, [&](const Formed&) {
            has_returned.take();
            process.reset();
        });
        has_returned.put(true);
        EXPECT_TRUE(ended(formed.take(), Outcome::closed));
    });
}

TEST(Calls, BadOnesSayWhatIsWrong) {
    run_hosts(1, [](Host& host) {
        Scene scene(host);
        Process& process = scene.process;
        const Address self = process.contact();
        const Address other = Address::parse("127.0.0.1:1/2/0");
        const auto invalid = Outcome::invalid_argument;
        EXPECT_TRUE(ended(process.invite("", {}), invalid, "1 to 255 bytes"));
        EXPECT_TRUE(
            ended(process.invite(std::string(max_name_size + 1, 'x'), {}), invalid, "1 to 255 bytes"));
        EXPECT_TRUE(ended(process.invite("a", {self}), invalid, "twice"));
        EXPECT_TRUE(ended(process.invite("a", {Address{}}), invalid, "names nobody"));
        EXPECT_TRUE(ended(process.invite("a", std::vector(max_members, other)), invalid, "at most 16384"));
        EXPECT_TRUE(ended(process.construct("a", {self, self}), invalid, "twice"));
        EXPECT_TRUE(ended(process.construct("a", std::vector{other}), invalid, "lacks this Process"));
        EXPECT_TRUE(ended(process.construct("a", {self, address_of(1)}), invalid, "full contact"));
        EXPECT_TRUE(ended(process.join({}), invalid, "not this Process's"));
        EXPECT_THROW(Process{Address{}}, Error);

        EXPECT_FALSE(process.placement());
        process.world({}, scene.formed.sink());
        const Formed world = scene.formed.take();
        EXPECT_TRUE(ended(world, Outcome::no_launcher, "use mpirun or srun"));
        EXPECT_THROW(world.value(), Error);
    });
}

TEST(Calls, ALaunchersVariablesWithNoLauncherAreAnErrorEachTime) {
    run_hosts(1, [](Host&) {
        setenv("PMIX_NAMESPACE", "long-gone", 1);
        setenv("PMIX_RANK", "0", 1);
        setenv("PMIX_SYSTEM_TMPDIR", "/nonexistent", 1);  // Or PMIx would look for a server of this host.
        EXPECT_TRUE(
            ended(Process(address_of(0), {.use_launcher = false}).world(), Outcome::no_launcher, "is off"));
        for (int attempt = 0; attempt < 2; ++attempt) {
            EXPECT_TRUE(ended(Process(address_of(0)).world(), Outcome::no_launcher, "PMIx_Init says"));
        }
    });
}

TEST(Calls, InAForkedChildFindTheProcessClosed) {
    run_hosts(1, [](Host& host) {
        Scene scene(host);
        const Group group = scene.process.invite("alone", {}).value();
        EXPECT_TRUE(braid::test::holds_in_child([&] {
            const bool is_closed = group.barrier().outcome == Outcome::closed;
            {
                const Process destroyed = std::move(scene.process);
            }
            return is_closed;
        }));
        EXPECT_TRUE(succeeded(group.barrier()));
    });
}

TEST(Calls, AMessageThatIsNoneOfTheGroupsIsDropped) {
    run_hosts(1, [](Host& host) {
        set_log_level(LogLevel::off);
        Scene scene(host);
        const std::vector<std::byte> noise(4 << 20, std::byte{1});
        Domain domain;
        AddressTable peers(domain);
        CompletionQueue queue(domain);
        Endpoint endpoint(peers, queue);
        const PeerId process = peers.insert(scene.process.contact());
        for (const std::size_t size : {std::size_t{0}, std::size_t{200}, noise.size()}) {
            ASSERT_EQ(endpoint.send(process, ConstBytes(noise).first(size), {.tag = message_tag}),
                      Status::ok);
            EXPECT_EQ(queue.next(default_timeout).status, Status::ok);
        }
        Process inviter(address_of(1));
        inviter.invite("party", scene.contacts, {}, nullptr);
        EXPECT_TRUE(succeeded(scene.process.join(scene.next_invitation())));
    });
}

TEST(Habits, ResultsPrint) {
    std::ostringstream out;
    out << Outcome::busy << ", " << Result{Outcome::left, "it has gone"} << ", " << Formed{};
    EXPECT_EQ(out.str(), "busy, left: it has gone, ok");
}

TEST(Habits, AProcessThatWasMovedFromIsClosed) {
    run_hosts(1, [](Host&) {
        Process process(address_of(0));
        const Process successor = std::move(process);
        // NOLINTBEGIN(bugprone-use-after-move)
        EXPECT_EQ(process.contact(), Address{});
        EXPECT_TRUE(ended(process.world(), Outcome::closed));
        // NOLINTEND(bugprone-use-after-move)
    });
}

}  // namespace
}  // namespace braid::group::test
