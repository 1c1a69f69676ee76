// What the provider answers about device memory: hints, registrations and endpoint options.
// GpuOnEfa runs on a model of 4 NICs, GpuOnUdp where no NIC reaches a GPU, and the rest on both.
#include <dlfcn.h>

#include "tests/ofi/gpu.hpp"
#include "tests/ofi/replacing.hpp"

namespace braid::test {
namespace {

Info hmem_hints(std::uint64_t caps = FI_HMEM) {
    Info hints = braid_hints();
    hints->caps = caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_HMEM;
    return hints;
}

/// The call must fail so, and log the cause.
void expect_refusal(int error, const char* cause, const std::function<int()>& call) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, log_of([&] { EXPECT_EQ(call(), -error) << cause; }));
}

void expect_declined(const char* cause, const Info& hints) {
    expect_refusal(FI_ENODATA, cause, [&] { return get_info(hints.get()) ? 0 : -FI_ENODATA; });
}

void expect_option_refused(fid_ep* endpoint, int name, auto value, const char* cause) {
    expect_refusal(FI_EOPNOTSUPP, cause, [&] { return set(endpoint, name, value); });
}

void run_with_cuda(const std::function<void()>& body) {
    run_alone([&] {
        setenv("BRAID_LOG", "info", 1);
        cuda::start();
        body();
    });
}

TEST(Gpu, IsOfferedOnlyOnRequestAndWithoutLoadingTheDriver) {
    run_alone([] {
        const Info granted = get_info(hmem_hints().get());
        ASSERT_TRUE(granted);
        EXPECT_NE(granted->caps & granted->tx_attr->caps & granted->rx_attr->caps & FI_HMEM, 0);
        EXPECT_EQ(granted->caps & (FI_MSG | FI_RMA | FI_ATOMIC), FI_MSG | FI_RMA);
        EXPECT_EQ(granted->domain_attr->mr_mode, FI_MR_HMEM);

        const Info plain = get_info(hmem_hints(0).get());
        EXPECT_EQ((plain->caps | plain->tx_attr->caps | plain->rx_attr->caps) & FI_HMEM, 0);
        EXPECT_EQ(plain->domain_attr->mr_mode, 0);

        Buffer memory(100);
        Station station(with_hmem());
        station.open_endpoint();
        must(register_memory(station, memory, {.iface = FI_HMEM_SYSTEM}));
        EXPECT_EQ(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), nullptr);
    });
}

TEST(Gpu, NeedsItsRegistrationModeAndHasNoAtomics) {
    run_with_cuda([] {
        const Info without_mode = hmem_hints();
        without_mode->domain_attr->mr_mode = FI_MR_LOCAL;
        expect_declined("FI_MR_HMEM", without_mode);
        expect_declined("no atomics", hmem_hints(FI_HMEM | FI_RMA | FI_ATOMIC));

        Station station(with_hmem());
        fid_ep* endpoint = station.open_endpoint();
        fi_atomic_attr attributes{};
        std::size_t count = 0;
        EXPECT_EQ(fi_query_atomic(station.domain, FI_UINT64, FI_SUM, &attributes, FI_HMEM), -FI_EOPNOTSUPP);
        EXPECT_EQ(fi_atomicvalid(endpoint, FI_UINT64, FI_SUM, &count), -FI_EOPNOTSUPP);
        EXPECT_EQ(fi_fetch_atomicvalid(endpoint, FI_UINT64, FI_SUM, &count), -FI_EOPNOTSUPP);
        EXPECT_EQ(fi_compare_atomicvalid(endpoint, FI_UINT64, FI_CSWAP, &count), -FI_EOPNOTSUPP);

        // The shim gathers a list of operands with the CPU.
        const Allocation operands(Memory::device, 16);
        must(register_memory(station, operands.bytes()));
        const fi_ioc parts[] = {{&operands.bytes()[0], 1}, {&operands.bytes()[8], 1}};
        EXPECT_EQ(fi_atomicv(endpoint, parts, nullptr, 2, 0, 0, 1, FI_UINT64, FI_SUM, nullptr),
                  -FI_EOPNOTSUPP);
    });
}

TEST(Gpu, MpiGetsItOnlyWithCuda) {
    run_alone([] {
        setenv("PMIX_RANK", "0", 1);
        const Info hints = hmem_hints(FI_HMEM | FI_TAGGED | FI_DIRECTED_RECV);
        hints->tx_attr->msg_order = FI_ORDER_SAS;
        expect_declined("has not loaded the CUDA driver", hints);
        cuda::start();
        EXPECT_TRUE(get_info(hints.get()));
    });
}

