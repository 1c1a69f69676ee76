// How connections open and close, and that no acknowledged frame is lost on the way.
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>
#include <random>

#include "driver/descriptor.hpp"
#include "tests/shm/fake.hpp"
#include "tests/shm/faults.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

TEST(Open, AnEndpointReachesItselfAndAnotherOfItsDomain) {
    run_hosts(1, [](Host&) {
        Station station;
        FakeEndpoint other(station);
        for (FakeEndpoint* target : {&station.endpoint, &other}) {
            for (std::size_t life = 0; life < 3; ++life) {
                FakeHandler& out = station.endpoint.connect(target->address);
                const std::uint32_t before = target->received();
                out.send_now(500);
                out.send(5000, 300);
                out.connection->abort(Status::peer_timed_out);
                station.sleep_until([&] { return out.is_closed() && target->handlers.back().is_closed(); });
                EXPECT_EQ(target->received() - before, 5500U);
            }
        }
        station.sleep_until([&] { return station.endpoint.counter("rings_out") == 0; });
    });
}

TEST(Open, BothEndsAtOnceGetOneConnection) {
    run_hosts(1, [](Host&) {
        Station a;
        Station b;
        // With no descriptor to spare, b backs off from reading a's hello, and so sends its own.
        FakeHandler& from_a = a.endpoint.connect(b.endpoint.address);
        from_a.send_now(10);
        const LogCapture log;
        std::vector<Descriptor> hoard = take_descriptors(0);
        b.poll_for(40ms);
        hoard.clear();
        FakeHandler& from_b = b.endpoint.connect(a.endpoint.address);
        EXPECT_EQ(log.count("cannot accept"), 1U);
        from_b.send_now(10);
        poll_all_until({&a, &b}, [&] { return from_a.received == 10 && from_b.received == 10; });
        EXPECT_EQ(a.endpoint.handlers.size() + b.endpoint.handlers.size(), 2U);
    });
}

TEST(Open, FramesWaitWhileTheEndpointSaysNotYet) {
    run_hosts(1, [](Host&) {
        const LogCapture log;
        Station b;
        b.endpoint.accepts = false;
        {
            Station a;
            FakeHandler& out = a.endpoint.connect(b.endpoint.address);
            out.send_now(100);
            poll_all_until({&a, &b}, [&] { return out.connection->pushed_back; });
            out.send_now(100);
        }
        b.poll_for(10ms);
        b.endpoint.accepts = true;
        FakeHandler& in = b.endpoint.await_connection();
        b.sleep_until([&] { return in.is_closed(); });
        EXPECT_EQ(in.received, 200U);
        EXPECT_EQ(in.cause, Status::peer_closed);
        EXPECT_EQ(log.count("cannot take"), 1U);
    });
}

TEST(Open, AClosedEndpointOfALivingDomainAcknowledgesNothing) {
    for (const bool have_met : {false, true}) {
        run_hosts(1, [&](Host&) {
            Station a;
            Station b;
            auto closing = std::make_unique<FakeEndpoint>(b);
            const driver::Address address = closing->address;
            if (have_met) {
                a.endpoint.connect(address).send_now(100);
                poll_all_until({&a, &b}, [&] { return closing->received() == 100; });
            }
            closing = nullptr;
            for (FakeEndpoint* sender : {&a.endpoint, &a.endpoint, &b.endpoint}) {
                FakeHandler& out = sender->connect(address);
                const std::uint32_t before = out.acknowledged();
                out.try_send();
                poll_all_until({&a, &b}, [&] { return out.is_closed(); });
                EXPECT_EQ(out.cause, Status::peer_closed);
                EXPECT_EQ(out.acknowledged(), before);
            }
        });
    }
}

TEST(Open, AnotherHostOrJobIsUnreachable) {
    run_hosts(1, [](Host&) {
        Station a;
        FakeDomain b;
        FakeEndpoint stranger(b, 2);
        FakeHandler& honest = a.endpoint.connect(stranger.address);
        EXPECT_FALSE(honest.try_send());
        a.sleep_until([&] { return honest.is_closed(); });
        EXPECT_EQ(honest.cause, Status::unreachable);

        driver::Address edited = stranger.address;
        edited.host = a.endpoint.address.host;
        FakeHandler& mistaken = a.endpoint.connect(edited);
        poll_all_until({&a, &b}, [&] { return mistaken.is_closed(); });
        EXPECT_EQ(mistaken.cause, Status::unreachable);
        EXPECT_TRUE(stranger.handlers.empty());
    });
}

TEST(Open, APeerOfVersionOneIsNamedOnce) {
    run_hosts(1, [](Host&) {
        const LogCapture log;
        Station a;
        const std::uint64_t incarnation = ~a.id;
        const std::string name = fmt::format("braid-1-{:016x}", incarnation);
        sockaddr_un place{.sun_family = AF_UNIX};
        std::memcpy(&place.sun_path[1], name.data(), name.size());
        const Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET, 0));
        const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
        ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&place), size), 0);
        ASSERT_EQ(listen(listener.get(), 8), 0);

        for (int attempt = 0; attempt < 2; ++attempt) {
            FakeHandler& out = a.endpoint.connect(
                {.home = driver::shm_locator(incarnation), .incarnation = incarnation, .host = 7});
            a.sleep_until([&] { return out.is_closed(); });
            EXPECT_EQ(out.cause, Status::unsupported);
        }
        EXPECT_EQ(log.count("version 1 and this process version 3"), 1U);
    });
}

