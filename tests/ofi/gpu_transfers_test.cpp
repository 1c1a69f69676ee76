// Device memory between two hosts. GpuOnEfa runs on the EFA model, and the rest on udp too.
#include <unistd.h>

#include "tests/ofi/gpu.hpp"
#include "tests/support/efa_model.hpp"

namespace braid::test {
namespace {

constexpr std::size_t large = 256 << 10;

void forbid_cuda(fid_ep* endpoint) {
    must(set(endpoint, cuda_api_permitted, false));
}

void run_with_cuda(const Plan& plan, const std::function<void(Host&, Station&, Allocation&)>& body) {
    run_hosts(2, [&](Host& host) {
        cuda::start();
        Allocation memory(Memory::device, large);
        Station station(host, plan);
        body(host, station, memory);
    });
}

/// What the NICs of all hosts have moved to or from device memory.
std::uint64_t nic_bytes() {
    return model_counter("device_bytes");
}

/// Host 0 sends to, writes to and reads from host 1, whose region has key 1. It makes no call to CUDA.
void check_transfers(Host& host, Station& station, std::span<std::byte> memory, std::span<std::byte> view) {
    enum Way { send, write, read };
    for (const std::size_t size : {std::size_t{1}, std::size_t{5000}, memory.size()}) {
        for (const Way way : {send, write, read}) {
            const bool is_source = (host.index() == 0) != (way == read);
            std::ranges::fill(view, std::byte{});
            if (is_source) fill_pattern(view.first(size), size + way);
            host.barrier();
            fid_ep* ep = station.ep;
            if (host.index() == 0) {
                station.post([&] {
                    if (way == send) return fi_tsend(ep, memory.data(), size, nullptr, 1, 7, nullptr);
                    if (way == read) return fi_read(ep, memory.data(), size, nullptr, 1, 0, 1, nullptr);
                    return fi_writedata(ep, memory.data(), size, nullptr, 9, 1, 0, 1, nullptr);
                });
            } else if (way == send) {
                must(fi_trecv(ep, memory.data(), memory.size(), nullptr, FI_ADDR_UNSPEC, 7, 0, nullptr));
            }
            if (host.index() == 0 || way != read) station.complete();
            EXPECT_TRUE(has_pattern(view.first(size), size + way)) << size << " bytes, way " << way;
            EXPECT_TRUE(is_zero(view.subspan(size)));
            host.barrier();
        }
    }
}

/// Only the target's region has remote access.
Registration registration_at(const Host& host) {
    return {.access = host.index() == 0 ? local_access : any_access, .flags = FI_HMEM_DEVICE_ONLY};
}

/// Registers all but the first page and a few bytes, and closes the descriptor, as programs do.
std::span<std::byte> register_dmabuf(Station& station, const Allocation& memory, Registration how) {
    const std::span<std::byte> part = memory.bytes().subspan(getpagesize() + 24);
    const MrDmaBuf dmabuf{cuda::export_dmabuf(memory.bytes()), memory.bytes().size() - part.size(),
                          part.size(), memory.bytes().data()};
    how.dmabuf = &dmabuf;
    must(register_memory(station, {}, how));
    close(dmabuf.fd);
    return part;
}

TEST(Gpu, MovesByPointer) {
    run_with_cuda(with_hmem(), [](Host& host, Station& station, Allocation& memory) {
        must(register_memory(station, memory.bytes(), registration_at(host)));
        check_transfers(host, station, memory.bytes(), stand_in::host_view(memory.bytes()));
    });
}

TEST(Gpu, MovesByDmaBuf) {
    run_with_cuda(with_hmem(), [](Host& host, Station& station, Allocation& memory) {
        const std::span<std::byte> part = register_dmabuf(station, memory, registration_at(host));
        check_transfers(host, station, part, stand_in::host_view(part));
    });
}

/// Host 0 sends a header on the host and then device memory, and host 1 receives them the other way round.
void check_mixed_list(Host& host, Station& station, Allocation& memory) {
    constexpr std::size_t size = 3000;
    Buffer on_host(size);
    const std::span<std::byte> view = stand_in::host_view(memory.bytes(0, size));
    must(register_memory(station, memory.bytes()));
    iovec parts[] = {{on_host.data(), size}, {memory.bytes().data(), size}};
    if (host.index() == 0) {
        fill_pattern(on_host, 1);
        fill_pattern(view, 2);
        station.post([&] { return fi_sendv(station.ep, parts, nullptr, 2, 1, nullptr); });
        station.complete();
        return;
    }
    std::swap(parts[0], parts[1]);
    must(fi_recvv(station.ep, parts, nullptr, 2, FI_ADDR_UNSPEC, nullptr));
    station.complete();
    EXPECT_TRUE(has_pattern(view, 1));
    EXPECT_TRUE(has_pattern(on_host, 2));
}

TEST(Gpu, AListMayMixItWithHostMemory) {
    run_with_cuda(with_hmem(), check_mixed_list);
}

TEST(GpuOnEfa, AListMayMixItWithHostMemoryWhenCudaCallsAreForbidden) {
    run_with_cuda(with_hmem(forbid_cuda), check_mixed_list);
}

// aws-ofi-nccl does this.
TEST(Gpu, ASendMayExceedTheLimitThatTheProgramSet) {
    const auto lower = [](fid_ep* endpoint) {
        for (const int name : {max_msg_size, max_tagged_size}) must(set<std::size_t>(endpoint, name, 100));
    };
    run_pair(
        with_hmem(lower), [](Host&, Station& station) { station.send_pattern(1, 200, 1); },
        [](Host&, Station& station) { station.receive_pattern(200, 1); });
}

// Open MPI's cache of registrations does this.
TEST(Gpu, ALocalBufferMayBeAllocatedAgainUnderItsRegion) {
    run_with_cuda(with_hmem(), [](Host& host, Station& station, Allocation& memory) {
        must(register_memory(station, memory.bytes()));
        for (const std::uint64_t tag : {1, 2}) {
            if (host.index() == 1) {
                station.receive_pattern(large, tag);
                continue;
            }
            memory.fill(tag);
            station.post(
                [&] { return fi_tsend(station.ep, memory.bytes().data(), large, nullptr, 1, tag, nullptr); });
            station.complete();
            ASSERT_TRUE(memory.renew());
        }
    });
}

TEST(GpuOnEfa, WithCudaCallsForbiddenTheNicMovesAllEvenOnOneHost) {
    run_hosts(2, [](Host& host) {
        setenv("BRAID_DEVICES", "shm,efa:efa_0", 1);
        setenv("BRAID_LOG", "info", 1);
        cuda::start();
        const Allocation memory(Memory::device, large);
        const std::span<std::byte> view = stand_in::host_view(memory.bytes());
        const std::uint64_t before = nic_bytes();
        const std::string log = log_of([&] {
            Station station(host, with_hmem(forbid_cuda));
            must(register_memory(station, memory.bytes(), registration_at(host)));
            stand_in::forbid_calls(true);
            check_transfers(host, station, memory.bytes(), view);
            stand_in::forbid_calls(false);
        });
        EXPECT_GE(nic_bytes() - before, 3 * large);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "efa:efa_0 sent", log);
        EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "shm sent", log);
    });
}

