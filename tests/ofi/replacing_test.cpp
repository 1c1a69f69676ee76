// What Braid lists under other providers' names, and which devices each entry opens.
// OnRoce runs in the Soft-RoCE guest, OnEfa on a model of 12 NICs, and the rest under `netns --rails 2`.
#include "tests/ofi/replacing.hpp"

#include <cstring>
#include <set>

namespace braid::test {
namespace {

using Names = std::vector<std::string>;

/// As run_unset(), with the filter that the preload sets by default.
void run_filtered(const std::function<void()>& body) {
    run_unset([&] {
        setenv("FI_PROVIDER", "braid,efa,verbs,tcp", 1);
        body();
    });
}

Info reliable_hints(const char* provider) {
    Info hints(fi_allocinfo());
    hints->ep_attr->type = FI_EP_RDM;
    if (provider != nullptr) hints->fabric_attr->prov_name = strdup(provider);
    return hints;
}

std::vector<const fi_info*> entries_of(const Info& list, const char* provider = nullptr) {
    std::vector<const fi_info*> entries;
    for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
        if (provider == nullptr || std::strcmp(entry->fabric_attr->prov_name, provider) == 0) {
            entries.push_back(entry);
        }
    }
    return entries;
}

Names domains_of(const Info& list, const char* provider) {
    Names names;
    for (const fi_info* entry : entries_of(list, provider)) names.emplace_back(entry->domain_attr->name);
    return names;
}

Names domains_under(const char* provider, const char* source = nullptr) {
    const Info hints = reliable_hints(provider);
    return domains_of(get_info(hints.get(), source, nullptr, source != nullptr ? FI_SOURCE : 0), provider);
}

std::set<std::string> answers_to_no_name() {
    const Info list = get_info(reliable_hints(nullptr).get());
    std::set<std::string> names;
    for (const fi_info* entry : entries_of(list)) names.insert(entry->fabric_attr->prov_name);
    return names;
}

std::string devices_of(const char* provider, const char* domain) {
    return devices_under(under(provider, FI_FORMAT_UNSPEC, domain));
}

// GASNet, NIXL and ADIOS2 name no provider, and then look for the names that they know.
TEST(Replacing, ARequestWithNoNameGetsTheNamesThatFitTheHost) {
    run_filtered([] {
        EXPECT_EQ(answers_to_no_name(), (std::set<std::string>{"braid", "tcp", "tcp;ofi_rxm"}));
        setenv("BRAID_DEVICES", "udp:wire1", 1);
        const Info list = get_info(reliable_hints(nullptr).get());
        for (const char* provider : {"tcp", "tcp;ofi_rxm", "braid"}) {
            EXPECT_EQ(domains_of(list, provider), Names{"wire1"}) << "the devices are looked up anew";
        }
    });
}

TEST(Replacing, AWrongVariableOfTcpLeavesBraidsOwnName) {
    run_filtered([] {
        setenv("FI_TCP_IFACE", "nowhere0", 1);
        const std::string log =
            log_of([] { EXPECT_EQ(answers_to_no_name(), std::set<std::string>{"braid"}); });
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "FI_TCP_IFACE='nowhere0'", log);
    });
}

TEST(Replacing, MpichFindsOrderedAtomicsOnlyUnderBraidsOwnName) {
    run_filtered([] {
        const Info list = get_info(nullptr);
        ASSERT_FALSE(entries_of(list, "tcp").empty());
        for (const fi_info* entry : entries_of(list)) {
            if (entry->ep_attr->type != FI_EP_RDM) continue;
            EXPECT_EQ((entry->tx_attr->msg_order & FI_ORDER_ATOMIC_WAW) != 0,
                      std::string(entry->fabric_attr->prov_name) == "braid");
        }
    });
}

// aws-ofi-nccl drops those of another address format.
TEST(Replacing, TcpHasAnEntryForEachInterface) {
    run_unset([] {
        const Info list = get_info(reliable_hints("tcp").get());
        EXPECT_EQ(domains_of(list, "tcp"), (Names{"wire0", "wire1"}));
        for (const fi_info* entry : entries_of(list)) {
            EXPECT_EQ(entry->addr_format, FI_SOCKADDR_IN);
            EXPECT_EQ(entry->domain_attr->mr_key_size, 8);
            EXPECT_EQ(entry->nic, nullptr);
        }
        const Info as_verbs = get_info(reliable_hints("verbs").get());
        EXPECT_STREQ(as_verbs->nic->device_attr->name, "wire0");
        EXPECT_STREQ(as_verbs->nic->link_attr->network_type, "Ethernet");
        EXPECT_EQ(domains_under("tcp", "10.77.1.1"), Names{"wire1"});
        EXPECT_EQ(domains_under("braid"), Names{"wire0"});
        EXPECT_EQ(devices_of("tcp", "wire1"), "udp:wire1,shm");
    });
}