TEST(Close, AStoppedSenderThatWasTimedOutLosesNoAcknowledgedFrame) {
    run_hosts(2, [](Host& host) {
        Rank rank(host);
        if (host.index() == 0) {
            FakeHandler& in = rank.endpoint.await_connection();
            rank.poll_until([&] { return in.received >= 100; });
            host.stop(1);
            in.connection->abort(Status::peer_timed_out);
            rank.sleep_until([&] { return in.is_closed(); });
            EXPECT_EQ(in.cause, Status::peer_timed_out);
            host.resume(1);
            EXPECT_GE(in.received, host.hear<std::uint32_t>(1));
            FakeHandler& again = rank.endpoint.await_connection(1);
            rank.sleep_until([&] { return again.received == 10; });
        } else {
            FakeHandler& out = rank.to(0);
            while (!out.is_closed()) {
                if (!out.try_send()) rank.poll();
            }
            EXPECT_EQ(out.cause, Status::peer_reset);
            host.tell(0, out.acknowledged());
            rank.to(0).send(10);
        }
        host.barrier();
    });
}

TEST(Close, AFrameThatIsHandledAsThePeerClosesCountsAsAcknowledged) {
    run_hosts(1, [](Host&) {
        Station a;
        Station b;
        FakeHandler& out = a.endpoint.connect(b.endpoint.address);
        FakeHandler& in = b.endpoint.await_connection();
        in.connection->abort(Status::closed);
        ASSERT_TRUE(out.try_send());
        EXPECT_EQ(out.acknowledged(), 0U);
        poll_all_until({&b, &a}, [&] { return out.is_closed() && in.is_closed(); });
        EXPECT_EQ(in.received, 1U);
        EXPECT_EQ(out.acknowledged(), 1U);
        EXPECT_EQ(out.cause, Status::peer_closed);
        EXPECT_EQ(in.cause, Status::closed);
    });
}

TEST(Close, AHandlerMayDropItsConnectionInMidBurst) {
    for (const std::size_t size : {19, 1000}) {
        run_hosts(1, [&](Host&) {
            Station a;
            Station b;
            FakeHandler& out = a.endpoint.connect(b.endpoint.address);
            out.send_now(100, size);
            FakeHandler& in = b.endpoint.await_connection();
            b.poll_until([&] { return in.received == 100; });
            in.after_frame = [&] {
                if (in.received == 105) std::exchange(in.connection, nullptr)->drop();
            };
            out.send_now(20, size);
            poll_all_until({&a, &b}, [&] {
                return a.endpoint.counter("rings_out") + b.endpoint.counter("rings_out") == 0;
            });
            EXPECT_EQ(in.received, 105U);
            EXPECT_FALSE(in.is_closed());
            EXPECT_EQ(out.cause, Status::peer_closed);
        });
    }
}

// Both ends connect, send and abort at random, so that requests, pairings and closes cross in every order.
TEST(Close, RandomResetsLoseNothingAndKeepConnectionsInOrder) {
    run_hosts(2, [](Host& host) {
        const LogCapture log;
        Rank rank(host);
        const int other = 1 - host.index();
        std::minstd_rand random(host.index() + 1);
        while (rank.endpoint.handlers.size() < 1500) {
            FakeHandler& handler = rank.to(other);
            for (unsigned count = random() % 3 == 0 ? 0 : random() % 40; count > 0; --count)
                handler.try_send(11 + random() % 100);
            if (random() % 4 == 0) handler.connection->abort(Status::peer_timed_out);
            rank.endpoint.accepts = random() % 8 != 0;
            for (unsigned count = random() % 4; count > 0; --count) rank.poll();
        }
        rank.endpoint.accepts = true;
        host.while_waiting([&] {
            while (rank.poll()) {
            }
        });
        host.barrier();
        rank.poll_until([&] {
            for (FakeHandler& handler : rank.endpoint.handlers) {
                if (handler.connection != nullptr) handler.connection->abort(Status::peer_timed_out);
            }
            return rank.endpoint.counter("rings_out") == 0;
        });
        host.barrier();

        std::vector<std::uint32_t> received;  // By the sender's serial.
        for (const FakeHandler& handler : rank.endpoint.handlers) {
            if (handler.received == 0) continue;
            ASSERT_GE(handler.peer_serial, received.size());
            received.resize(handler.peer_serial + 1);
            received.back() = handler.received;
        }
        host.tell(other, std::string(reinterpret_cast<char*>(received.data()),
                                     received.size() * sizeof received[0]));
        const auto theirs = host.hear<std::string>(other);
        for (FakeHandler& handler : rank.endpoint.handlers) {
            std::uint32_t arrived = 0;
            const std::size_t at = handler.serial * sizeof arrived;
            if (at < theirs.size()) std::memcpy(&arrived, &theirs[at], sizeof arrived);
            EXPECT_GE(arrived, handler.acknowledged()) << handler.serial;
            EXPECT_TRUE(handler.cause == Status::peer_timed_out || handler.cause == Status::peer_reset)
                << static_cast<int>(handler.cause);
        }
        host.barrier();
    });
}

}  // namespace
}  // namespace braid::test
