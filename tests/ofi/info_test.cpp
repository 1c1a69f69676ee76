#include <arpa/inet.h>

#include <cstring>

#include "tests/ofi/station.hpp"

namespace braid::test {
namespace {

TEST(Info, NeedsNoModeAndLeavesOutWhatChangesAProgramsDuties) {
    run_alone([] {
        const Info info = get_info(nullptr);
        ASSERT_TRUE(info);
        EXPECT_STREQ(info->fabric_attr->prov_name, "braid");
        EXPECT_EQ(info->ep_attr->type, FI_EP_RDM);
        EXPECT_EQ(info->mode, 0);
        EXPECT_EQ(info->domain_attr->mr_mode, 0);
        EXPECT_EQ(info->domain_attr->threading, FI_THREAD_SAFE);
        EXPECT_EQ(info->domain_attr->av_type, FI_AV_UNSPEC);
        EXPECT_NE(info->ep_attr->mem_tag_format, 0);
        EXPECT_EQ(info->caps & (FI_SOURCE_ERR | FI_SHARED_AV | FI_AV_USER_ID | FI_NAMED_RX_CTX | FI_HMEM), 0);

        // MPICH hands the answer back as its hints.
        const Info again = get_info(info.get());
        ASSERT_TRUE(again);
        EXPECT_EQ(again->caps, info->caps);
    });
}

TEST(Info, ListsEachTypeOfEndpointOnceAndNothingStacksOnThem) {
    run_alone([] {
        const Info list = get_info(nullptr);
        std::vector<fi_ep_type> types;
        for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
            EXPECT_STREQ(entry->fabric_attr->prov_name, "braid");
            types.push_back(entry->ep_attr->type);
            const Info again = get_info(entry);
            ASSERT_TRUE(again);
            EXPECT_EQ(again->caps, entry->caps);
        }
        ASSERT_EQ(types, (std::vector{FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}));

        const fi_info& connected = *list->next;
        constexpr std::uint64_t all_transfers = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
        EXPECT_EQ(connected.caps & (all_transfers | FI_DIRECTED_RECV | FI_SOURCE), all_transfers);
        EXPECT_TRUE(connected.addr_format == FI_SOCKADDR_IN || connected.addr_format == FI_SOCKADDR_IN6);

        const fi_info& datagram = *connected.next;
        EXPECT_EQ(datagram.caps & (all_transfers | FI_SOURCE), FI_MSG | FI_TAGGED | FI_SOURCE);
        EXPECT_EQ(datagram.ep_attr->max_msg_size, datagram.nic->link_attr->mtu);
        EXPECT_LE(datagram.tx_attr->inject_size, datagram.ep_attr->max_msg_size);
        EXPECT_EQ(datagram.tx_attr->msg_order | datagram.rx_attr->msg_order, 0);
    });
}

TEST(Info, EchoesSharedContextsUserIdsAndTheHandle) {
    run_alone([] {
        for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}) {
            fid passive{.fclass = FI_CLASS_PEP};
            const Info hints = braid_hints();
            hints->caps = FI_MSG | FI_AV_USER_ID;
            hints->handle = &passive;
            hints->ep_attr->type = type;
            hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
            const Info info = get_info(hints.get());
            ASSERT_TRUE(info);
            EXPECT_EQ(info->handle, type == FI_EP_MSG ? &passive : nullptr);
            EXPECT_EQ(info->ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT);
            EXPECT_EQ(info->ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
            EXPECT_EQ(info->domain_attr->max_ep_srx_ctx, 65'536);
            EXPECT_NE(info->caps & info->domain_attr->caps & FI_AV_USER_ID, 0);
        }
    });
}

TEST(Info, GrantsOnlyThePrimaryCapabilitiesAskedFor) {
    run_alone([] {
        const Info hints = braid_hints();
        hints->caps = FI_TAGGED | FI_SEND;
        const Info info = get_info(hints.get());
        ASSERT_TRUE(info);
        EXPECT_EQ(
            info->caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_DIRECTED_RECV),
            FI_TAGGED | FI_SEND);
        EXPECT_EQ(info->tx_attr->caps & ~info->caps, 0);
    });
}

