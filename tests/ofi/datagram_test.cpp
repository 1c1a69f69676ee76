// FI_EP_DGRAM.
#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

const Plan datagrams{.caps = FI_MSG | FI_TAGGED | FI_SOURCE,
                     .adjust_hints = [](fi_info& hints) { hints.ep_attr->type = FI_EP_DGRAM; }};

TEST(Datagrams, SendsAreBoundByTheMtuAndReceivesAreNot) {
    run_pair(
        datagrams,
        [](Host&, Station& station) {
            const std::size_t mtu = station.info->ep_attr->max_msg_size;
            EXPECT_LE(mtu, 65'536);
            const Buffer message(mtu + 1);
            EXPECT_EQ(fi_send(station.ep, message.data(), mtu + 1, nullptr, 1, nullptr), -FI_EMSGSIZE);
            station.send_pattern(1, mtu, 3);
        },
        [](Host&, Station& station) {
            Buffer buffer(1 << 20);
            must(fi_trecv(station.ep, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, 3, 0, nullptr));
            const Entry entry = station.complete();
            EXPECT_EQ(entry.source, 0);
            EXPECT_EQ(entry.len, station.info->ep_attr->max_msg_size);
            EXPECT_TRUE(has_pattern(std::span(buffer).first(entry.len), 3));
        });
}

TEST(Datagrams, AStoppedPeerHoldsUpNeitherItsSendsNorOthers) {
    run_hosts(3, [](Host& host) {
        Station station(host, datagrams);
        if (host.index() == 1) station.receive_pattern(100, 1);
        if (host.index() == 2) station.receive_pattern(500, 0);
        if (host.index() != 0) return;
        host.stop(2);
        for (int index = 0; index < 3000; ++index) station.send_pattern(2, 500, 0);
        station.send_pattern(1, 100, 1);
        host.resume(2);
    });
}

TEST(Datagrams, ThoseThatNoReceiveTakesAreDroppedPastALimit) {
    run_pair(
        datagrams,
        [](Host& host, Station& station) {
            for (int index = 0; index < 3000; ++index) station.send_pattern(1, 8, 0);
            while (!host.has_news(1)) station.send_pattern(1, 8, 1);
            host.await(1);
        },
        [](Host& host, Station& station) {
            station.receive_pattern(8, 1);
            host.notify(0);
            // A claimed datagram keeps its room, so those that are resent meanwhile cannot add to the count.
            std::vector<fi_context2> claims(3001);
            int kept = 0;
            for (fi_context2& claim : claims) {
                const fi_msg_tagged look{.addr = FI_ADDR_UNSPEC, .context = &claim};
                must(fi_trecvmsg(station.ep, &look, FI_PEEK | FI_CLAIM));
                if (station.next().err != 0) break;
                ++kept;
            }
            EXPECT_GT(kept, 0);
            EXPECT_LE(kept, 1024);
        });
}

}  // namespace
}  // namespace braid::test
