#include <arpa/inet.h>
#include <unistd.h>

#include <cstring>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

/// Socket addresses are on loopback, whatever the rig, so both hosts must be in one place.
const HostOptions together{.places = {0, 0}};

std::function<void(fi_info&)> on_loopback(std::uint32_t format) {
    return [format](fi_info& hints) {
        hints.addr_format = format;
        hints.domain_attr->name = strdup("lo");
    };
}

std::string text_of(const Station& station, fi_addr_t handle) {
    char encoded[128];
    char text[128];
    std::size_t length = sizeof encoded;
    must(fi_av_lookup(station.av, handle, encoded, &length));
    length = sizeof text;
    return fi_av_straddr(station.av, encoded, text, &length);
}

TEST(Addresses, TableGivesTheLowestFreeIndexAndTruncatesLookups) {
    run_alone([] {
        Station station;
        const std::string name = name_of(station.open_endpoint());
        for (fi_addr_t expected = 0; expected < 3; ++expected) EXPECT_EQ(station.insert(name), expected);
        fi_addr_t middle = 1;
        must(fi_av_remove(station.av, &middle, 1, 0));
        EXPECT_EQ(fi_av_remove(station.av, &middle, 1, 0), -FI_EINVAL);

        std::string found(name.size(), '?');
        std::size_t length = 4;
        EXPECT_EQ(fi_av_lookup(station.av, 1, found.data(), &length), -FI_EINVAL);
        EXPECT_EQ(fi_av_lookup(station.av, 1ULL << 32, found.data(), &length), -FI_EINVAL);
        must(fi_av_lookup(station.av, 2, found.data(), &length));
        EXPECT_EQ(length, name.size());
        EXPECT_EQ(found, name.substr(0, 4) + std::string(name.size() - 4, '?'));
        EXPECT_EQ(station.insert(name), 1);
    });
}

TEST(Addresses, BadOnesFailAlone) {
    run_alone([] {
        Station station;
        const std::string name = name_of(station.open_endpoint());
        const std::string names = std::string(name.size(), '\xff') + name;
        fi_addr_t handles[2];
        int errors[2] = {-1, -1};
        log_of(
            [&] { EXPECT_EQ(fi_av_insert(station.av, names.data(), 2, handles, FI_SYNC_ERR, errors), 1); });
        EXPECT_EQ(handles[0], FI_ADDR_NOTAVAIL);
        EXPECT_GT(errors[0], 0);
        EXPECT_EQ(handles[1], 0);
        EXPECT_EQ(errors[1], 0);
    });
}

TEST(Addresses, OneOfAnotherProviderIsNamed) {
    run_alone([] {
        Station station;
        std::string name(name_of(station.open_endpoint()).size(), '\0');
        const sockaddr_in socket{AF_INET, htons(7471), {htonl(INADDR_LOOPBACK)}};
        std::memcpy(name.data(), &socket, sizeof socket);
        const std::string log =
            log_of([&] { EXPECT_EQ(fi_av_insert(station.av, name.data(), 1, nullptr, 0, nullptr), 0); });
        EXPECT_NE(log.find("127.0.0.1:7471 has an address that is not Braid's"), std::string::npos) << log;
    });
}

TEST(Addresses, MayBeRemovedAndInsertedAgainInMidFlight) {
    constexpr int messages = 30;
    constexpr std::size_t size = 20'000;
    run_pair(
        {},
        [](Host& host, Station& station) {
            const auto name = host.hear<std::string>(1);
            const Buffer message = pattern(size, 3);
            for (int index = 0; index < messages; ++index) {
                station.post(
                    [&] { return fi_tsend(station.ep, message.data(), size, nullptr, 1, 3, nullptr); });
                fi_addr_t peer = 1;
                must(fi_av_remove(station.av, &peer, 1, 0));
                EXPECT_EQ(station.insert(name), 1);
            }
            station.complete(messages);
        },
        [](Host& host, Station& station) {
            host.tell(0, name_of(station.ep));
            for (int index = 0; index < messages; ++index) station.receive_pattern(size, 3);
        });
}

TEST(Addresses, TextFormCarriesMessages) {
    run_pair(
        {.adjust_hints = [](fi_info& hints) { hints.addr_format = FI_ADDR_STR; }},
        [](Host&, Station& station) {
            EXPECT_TRUE(name_of(station.ep).starts_with("fi_addr_braid://"));
            station.send_pattern(1, 100, 1);
        },
        [](Host&, Station& station) { station.receive_pattern(100, 1); });
}

/// Host 1 does not know host 0, which sends twice. In between, host 1 learns what the error tells it.
void meet_stranger(Host& host, Plan plan) {
    plan.introduce = false;
    Station station(host, plan);
    if (host.index() == 0) {
        host.tell(1, name_of(station.ep));
        const fi_addr_t server = station.insert(host.hear<std::string>(1));
        station.send_pattern(server, 50, 1);
        station.receive_pattern(60, 2);
        station.send_pattern(server, 50, 3);
        return;
    }
    host.tell(0, name_of(station.ep));
    const auto name = host.hear<std::string>(0);
    Buffer buffer(50);
    must(fi_trecv(station.ep, buffer.data(), 50, nullptr, FI_ADDR_UNSPEC, 1, 0, context(1)));
    const Entry first = station.next();
    EXPECT_EQ(first.op_context, context(1));
    EXPECT_EQ(first.len, 50);
    EXPECT_TRUE(has_pattern(buffer, 1));
    if ((plan.caps & FI_SOURCE_ERR) != 0) {
        ASSERT_EQ(first.err, FI_EADDRNOTAVAIL);
        EXPECT_EQ(std::string(static_cast<char*>(first.err_data), first.err_data_size), name);
    } else {
        EXPECT_EQ(first.err, 0);
        EXPECT_EQ(first.source, FI_ADDR_NOTAVAIL);
    }

    ASSERT_EQ(station.insert(name), 0);
    station.send_pattern(0, 60, 2);
    must(fi_trecv(station.ep, buffer.data(), 50, nullptr, 0, 3, 0, nullptr));
    EXPECT_EQ(station.complete().source, 0);
}