TEST(Info, NamesTheHintThatItDeclines) {
    const std::pair<const char*, void (*)(fi_info&)> cases[] = {
        {"none of FI_EP_RDM", [](fi_info& hints) { hints.ep_attr->type = FI_EP_SOCK_STREAM; }},
        {"FI_RMA, which Braid lacks on FI_EP_DGRAM",
         [](fi_info& hints) {
             hints.ep_attr->type = FI_EP_DGRAM;
             hints.caps = FI_RMA;
         }},
        {"max_msg_size is 1048576",
         [](fi_info& hints) {
             hints.ep_attr->type = FI_EP_DGRAM;
             hints.ep_attr->max_msg_size = 1 << 20;
         }},
        {"shared context",
         [](fi_info& hints) {
             hints.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
             hints.caps = FI_MSG | FI_DIRECTED_RECV;
         }},
        {"FI_HMEM", [](fi_info& hints) { hints.caps = FI_MSG | FI_HMEM; }},
        {"FI_TRIGGER", [](fi_info& hints) { hints.caps = FI_MSG | FI_TRIGGER; }},
        {"FI_ORDER_WAW", [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_WAW; }},
        {"FI_COMMIT_COMPLETE", [](fi_info& hints) { hints.tx_attr->op_flags = FI_COMMIT_COMPLETE; }},
        {"inject_size is 4097", [](fi_info& hints) { hints.tx_attr->inject_size = 4097; }},
        {"tx_attr->size is 65537", [](fi_info& hints) { hints.tx_attr->size = 65'537; }},
        {"iov_limit", [](fi_info& hints) { hints.rx_attr->iov_limit = 9; }},
        {"tx_ctx_cnt is 257", [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = 257; }},
        {"protocol", [](fi_info& hints) { hints.ep_attr->protocol = FI_PROTO_XNET; }},
        {"addr_format", [](fi_info& hints) { hints.addr_format = FI_ADDR_PSMX2; }},
        {"nowhere0", [](fi_info& hints) { hints.domain_attr->name = strdup("nowhere0"); }},
        {"BRAID_PROGRESS",
         [](fi_info& hints) {
             setenv("BRAID_PROGRESS", "manual", 1);
             hints.domain_attr->data_progress = FI_PROGRESS_AUTO;
         }},
        {"BRAID_DEVICES", [](fi_info&) { setenv("BRAID_DEVICES", "carrier-pigeon", 1); }},
    };
    for (const auto& declined : cases) {
        run_alone([&] {
            const Info hints = braid_hints();
            declined.second(*hints);
            const std::string log = log_of([&] { EXPECT_FALSE(get_info(hints.get())) << declined.first; });
            EXPECT_NE(log.find(declined.first), std::string::npos) << declined.first << " is not in: " << log;
        });
    }
}

TEST(Info, TakesOnlyTheRegistrationModesOffered) {
    run_alone([] {
        const std::pair<int, int> cases[] = {
            {FI_MR_LOCAL | FI_MR_ENDPOINT, 0},
            {FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY, FI_MR_ALLOCATED},
            {FI_MR_BASIC, FI_MR_BASIC},
        };
        for (const auto& [offered, taken] : cases) {
            const Info hints = braid_hints();
            hints->domain_attr->mr_mode = offered;
            EXPECT_EQ(get_info(hints.get())->domain_attr->mr_mode, taken);
        }
    });
}

TEST(Info, NicOutlivesTheOriginalInACopy) {
    run_alone([] {
        Info original = get_info(nullptr);
        const std::string name = original->nic->device_attr->name;
        const Info copy(fi_dupinfo(original.get()));
        original.reset();
        EXPECT_EQ(copy->nic->device_attr->name, name);
        EXPECT_EQ(copy->nic->link_attr->state, FI_LINK_UP);
        EXPECT_GT(copy->nic->link_attr->mtu, 0);
        const std::string text = fi_tostr(copy.get(), FI_TYPE_INFO);
        EXPECT_NE(text.find("prov_name: braid"), std::string::npos) << text;
        EXPECT_NE(text.find("mtu: "), std::string::npos) << text;
    });
}

TEST(Sockets, NodeAndServiceBecomeSocketAddresses) {
    run_alone([] {
        const Info hints = braid_hints();
        hints->addr_format = FI_SOCKADDR;
        const Info server = get_info(hints.get(), "127.0.0.1", "7471", FI_SOURCE);
        ASSERT_TRUE(server);
        EXPECT_EQ(server->addr_format, FI_SOCKADDR_IN);
        EXPECT_STREQ(server->domain_attr->name, "lo");
        EXPECT_EQ(static_cast<sockaddr_in*>(server->src_addr)->sin_port, htons(7471));
        EXPECT_EQ(server->dest_addr, nullptr);

        const Info client = get_info(hints.get(), "127.0.0.1", "7471");
        ASSERT_TRUE(client);
        EXPECT_EQ(std::memcmp(client->dest_addr, server->src_addr, sizeof(sockaddr_in)), 0);
        EXPECT_EQ(static_cast<sockaddr_in*>(client->src_addr)->sin_addr.s_addr, htonl(INADDR_LOOPBACK));
        EXPECT_EQ(static_cast<sockaddr_in*>(client->src_addr)->sin_port, 0);

        log_of([&] { EXPECT_FALSE(get_info(hints.get(), "not a number", "1", FI_NUMERICHOST)); });
    });
}

TEST(Sockets, APortThatCannotBeOrIsTakenIsRefused) {
    run_alone([] {
        Station station({.adjust_hints = [](fi_info& hints) {
            hints.addr_format = FI_SOCKADDR_IN;
            hints.domain_attr->name = strdup("lo");
        }});
        const Info hints = braid_hints();
        hints->addr_format = FI_SOCKADDR_IN;
        for (const char* service : {"65536", " 72000 ", "4294967297", "-1", "7471x"}) {
            const std::string log = log_of([&] {
                EXPECT_FALSE(get_info(hints.get(), "127.0.0.1", service, FI_SOURCE)) << service;
                EXPECT_FALSE(get_info(hints.get(), "127.0.0.1", service)) << service;
                EXPECT_EQ(fi_av_insertsvc(station.av, "127.0.0.1", service, nullptr, 0, nullptr), 0)
                    << service;
            });
            EXPECT_PRED_FORMAT2(testing::IsSubstring, "service \"", log);
        }
        log_of([&] {
            EXPECT_EQ(fi_av_insertsym(station.av, "127.0.0.1", 1, "65535", 2, nullptr, 0, nullptr), 1);
        });

        const std::string name = name_of(station.open_endpoint());
        const int port = ntohs(reinterpret_cast<const sockaddr_in*>(name.data())->sin_port);
        station.info = get_info(hints.get(), " 127.0.0.1 ", (std::to_string(port) + " ").c_str(), FI_SOURCE);
        ASSERT_TRUE(station.info);
        const std::string log = log_of([&] { EXPECT_THROW(station.open_endpoint(), std::runtime_error); });
        EXPECT_PRED_FORMAT2(testing::IsSubstring, ":" + std::to_string(port) + ": Address already in use",
                            log);
    });
}

}  // namespace
}  // namespace braid::test