// Open MPI's two components share the domain of whichever comes first.
TEST(Gpu, AnEndpointWithItLetsItsDomainRegisterIt) {
    run_with_cuda([] {
        const Allocation memory(Memory::device, 4096);
        Station station;
        expect_refusal(FI_EINVAL, "is CUDA device memory",
                       [&] { return register_memory(station, memory.bytes()); });
        fid_ep* with_atomics = station.open_endpoint();
        station.info = get_info(hmem_hints().get());
        station.open_endpoint();
        must(register_memory(station, memory.bytes()));
        std::size_t count = 0;
        must(fi_atomicvalid(with_atomics, FI_UINT64, FI_SUM, &count));
    });
}

TEST(Gpu, AWrongRegistrationNamesItsCause) {
    run_with_cuda([] {
        const Allocation device(Memory::device, 65536);
        Buffer host(100);
        Station station(with_hmem());
        const auto refused = [&](int error, const char* cause, std::span<std::byte> memory,
                                 Registration how) {
            expect_refusal(error, cause, [&] { return register_memory(station, memory, how); });
        };
        refused(FI_EINVAL, "is not CUDA device memory", host, {});
        refused(FI_EINVAL, "is CUDA device memory", device.bytes(), {.iface = FI_HMEM_SYSTEM});
        refused(FI_EINVAL, "iface", host, {.iface = static_cast<fi_hmem_iface>(7)});
        refused(FI_EOPNOTSUPP, "FI_MR_DMABUF", device.bytes(), {.iface = FI_HMEM_ROCR});
        refused(FI_EBADFLAGS, "both", host, {.flags = FI_HMEM_HOST_ALLOC | FI_HMEM_DEVICE_ONLY});
        const MrDmaBuf unmapped{cuda::export_dmabuf(device.bytes()), 0, 4096, nullptr};
        refused(FI_EOPNOTSUPP, "base_addr", {}, {.dmabuf = &unmapped});
        const MrDmaBuf closed{-1, 0, 4096, device.bytes().data()};
        refused(FI_EINVAL, "descriptor -1", {}, {.dmabuf = &closed});

        must(register_memory(station, host, {.flags = FI_HMEM_HOST_ALLOC}));
        const std::string log =
            log_of([&] { must(register_memory(station, device.bytes(), {.device = 1})); });
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "device.cuda is 1, and the memory is on GPU 0", log);

        Station plain;
        must(register_memory(plain, host, {.iface = FI_HMEM_ROCR}));
        expect_refusal(FI_EBADFLAGS, "FI_HMEM",
                       [&] { return register_memory(plain, {}, {.dmabuf = &closed}); });
    });
}

// aws-ofi-nccl takes success with FI_OPT_CUDA_API_PERMITTED to mean that GPUDirect works.
TEST(GpuOnUdp, WhereBraidCanOnlyStageItRefusesToDoWithoutCuda) {
    run_with_cuda([] {
        Station station(with_hmem());
        fid_ep* endpoint = station.open_endpoint();
        expect_option_refused(endpoint, cuda_api_permitted, false, "has to stage");
        expect_option_refused(endpoint, FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_REQUIRED}, "has to stage");
        EXPECT_EQ(get<int>(endpoint, FI_OPT_FI_HMEM_P2P), FI_HMEM_P2P_ENABLED);
        must(set(endpoint, cuda_api_permitted, true));
        for (const int mode : {FI_HMEM_P2P_PREFERRED, FI_HMEM_P2P_DISABLED, FI_HMEM_P2P_ENABLED}) {
            must(set(endpoint, FI_OPT_FI_HMEM_P2P, mode));
            EXPECT_EQ(get<int>(endpoint, FI_OPT_FI_HMEM_P2P), mode);
        }
    });
}

TEST(GpuOnUdp, WithNoGpuTheOptionForCudaIsInvalid) {
    run_alone([] {
        setenv("SYSFS_PATH", "/nonexistent", 1);
        Station station(with_hmem());
        fid_ep* endpoint = station.open_endpoint();
        expect_refusal(FI_EINVAL, "NVIDIA GPU", [&] { return set(endpoint, cuda_api_permitted, false); });
    });
}

TEST(GpuOnEfa, ANicThatCannotReachGpusRefusesToDoWithoutCuda) {
    run_with_cuda([] {
        setenv("BRAID_DEVICES", "efa:efa_0+rdma=off", 1);
        Station station(with_hmem());
        expect_option_refused(station.open_endpoint(), cuda_api_permitted, false, "has to stage");
    });
}

TEST(GpuOnEfa, ADatagramEndpointRefusesToDoWithoutCuda) {
    run_with_cuda([] {
        Plan plan = with_hmem();
        plan.caps = FI_MSG | FI_HMEM;
        plan.adjust_hints = [](fi_info& hints) {
            with_hmem().adjust_hints(hints);
            hints.ep_attr->type = FI_EP_DGRAM;
        };
        Station station(plan);
        expect_option_refused(station.open_endpoint(), cuda_api_permitted, false, "datagram");
    });
}

