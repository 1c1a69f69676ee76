// What the stand-in does on purpose, and a real GPU only may: late copies, reused addresses, and the
// controls.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tests/gpu-model/controls.hpp"

namespace braid::test::cuda {
namespace {

using namespace std::chrono_literals;

int export_dmabuf(Address start, size_t size) {
    int fd = -1;
    must(cuMemGetHandleForAddressRange(&fd, start, size, 1, 0));
    return fd;
}

IpcHandle export_ipc(Address memory) {
    IpcHandle handle{};
    must(cuIpcGetMemHandle(&handle, memory));
    return handle;
}

TEST(Lateness, ACopyReadsAndWritesOnlyWhenItCompletes) {
    on_gpu([] {
        const Handle stream = make_stream();
        const Address memory = allocate(mib);
        const std::span pinned = allocate_pinned(mib);
        const std::span view(host_view(memory), mib);
        fill_pattern(pinned, 1);
        hold_copies(1);
        EXPECT_EQ(cuEventQuery(record(stream)), ok);
        must(cuMemcpyAsync(memory, address_of(pinned.data()), mib, stream));
        const Handle event = record(stream);
        std::this_thread::sleep_for(10ms);
        EXPECT_EQ(cuEventQuery(event), not_ready);
        EXPECT_EQ(cuStreamQuery(stream), not_ready);
        EXPECT_TRUE(is_zero(download(memory, mib))) << "the default stream does not wait for this one";

        fill_pattern(pinned, 2);
        hold_copies(0);
        must(cuEventSynchronize(event));
        EXPECT_TRUE(has_pattern(view, 2));
    });
}

TEST(Lateness, IsAsLongAsTheSettingSays) {
    on_gpu_with(" Delay_us = 50000 ", [] {
        const Address memory = allocate(mib);
        const auto before = Clock::now();
        must(cuMemcpyAsync(memory, memory + 8, 8, nullptr));
        must(cuStreamSynchronize(nullptr));
        EXPECT_GE(Clock::now() - before, 50ms);
    });
}

TEST(Controls, AFailedCopyMovesNothingAndIsReportedByItsEvent) {
    on_gpu([] {
        const Handle stream = make_stream();
        const Address memory = allocate(mib);
        const std::span pinned = allocate_pinned(mib);
        fill_pattern(pinned, 1);
        fail_copies(1);
        must(cuMemcpyAsync(memory, address_of(pinned.data()), mib, stream));
        fail_copies(0);
        EXPECT_EQ(cuEventSynchronize(record(stream)), illegal_address);
        EXPECT_TRUE(is_zero(download(memory, mib)));

        must(cuMemcpyAsync(memory, address_of(pinned.data()), mib, stream));
        must(cuEventSynchronize(record(stream)));
        EXPECT_TRUE(has_pattern(download(memory, mib), 1));
    });
}

TEST(Controls, CountersTellDirectionsAndBlockingCallsApart) {
    on_gpu([] {
        const Handle stream = make_stream();
        const Address memory = allocate(mib);
        const Address pinned = address_of(allocate_pinned(mib).data());
        const std::uint64_t blocking = counter("blocking_calls");
        EXPECT_EQ(blocking, 2u);
        must(cuMemcpyAsync(memory, pinned, 1, stream));
        must(cuMemcpyAsync(pinned, memory, 20, stream));
        must(cuMemcpyAsync(memory, memory + 1000, 300, stream));
        cuEventQuery(record(stream));
        EXPECT_EQ(counter("copies"), 3u);
        EXPECT_EQ(counter("bytes_to_device"), 1u);
        EXPECT_EQ(counter("bytes_to_host"), 20u);
        EXPECT_EQ(counter("bytes_device_to_device"), 300u);
        EXPECT_EQ(counter("blocking_calls"), blocking);

        char pageable = 0;
        must(cuMemcpyAsync(address_of(&pageable), memory, 1, stream));
        must(cuMemcpyAsync(memory, address_of(&pageable), 1, stream));
        must(cuStreamSynchronize(stream));
        must(cuMemcpy(pinned, memory, 1));
        EXPECT_EQ(counter("blocking_calls"), blocking + 4);
        EXPECT_EQ(counter("speed"), UINT64_MAX);
    });
}

TEST(Allocations, AnAddressReturnsWithNewMemory) {
    on_gpu([] {
        const Address first = allocate(mib);
        upload(first, mib, 1);
        const int stale = export_dmabuf(first, mib);
        must(cuMemFree(first));
        allocate_pinned(mib);
        ASSERT_EQ(allocate(mib), first);
        EXPECT_TRUE(is_zero(download(first, mib)));

        Buffer old(mib);
        ASSERT_EQ(pread(stale, old.data(), mib, 0), std::ssize(old));
        EXPECT_TRUE(has_pattern(old, 1));
    });
}

TEST(Allocations, CostNothingUntilTheyAreTouched) {
    on_gpu([] {
        constexpr size_t size = size_t{6} << 30;
        const Address memory = allocate(size);
        upload(memory + size - 100, 100, 1);
        EXPECT_TRUE(has_pattern({host_view(memory + size - 100), 100}, 1));
        struct stat status{};
        ASSERT_EQ(fstat(export_dmabuf(memory, size), &status), 0);
        EXPECT_LE(static_cast<size_t>(status.st_blocks) * 512, 2 * mib);
    });
}

TEST(Allocations, ASmallOneStartsInsideItsPage) {
    on_gpu([] {
        const Address memory = allocate(100);
        const size_t page = sysconf(_SC_PAGESIZE);
        EXPECT_EQ(memory % page, 512u);
        EXPECT_GE(export_dmabuf(memory - 512, page), 0);
    });
}

TEST(Allocations, OnlyPlainAndRdmaCapableVmmMemoryHasADmabuf) {
    on_gpu([] {
        int fd = -1;
        Address managed = 0;
        must(cuMemAllocManaged(&managed, mib, 1));
        EXPECT_EQ(cuMemGetHandleForAddressRange(&fd, managed, mib, 1, 0), invalid_value);
        EXPECT_EQ(cuMemGetHandleForAddressRange(&fd, VmmRange(1).start, mib, 1, 0), invalid_value);
        EXPECT_EQ(cuMemGetHandleForAddressRange(&fd, allocate(mib), 2 * mib, 1, 0), invalid_value);
        EXPECT_EQ(cuMemGetHandleForAddressRange(&fd, allocate(mib), mib, 1, 1), not_supported);
    });
}

TEST(Allocations, VmmMemoryIsClosedUntilAccessIsSet) {
    on_gpu([] {
        const VmmProperties capable{.flags = 1 << 8};
        const VmmAccess read_only{.rights = 1};
        Address memory = 0;
        Handle physical = nullptr;
        char byte = 0;
        must(cuMemAddressReserve(&memory, 2 * mib, 0, 0, 0));
        must(cuMemCreate(&physical, 2 * mib, &capable, 0));
        must(cuMemMap(memory, 2 * mib, 0, physical, 0));
        EXPECT_EQ(cuMemcpy(address_of(&byte), memory, 1), invalid_value);
        must(cuMemSetAccess(memory, 2 * mib, &read_only, 1));
        EXPECT_EQ(cuMemcpy(address_of(&byte), memory, 1), ok);
        EXPECT_EQ(cuMemcpy(memory, address_of(&byte), 1), invalid_value);
        EXPECT_EQ(cuMemAddressFree(memory, 2 * mib), invalid_value);
        EXPECT_GE(export_dmabuf(memory, mib), 0);
    });
}

TEST(Ipc, AStaleMappingSeesTheOldBytesAndAStaleHandleFails) {
    const auto owner = [](Host& host) {
        start();
        const Address memory = allocate(1000);
        upload(memory, 1000, 1);
        host.tell(1, export_ipc(memory));
        host.await(1);
        must(cuMemFree(memory));
        ASSERT_EQ(allocate(1000), memory);
        upload(memory, 1000, 2);
        host.notify(1);
        host.await(1);
    };
    const auto guest = [](Host& host) {
        start();
        const auto handle = host.hear<IpcHandle>(0);
        Address mapped = 0;
        host.stop(0);
        must(cuIpcOpenMemHandle(&mapped, handle, 1));
        host.resume(0);
        host.notify(0);
        host.await(0);
        EXPECT_TRUE(has_pattern(download(mapped, 1000), 1));
        must(cuIpcCloseMemHandle(mapped));
        EXPECT_EQ(cuIpcOpenMemHandle(&mapped, handle, 1), invalid_handle);
        host.kill(0);
        EXPECT_EQ(cuIpcOpenMemHandle(&mapped, handle, 1), invalid_handle);
        EXPECT_EQ(counter("ipc_opens"), 1u);
        EXPECT_EQ(counter("breaches"), 0u);
    };
    run_hosts({owner, guest});
}

/// Each of two processes calls `isolate`, and then reads the other's memory.
void exchange_after(const std::function<bool()>& isolate) {
    run_hosts(2, [&](Host& host) {
        const int other = 1 - host.index();
        const bool is_isolated = isolate();
        if (!host.exchange<int>(is_isolated)[other] || !is_isolated) GTEST_SKIP() << "this needs root";
        start();
        const Address memory = allocate(mib);
        Address mapped = 0;
        upload(memory, mib, host.index());
        must(cuIpcOpenMemHandle(&mapped, host.exchange(export_ipc(memory))[other], 1));
        EXPECT_TRUE(has_pattern(download(mapped, mib), other));
        host.barrier();
    });
}

TEST(Ipc, CrossesNetworkNamespaces) {
    exchange_after([] { return unshare(CLONE_NEWNET) == 0; });
}

TEST(Ipc, NeedsNoRightToInspectTheOwner) {
    constexpr uid_t nobody = 65534;
    exchange_after([] {
        // While its folder can still be read.
        find_symbol(cuInit.name);
        return (getuid() != 0 || setuid(nobody) == 0) && prctl(PR_SET_DUMPABLE, 0) == 0;
    });
}

TEST(Settings, DecideWhatInitialisationSays) {
    const auto expect = [](const char* settings, Result result) {
        run_hosts(1, [&](Host&) {
            setenv("GPU_MODEL", settings, 1);
            EXPECT_EQ(cuInit(0), result) << settings;
        });
    };
    expect("gpus=0", no_device);
    expect("gpus=0, GPUS=16,", ok);
    for (const char* wrong : {"gpus=17", "gpus", "ipc=maybe", "speed=9"}) expect(wrong, invalid_value);
}

TEST(Settings, TakeDmabufAndIpcAway) {
    on_gpu_with("dmabuf=off,ipc=off", [] {
        const Address memory = allocate(mib);
        IpcHandle handle{};
        int fd = -1;
        EXPECT_EQ(cuMemGetHandleForAddressRange(&fd, memory, mib, 1, 0), not_supported);
        EXPECT_EQ(cuIpcGetMemHandle(&handle, memory), not_supported);
    });
}

TEST(Settings, VisibleDevicesAreRenumbered) {
    run_hosts(1, [](Host&) {
        setenv("GPU_MODEL", "gpus=12", 1);
        setenv("CUDA_VISIBLE_DEVICES", "11,1,12,0", 1);
        int count = 0;
        char text[16] = {};
        start();
        must(cuDeviceGetCount(&count));
        must(cuDeviceGetPCIBusId(text, sizeof text, 0));
        EXPECT_EQ(count, 2);
        EXPECT_STREQ(text, "00FE:0B:00.0");
    });
}

/// What cuInit says in a child of this process.
int init_in_child() {
    const pid_t child = fork();
    if (child == 0) _exit(cuInit(0));
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST(Fork, AChildCanUseTheDriverOnlyIfItsParentHadNot) {
    run_hosts(1, [](Host&) {
        int count = 0;
        EXPECT_EQ(cuDeviceGetCount(&count), not_initialized);
        EXPECT_EQ(init_in_child(), ok);
        start();
        EXPECT_EQ(init_in_child(), not_initialized);
        setenv("GPU_MODEL", "init-after-fork=on", 1);
        EXPECT_EQ(init_in_child(), ok);
    });
}

}  // namespace
}  // namespace braid::test::cuda