TEST(Replacing, ARequestWithNoNameGetsANicInEachEntry) {
    run_filtered([] {
        const Info list = get_info(reliable_hints(nullptr).get());
        EXPECT_FALSE(entries_of(list, "tcp").empty());
        for (const fi_info* entry : entries_of(list)) EXPECT_NE(entry->nic, nullptr);
    });
}

TEST(Replacing, TheDomainOverAllRailsComesFirst) {
    run_unset([] {
        setenv("BRAID_DEVICES", " UDP:10.77.1.0/24 +mtu=1400, udp : Wire0,shm", 1);
        for (const char* provider : {"tcp", "verbs", "efa"}) {
            const Names domains = domains_under(provider);
            ASSERT_EQ(domains.size(), 3) << provider;
            EXPECT_EQ(domains[0], "all-rails");
            EXPECT_EQ(devices_of(provider, nullptr), "udp:wire1,udp:wire0,shm");
            EXPECT_EQ(devices_of(provider, "all-rails"), "udp:wire1,udp:wire0,shm");
            EXPECT_EQ(devices_of(provider, "wire0"), "udp:wire0,shm");
            EXPECT_EQ(devices_of(provider, "wire1"), "udp:wire1,shm");
        }
        EXPECT_EQ(devices_of("braid", "wire0"), "udp:wire1,udp:wire0,shm");
    });
}

TEST(Replacing, MpiHasNoSingleNicToPick) {
    run_unset([] {
        setenv("BRAID_DEVICES", "udp:wire0,udp:wire1", 1);
        setenv("PMIX_RANK", "1", 1);
        const auto domains_for = [](std::uint64_t caps, std::uint64_t order) {
            const Info hints = reliable_hints("tcp");
            hints->caps = caps;
            hints->tx_attr->msg_order = order;
            return domains_of(get_info(hints.get()), "tcp");
        };
        EXPECT_EQ(domains_for(FI_TAGGED | FI_DIRECTED_RECV, FI_ORDER_SAS), Names{"all-rails"});
        EXPECT_EQ(domains_for(FI_RMA | FI_ATOMIC, 0), Names{"all-rails"});
        const Names each{"all-rails", "wire0", "wire1"};
        EXPECT_EQ(domains_for(FI_TAGGED | FI_MSG, FI_ORDER_SAS), each) << "as aws-ofi-nccl asks";
        EXPECT_EQ(domains_for(FI_TAGGED | FI_RMA | FI_DIRECTED_RECV, 0), each) << "as Mercury asks";
    });
}

TEST(Replacing, OpenShmemFindsOneNicUnderAllNames) {
    for (const char* variable : {"BRAID_DEVICES=shm", "FI_TCP_IFACE=wire1"}) {
        run_filtered([&] {
            putenv(const_cast<char*>(variable));
            setenv("PMI_RANK", "1", 1);
            const Info hints = reliable_hints(nullptr);
            hints->caps = FI_RMA | FI_ATOMIC;
            const Info list = get_info(hints.get());
            ASSERT_FALSE(entries_of(list, "tcp").empty());
            const char* own = entries_of(list, "braid").at(0)->nic->device_attr->name;
            for (const fi_info* entry : entries_of(list))
                EXPECT_STREQ(entry->nic->device_attr->name, own) << variable;
        });
    }
}

TEST(Replacing, TheLayerIsSilentAboutTypesThatTheCoreProviderHas) {
    run_filtered([] {
        const Info hints = reliable_hints("tcp");
        hints->ep_attr->type = FI_EP_MSG;
        Info list;
        EXPECT_EQ(log_of([&] { list = get_info(hints.get()); }), "");
        EXPECT_EQ(entries_of(list).size(), 2);
        EXPECT_EQ(entries_of(list, "tcp").size(), 2);
    });
}

// Mooncake keeps no more of a key than 32 bits.
TEST(Replacing, KeysOfEfaAndVerbsHaveFourBytes) {
    run_unset([] {
        for (const char* provider : {"efa", "verbs"}) {
            Station station({.adjust_hints = [&](fi_info& hints) {
                under(provider).adjust_hints(hints);
                hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
            }});
            EXPECT_EQ(station.info->domain_attr->mr_key_size, 4);
            std::uint64_t word = 0;
            const std::uint64_t value = 42;
            const auto key = static_cast<std::uint32_t>(
                fi_mr_key(station.expose(std::as_writable_bytes(std::span(&word, 1)), 0)));
            fid_ep* endpoint = station.open_endpoint();
            must(fi_write(endpoint, &value, sizeof value, nullptr, station.insert(name_of(endpoint)),
                          reinterpret_cast<std::uintptr_t>(&word), key, nullptr));
            station.complete();
            station.until([&] { return word == value; });
        }
    });
}