TEST(GpuOnEfa, OptionsThatContradictEachOtherAreRefused) {
    run_with_cuda([] {
        Station station(with_hmem());
        fid_ep* first = station.open_endpoint();
        fid_ep* second = station.open_endpoint();
        constexpr int disabled = FI_HMEM_P2P_DISABLED;
        must(set(first, cuda_api_permitted, false));
        expect_option_refused(first, FI_OPT_FI_HMEM_P2P, disabled, "nothing can reach");
        expect_option_refused(second, FI_OPT_FI_HMEM_P2P, disabled, "another endpoint");

        // The domain is bound for as long as any endpoint needs it so.
        must(set<int>(second, FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_REQUIRED));
        must(set(first, cuda_api_permitted, true));
        expect_option_refused(first, FI_OPT_FI_HMEM_P2P, disabled, "another endpoint");
        station.close(&second->fid);
        must(set(first, FI_OPT_FI_HMEM_P2P, disabled));
        expect_option_refused(station.open_endpoint(), cuda_api_permitted, false, "another endpoint");

        Station plain;
        expect_option_refused(plain.open_endpoint(), cuda_api_permitted, false, "no FI_HMEM");
    });
}

TEST(GpuOnEfa, TheEnvironmentComesBeforeTheOptions) {
    run_with_cuda([] {
        const auto expect_refused = [](int mode, const char* cause) {
            Station station(with_hmem());
            expect_option_refused(station.open_endpoint(), FI_OPT_FI_HMEM_P2P, mode, cause);
        };
        const auto expect_no_domain = [](const char* cause) {
            const Station plain;
            const Info info = get_info(hmem_hints().get());
            fid_domain* domain = nullptr;
            expect_refusal(FI_EINVAL, cause,
                           [&] { return fi_domain(plain.fabric, info.get(), &domain, nullptr); });
        };
        setenv("FI_HMEM_DISABLE_P2P", " Yes ", 1);
        expect_refused(FI_HMEM_P2P_REQUIRED, "FI_HMEM_DISABLE_P2P");
        setenv("BRAID_GPU_PATH", "direct", 1);
        expect_no_domain("contradicts");
        setenv("FI_HMEM_DISABLE_P2P", "maybe", 1);
        expect_no_domain("must be 0 or 1");
        setenv("FI_HMEM_DISABLE_P2P", "0", 1);
        expect_refused(FI_HMEM_P2P_DISABLED, "BRAID_GPU_PATH");
    });
}

TEST(GpuOnEfa, ProgramsThatPairNicsWithGpusGetEachNicOnce) {
    run_unset([] {
        using Names = std::vector<std::string>;
        const auto domains = [](std::uint64_t caps, int mr_mode, fi_ep_type type = FI_EP_RDM) {
            const Info hints = hmem_hints(caps);
            under("efa").adjust_hints(*hints);
            hints->domain_attr->mr_mode = mr_mode;
            hints->ep_attr->type = type;
            const Info list = get_info(hints.get());
            Names names;
            for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next)
                names.emplace_back(entry->domain_attr->name);
            return names;
        };
        const Names nics{"efa_0-rdm", "efa_1-rdm", "efa_2-rdm", "efa_3-rdm"};
        EXPECT_EQ(domains(FI_HMEM, FI_MR_HMEM), nics);
        EXPECT_EQ(domains(FI_MSG, FI_MR_HMEM).front(), "all-rails");
        EXPECT_EQ(domains(0, 0, FI_EP_UNSPEC).back(), "efa_3-dgrm");

        // These two are NIXL's requests.
        cuda::start();
        EXPECT_EQ(domains(FI_MSG, ~3), nics);
        EXPECT_EQ(domains(0, 0, FI_EP_UNSPEC).back(), "efa_3-rdm");
        EXPECT_EQ(domains(FI_MSG, 0).front(), "all-rails");
    });
}

TEST(GpuOnEfa, ProgressIsAutomaticAsOnEfaDirect) {
    run_alone([] {
        const auto progress = [](std::uint64_t caps) {
            const Info hints = hmem_hints(caps);
            under("efa").adjust_hints(*hints);
            return get_info(hints.get())->domain_attr->data_progress;
        };
        EXPECT_EQ(progress(FI_HMEM), FI_PROGRESS_AUTO);
        EXPECT_EQ(progress(FI_MSG), FI_PROGRESS_MANUAL);
        setenv("BRAID_PROGRESS", "manual", 1);
        EXPECT_EQ(progress(FI_HMEM), FI_PROGRESS_MANUAL);
    });
}

TEST(GpuOnEfa, NoOrderWithinATransferIsPromised) {
    run_with_cuda([] {
        Plan plan = with_hmem();
        plan.adjust_hints = [](fi_info& hints) {
            with_hmem().adjust_hints(hints);
            under("efa").adjust_hints(hints);
        };
        Station station(plan);
        fid_ep* endpoint = station.open_endpoint();
        must(set(endpoint, cuda_api_permitted, false));
        for (const int name : {sendrecv_in_order, write_in_order})
            expect_option_refused(endpoint, name, true, "any order");
    });
}

}  // namespace
}  // namespace braid::test