TEST(GpuOnEfa, CudaCallsMayBeForbiddenAfterRegistrationAndEnabling) {
    run_hosts(2, [](Host& host) {
        setenv("BRAID_DEVICES", "shm,efa:efa_0", 1);
        cuda::start();
        const Allocation memory(Memory::device, large);
        const std::span<std::byte> view = stand_in::host_view(memory.bytes());
        Station station(host, with_hmem());
        must(register_memory(station, memory.bytes(), registration_at(host)));
        forbid_cuda(station.ep);
        stand_in::forbid_calls(true);
        check_transfers(host, station, memory.bytes(), view);
        stand_in::forbid_calls(false);
    });
}

TEST(GpuOnEfa, WithPeerToPeerDisabledTheNicNeverTouchesIt) {
    const auto disable = [](fid_ep* endpoint) {
        must(set<int>(endpoint, FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_DISABLED));
    };
    run_with_cuda(with_hmem(disable), [](Host& host, Station& station, Allocation& memory) {
        const std::uint64_t before = nic_bytes();
        must(register_memory(station, memory.bytes(), registration_at(host)));
        check_transfers(host, station, memory.bytes(), stand_in::host_view(memory.bytes()));
        EXPECT_EQ(nic_bytes(), before);
    });
}

TEST(GpuOnEfa, AnotherVendorsMemoryMovesByItsDmaBuf) {
    run_with_cuda(with_hmem(), [](Host& host, Station& station, Allocation& memory) {
        Registration how = registration_at(host);
        how.iface = FI_HMEM_NEURON;
        const std::span<std::byte> part = register_dmabuf(station, memory, how);
        const std::span<std::byte> view = stand_in::host_view(part);
        stand_in::forbid_calls(true);
        check_transfers(host, station, part, view);
        stand_in::forbid_calls(false);
    });
}

/// Opens a transmit context on a queue of its own, which gives it a Braid domain of its own.
fid_ep* open_context(Station& station, fid_ep* whole, int index) {
    fi_cq_attr attributes{.format = FI_CQ_FORMAT_TAGGED};
    must(fi_cq_open(station.domain, &attributes, &station.cq, nullptr));
    station.adopt(&station.cq->fid);
    fid_ep* context = nullptr;
    must(fi_tx_context(whole, index, nullptr, &context, nullptr));
    station.adopt(&context->fid);
    must(fi_ep_bind(context, &station.cq->fid, FI_TRANSMIT));
    must(fi_enable(context));
    return context;
}

TEST(GpuOnEfa, EveryContextOfAScalableEndpointHasTheRegionsAndTheOptions) {
    run_hosts(2, [](Host& host) {
        cuda::start();
        Allocation memory(Memory::device, large);
        Station station(with_hmem());
        if (host.index() == 1) {
            station.ep = station.open_endpoint();
            host.tell(0, name_of(station.ep));
            for (const std::uint64_t tag : {1, 2}) station.receive_pattern(100, tag);
            return host.barrier();
        }
        const fi_addr_t peer = station.insert(host.hear<std::string>(1));
        const std::span<std::byte> part = register_dmabuf(station, memory, {});
        const std::span<std::byte> view = stand_in::host_view(part);
        station.info->ep_attr->tx_ctx_cnt = 3;
        fid_ep* whole = nullptr;
        must(fi_scalable_ep(station.domain, station.info.get(), &whole, nullptr));
        station.adopt(&whole->fid);
        must(fi_scalable_ep_bind(whole, &station.av->fid, 0));

        // One context is older than the option, and one is younger.
        for (const int index : {1, 2}) {
            fid_ep* context = open_context(station, whole, index);
            if (index == 1) forbid_cuda(whole);
            fill_pattern(view.first(100), index);
            stand_in::forbid_calls(true);
            station.post([&] { return fi_tsend(context, part.data(), 100, nullptr, peer, index, nullptr); });
            station.complete();
            stand_in::forbid_calls(false);
        }
        host.barrier();
    });
}

}  // namespace
}  // namespace braid::test