// Mercury compares the domain's name after fi_getinfo.
TEST(OnRoce, VerbsHasAnEntryForEachNic) {
    run_filtered([] {
        EXPECT_EQ(answers_to_no_name(),
                  (std::set<std::string>{"braid", "verbs", "verbs;ofi_rxm", "tcp", "tcp;ofi_rxm"}));
        EXPECT_EQ(domains_under("verbs;ofi_rxm"), (Names{"all-rails", "rxe0", "rxe1"}));
        EXPECT_EQ(domains_under("verbs;ofi_rxm", "10.78.0.2"), (Names{"all-rails", "rxe1"}));
        EXPECT_EQ(devices_of("verbs;ofi_rxm", "rxe1"), "udp:wire1,verbs:rxe1,shm");
        setenv("BRAID_DEVICES", "verbs:10.78.0.0/24", 1);
        EXPECT_EQ(devices_of("verbs;ofi_rxm", "rxe1"), "udp:wire1,verbs:rxe1");
    });
}

TEST(OnEfa, HasAnEntryForEachNic) {
    run_filtered([] {
        EXPECT_EQ(answers_to_no_name(), (std::set<std::string>{"braid", "efa", "tcp", "tcp;ofi_rxm"}));
        const Info list = get_info(reliable_hints("efa").get());
        const std::vector<const fi_info*> entries = entries_of(list);
        ASSERT_EQ(entries.size(), 13);
        EXPECT_STREQ(entries[0]->domain_attr->name, "all-rails");
        std::set<std::array<int, 3>> places;
        for (std::size_t index = 0; index < 12; ++index) {
            const fi_info& entry = *entries[index + 1];
            const std::string nic = "efa_" + std::to_string(index);
            EXPECT_EQ(entry.domain_attr->name, nic + "-rdm");
            EXPECT_EQ(entry.addr_format, FI_ADDR_EFA);
            EXPECT_STREQ(entry.fabric_attr->name, "efa");
            EXPECT_EQ(entry.nic->device_attr->name, nic);
            EXPECT_STREQ(entry.nic->device_attr->vendor_id, "0x1d0f");
            EXPECT_PRED_FORMAT2(testing::IsSubstring, "0xefa", entry.nic->device_attr->device_id);
            const fi_pci_attr& pci = entry.nic->bus_attr->attr.pci;
            places.insert({pci.domain_id, pci.bus_id, pci.device_id});
        }
        EXPECT_EQ(places.size(), 12);
    });
}

TEST(OnEfa, OpeningAnEntryUsesItsNic) {
    run_unset([] {
        setenv("LOCAL_RANK", "0", 1);
        setenv("LOCAL_WORLD_SIZE", "6", 1);
        EXPECT_EQ(devices_of("efa", nullptr), "efa:efa_0,efa:efa_1,shm");
        EXPECT_EQ(devices_of("efa", "efa_1-rdm"), "efa:efa_1,shm");
        EXPECT_EQ(devices_of("efa", "efa_11-rdm"), "efa:efa_11,shm");
        setenv("BRAID_DEVICES", "efa+rdma=off", 1);
        EXPECT_EQ(devices_of("efa", "efa_11-rdm"), "efa:efa_11");
        setenv("BRAID_DEVICES", "efa:efa_3", 1);
        EXPECT_EQ(domains_under("efa"), Names{"efa_3-rdm"});
    });
}

TEST(OnEfa, TheDirectFabricIsListedForCallersThatCanUseIt) {
    run_unset([] {
        setenv("BRAID_DEVICES", "efa:efa_3", 1);
        const Info hints = reliable_hints("efa");
        const auto fabrics = [&] {
            const Info list = get_info(hints.get());
            Names names;
            for (const fi_info* entry : entries_of(list)) names.emplace_back(entry->fabric_attr->name);
            return names;
        };
        hints->mode = FI_CONTEXT2;
        hints->caps = FI_MSG | FI_TAGGED;
        EXPECT_EQ(fabrics(), Names{"efa"});
        hints->caps = FI_MSG | FI_RMA;
        EXPECT_EQ(fabrics(), (Names{"efa", "efa-direct"}));
        hints->fabric_attr->name = strdup("efa-direct");
        EXPECT_EQ(fabrics(), Names{"efa-direct"});
    });
}

}  // namespace
}  // namespace braid::test