constexpr std::uint64_t with_source = FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE;

TEST(Addresses, StrangerHasNoSource) {
    run_hosts(2, [](Host& host) { meet_stranger(host, {.caps = with_source}); });
}

TEST(Addresses, StrangerIsAnErrorWithItsAddressUnderSourceErr) {
    run_hosts(2, [](Host& host) { meet_stranger(host, {.caps = with_source | FI_SOURCE_ERR}); });
}

TEST(Sockets, StrangerIsKnownByItsSocketAddress) {
    for (const std::uint32_t format : {FI_SOCKADDR_IN, FI_SOCKADDR_IN6}) {
        const Plan plan{.caps = with_source | FI_SOURCE_ERR, .adjust_hints = on_loopback(format)};
        run_hosts(2, [&](Host& host) { meet_stranger(host, plan); }, together);
    }
}

TEST(Sockets, EveryEndpointOfAListeningDomainReachesBareAddresses) {
    run_alone([] {
        setenv("BRAID_DEVICES", "udp:lo", 1);
        const Info loopback = get_info(braid_hints().get(), "127.0.0.1", "0", FI_SOURCE);
        Station server({.adjust_hints = on_loopback(FI_SOCKADDR_IN)});
        const std::string name = name_of(server.ep = server.open_endpoint());
        const std::string port =
            std::to_string(ntohs(reinterpret_cast<const sockaddr_in*>(name.data())->sin_port));

        setenv("BRAID_DEVICES", "shm", 1);
        Station client({.adjust_hints = [&](fi_info& hints) {
            hints.src_addr = std::exchange(loopback->src_addr, nullptr);
            hints.src_addrlen = loopback->src_addrlen;
        }});
        client.info = get_info(braid_hints().get());
        client.ep = client.open_endpoint();
        ASSERT_EQ(fi_av_insertsvc(client.av, "127.0.0.1", port.c_str(), nullptr, 0, nullptr), 1);
        client.send_pattern(0, 10, 1);
        server.receive_pattern(10, 1);
    });
}

TEST(Sockets, RangesCountNodesThenServices) {
    run_alone([] {
        const Station station({.adjust_hints = on_loopback(FI_SOCKADDR_IN)});
        ASSERT_EQ(fi_av_insertsym(station.av, "127.0.0.255", 2, "5009", 2, nullptr, 0, nullptr), 4);
        ASSERT_EQ(fi_av_insertsvc(station.av, "fi_sockaddr_in://127.0.0.9:1", nullptr, nullptr, 0, nullptr),
                  1);
        EXPECT_EQ(text_of(station, 1), "fi_sockaddr_in://127.0.0.255:5010");
        EXPECT_EQ(text_of(station, 2), "fi_sockaddr_in://127.0.1.0:5009");
        EXPECT_EQ(text_of(station, 4), "fi_sockaddr_in://127.0.0.9:1");
    });
}

TEST(Addresses, NamedVectorIsSharedBetweenProcesses) {
    const std::string name = "test-" + std::to_string(getpid());
    const auto body = [&](Host& host) {
        const bool creates = host.index() == 0;
        Station station({.caps = FI_TAGGED | FI_SHARED_AV});
        fi_av_attr attributes{.name = name.c_str(), .flags = creates ? 0 : FI_READ};
        if (!creates)
            log_of([&] {
                EXPECT_EQ(fi_av_open(station.domain, &attributes, &station.av, nullptr), -FI_ENOENT);
            });
        host.barrier();
        if (!creates) host.await(0);
        must(fi_av_open(station.domain, &attributes, &station.av, nullptr));
        if (creates) host.notify(1);
        station.ep = station.open_endpoint();
        host.barrier();

        if (creates) {
            EXPECT_EQ(station.insert(name_of(station.ep)), 0);
            host.notify(1);
            station.receive_pattern(100, 1);
        } else {
            host.await(0);
            station.send_pattern(static_cast<fi_addr_t*>(attributes.map_addr)[0], 100, 1);
            log_of([&] {
                EXPECT_EQ(fi_av_insert(station.av, name_of(station.ep).data(), 1, nullptr, 0, nullptr), 0);
            });
        }
        station.close(&station.ep->fid);
        station.close(&station.av->fid);
    };
    run_hosts(2, body, together);
}

TEST(Addresses, ANameOfMoreThan80CharactersIsRefused) {
    run_alone([] {
        const Station station;
        std::string name = "test-" + std::to_string(getpid());
        const auto open_with = [&](std::size_t length) {
            name.resize(length, '.');
            fi_av_attr attributes{.name = name.c_str()};
            fid_av* vector = nullptr;
            const int result = fi_av_open(station.domain, &attributes, &vector, nullptr);
            return result == 0 ? fi_close(&vector->fid) : result;
        };
        EXPECT_EQ(open_with(80), 0);
        EXPECT_NE(log_of([&] { EXPECT_EQ(open_with(81), -FI_EINVAL); }).find("80 characters"),
                  std::string::npos);
    });
}

}  // namespace
}  // namespace braid::test
