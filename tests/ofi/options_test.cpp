// The options that programs probe on other providers.
// OnEfa runs on a model of 12 NICs, and the rest under `netns --rails 2`.
#include "tests/ofi/options.hpp"

#include <cstring>

#include "tests/ofi/replacing.hpp"

namespace braid::test {
namespace {

/// Hands `probe` an endpoint that is not enabled yet.
void probe_under(const char* provider, const std::function<void(fid_ep*)>& probe,
                 int mr_mode = FI_MR_ALLOCATED, const char* fabric = nullptr) {
    const auto adjust = [&](fi_info& hints) {
        under(provider).adjust_hints(hints);
        hints.domain_attr->mr_mode = mr_mode;
        if (fabric != nullptr) hints.fabric_attr->name = strdup(fabric);
    };
    Station({.adjust_hints = adjust, .before_enable = probe}).open_endpoint();
}

// aws-ofi-nccl takes success with FI_OPT_CUDA_API_PERMITTED to mean that GPUDirect works.
TEST(Options, WithoutHmemNoneSaysThatGpuMemoryWorks) {
    run_unset([] {
        probe_under("tcp", [](fid_ep* endpoint) {
            EXPECT_EQ(set(endpoint, cuda_api_permitted, false), -FI_EOPNOTSUPP);
            EXPECT_EQ(set(endpoint, cuda_api_permitted, true), 0);
            EXPECT_EQ(set<int>(endpoint, FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_DISABLED), 0);
            EXPECT_EQ(set<int>(endpoint, FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
            EXPECT_EQ(get<int>(endpoint, FI_OPT_FI_HMEM_P2P), FI_HMEM_P2P_DISABLED);
            EXPECT_FALSE(get<bool>(endpoint, firewall_addr));
            EXPECT_EQ(set<std::size_t>(endpoint, rnr_retry, 7), -FI_ENOPROTOOPT) << "it is efa's alone";
            log_of([&] {
                EXPECT_EQ(set<int>(endpoint, FI_OPT_FI_HMEM_P2P, 4), -FI_EINVAL);
                EXPECT_EQ(set<int>(endpoint, cuda_api_permitted, 0), -FI_EINVAL);
            });
        });
    });
}

TEST(Options, AnEndpointThatMayNotShareMemoryUsesTheNetworkWithinItsDomain) {
    run_unset([] {
        setenv("BRAID_LOG", "info", 1);
        bool is_permitted = true;
        Plan plan = under("efa");
        plan.before_enable = [&](fid_ep* endpoint) {
            must(set(endpoint, shared_memory_permitted, is_permitted));
        };
        Station station(plan);
        station.ep = station.open_endpoint();
        is_permitted = false;
        fid_ep* without = station.open_endpoint();
        must(fi_tinject(without, pattern(100, 1).data(), 100, station.insert(name_of(station.ep)), 1));
        station.receive_pattern(100, 1);

        log_of([&] { EXPECT_EQ(set(without, shared_memory_permitted, true), -FI_EOPBADSTATE); });
        const std::string log = log_of([&] { station.close(&without->fid); });
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "udp:wire0 sent", log);
        EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "shm sent", log);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "shm sent",
                            log_of([&] { station.close(&station.ep->fid); }));
    });
}

TEST(Options, ThoseOfEfaAreAcceptedOnlyWhereBraidDoesWhatTheySay) {
    run_unset([] {
        probe_under("efa", [](fid_ep* endpoint) {
            for (const int name : {emulated_read, emulated_write, emulated_atomics}) {
                EXPECT_TRUE(get<bool>(endpoint, name)) << "udp has no RDMA";
            }
            for (const int name : {use_device_rdma, sendrecv_in_order, write_in_order}) {
                EXPECT_EQ(set(endpoint, name, true), -FI_EOPNOTSUPP);
                EXPECT_EQ(set(endpoint, name, false), 0);
            }
            EXPECT_EQ(set(endpoint, homogeneous_peers, true), 0);
            EXPECT_EQ(set(endpoint, use_unsolicited_write_recv, false), 0);
            EXPECT_EQ(set<std::size_t>(endpoint, rnr_retry, 7), 0);
            EXPECT_EQ(set<std::size_t>(endpoint, rnr_retry, 0), -FI_EOPNOTSUPP);
            EXPECT_EQ(get<std::size_t>(endpoint, rnr_retry), 7);
        });
        const auto on_direct = [](fid_ep* endpoint) {
            EXPECT_EQ(set(endpoint, use_unsolicited_write_recv, false), -FI_EOPNOTSUPP);
        };
        probe_under("efa", on_direct, 0, "efa-direct");
    });
}

TEST(Options, EfaClaimsOneFeatureAndNoAccessToItsQueues) {
    run_unset([] {
        const Station station(under("efa"));
        void* table = nullptr;
        must(fi_open_ops(&station.fabric->fid, "efa feature ops", 0, &table, nullptr));
        const auto query = *static_cast<bool (**)(const char*)>(table);
        EXPECT_TRUE(query("mixed_hmem_iov"));
        EXPECT_FALSE(query("another") || query(nullptr));
        setenv("BRAID_PROGRESS", "manual", 1);
        EXPECT_FALSE(query("mixed_hmem_iov"));
        EXPECT_EQ(fi_open_ops(&station.domain->fid, "efa gda ops", 0, &table, nullptr), -FI_ENOSYS);
        EXPECT_EQ(fi_open_ops(&Station(under("tcp")).fabric->fid, "efa feature ops", 0, &table, nullptr),
                  -FI_ENOSYS);
    });
}

/// The system's rdma-core may be too old for RDMA write, so only reads are certain.
TEST(OnEfa, ReadsAreEmulatedUnlessTheNicDoesThemAlone) {
    run_unset([] {
        const auto expect_emulated = [](bool is_emulated) {
            return [=](fid_ep* endpoint) { EXPECT_EQ(get<bool>(endpoint, emulated_read), is_emulated); };
        };
        setenv("BRAID_DEVICES", "efa:efa_0", 1);
        probe_under("efa", expect_emulated(false));
        probe_under("efa", expect_emulated(true), 0);
        probe_under("efa", [](fid_ep* endpoint) {
            EXPECT_EQ(set(endpoint, use_device_rdma, true), 0);
            EXPECT_EQ(set(endpoint, use_device_rdma, false), -FI_EOPNOTSUPP);
        });
        setenv("BRAID_DEVICES", "efa:efa_0+rdma=off", 1);
        probe_under("efa", expect_emulated(true));
        probe_under("efa", [](fid_ep* endpoint) { EXPECT_TRUE(get<bool>(endpoint, emulated_write)); });
    });
}

TEST(OnRoce, WritesAreNotEmulated) {
    run_unset([] {
        probe_under("efa", [](fid_ep* endpoint) { EXPECT_FALSE(get<bool>(endpoint, emulated_write)); });
    });
}

}  // namespace
}  // namespace braid::test
