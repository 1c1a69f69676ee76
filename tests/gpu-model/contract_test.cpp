// What Braid relies on in the CUDA driver. It must pass on the stand-in and on a real GPU alike, so it holds
// nothing that is true of the stand-in alone, and breaks no rule.
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "tests/gpu-model/cuda.hpp"

namespace braid::test::cuda {
namespace {

using enum Attribute;

constexpr size_t large = 4 * mib;

TEST(Driver, AnswersLittleBeforeItIsInitialised) {
    run_hosts(1, [](Host&) {
        int number = 0;
        Handle current = nullptr;
        const char* name = nullptr;
        EXPECT_EQ(cuDeviceGetCount(&number), not_initialized);
        EXPECT_EQ(cuCtxGetCurrent(&current), not_initialized);
        must(cuDriverGetVersion(&number));
        EXPECT_GE(number, 12010);
        must(cuGetErrorName(not_ready, &name));
        EXPECT_STREQ(name, "CUDA_ERROR_NOT_READY");
        EXPECT_EQ(cuGetErrorName(123456, &name), invalid_value);
    });
}

TEST(Driver, FindsFunctionsByTheirPlainNames) {
    on_gpu([] {
        void* found = nullptr;
        int status = -1;
        must(cuGetProcAddress("cuMemAlloc", &found, 12010, 0, &status));
        ASSERT_EQ(status, 0);
        Address memory = 0;
        must(reinterpret_cast<Result (*)(Address*, size_t)>(found)(&memory, large));
        EXPECT_EQ(attribute(range_size, memory), large);

        cuGetProcAddress("cuNoSuchFunction", &found, 12010, 0, &status);
        EXPECT_EQ(status, 1);
    });
}

TEST(Driver, NamesEachGpuByItsPciAddress) {
    on_gpu([] {
        int count = 0;
        int device = -1;
        must(cuDeviceGetCount(&count));
        EXPECT_EQ(cuDeviceGet(&device, count), invalid_device);
        for (int ordinal = 0; ordinal < count; ++ordinal) {
            char text[32] = {};
            unsigned domain = 0, bus = 0, slot = 0;
            must(cuDeviceGetPCIBusId(text, sizeof text, ordinal));
            EXPECT_EQ(std::sscanf(text, "%x:%x:%x.0", &domain, &bus, &slot), 3) << text;
            EXPECT_EQ(std::string(text).size(), std::string("0000:00:00.0").size()) << text;
            must(cuDeviceGetByPCIBusId(&device, text));
            EXPECT_EQ(device, ordinal);
        }
    });
}

TEST(Contexts, EachThreadHasAStack) {
    run_hosts(1, [](Host&) {
        const Handle primary = start();
        Handle created = nullptr;
        Handle current = nullptr;
        must(cuCtxCreate(&created, 0, 0));
        must(cuCtxGetCurrent(&current));
        EXPECT_EQ(current, created);
        std::thread([&] {
            int device = 0;
            EXPECT_EQ(cuCtxGetCurrent(&current), ok);
            EXPECT_EQ(current, nullptr);
            EXPECT_EQ(cuCtxGetDevice(&device), invalid_context);
        }).join();
        must(cuCtxPopCurrent(&current));
        EXPECT_EQ(current, created);
        must(cuCtxGetCurrent(&current));
        EXPECT_EQ(current, primary);
    });
}

TEST(Contexts, ThePrimaryOneEndsWithItsLastUserAndReturnsWithANewId) {
    run_hosts(1, [](Host&) {
        const Handle first = start();
        Handle again = nullptr;
        std::uint64_t old_id = 0, new_id = 0;
        must(cuCtxGetId(first, &old_id));
        const Address memory = allocate(large);
        must(cuDevicePrimaryCtxRetain(&again, 0));
        EXPECT_EQ(again, first);
        must(cuDevicePrimaryCtxRelease(0));
        EXPECT_EQ(attribute(memory_type, memory), device_memory);

        must(cuCtxPopCurrent(&again));
        must(cuDevicePrimaryCtxRelease(0));
        EXPECT_EQ(attribute(memory_type, memory), 0u);
        must(cuCtxGetId(start(), &new_id));
        EXPECT_NE(new_id, old_id);
    });
}

TEST(Contexts, ACreatedOneOwnsItsMemory) {
    on_gpu([] {
        Handle created = nullptr;
        must(cuCtxCreate(&created, 0, 0));
        const Address memory = allocate(large);
        EXPECT_EQ(attribute(context, memory), address_of(created));
        must(cuCtxDestroy(created));
        EXPECT_EQ(attribute(memory_type, memory), 0u);
    });
}

TEST(Pointers, DeviceMemoryIsDescribedFromAnyByteAndAnyThread) {
    run_hosts(1, [](Host&) {
        const Handle primary = start();
        const Address memory = allocate(large);
        const Address inside = memory + 12345;
        std::thread([&] {
            EXPECT_EQ(attribute(memory_type, inside), device_memory);
            EXPECT_EQ(attribute(context, inside), address_of(primary));
            EXPECT_EQ(attribute(device_ordinal, inside), 0u);
            EXPECT_EQ(attribute(is_managed, inside), 0u);
            EXPECT_EQ(attribute(is_ipc_capable, inside), 1u);
            EXPECT_EQ(attribute(range_start, inside), memory);
            EXPECT_EQ(attribute(range_size, inside), large);
            EXPECT_EQ(attribute(buffer_id, inside), attribute(buffer_id, memory));
        }).join();
        Address first = 0;
        size_t size = 0;
        must(cuMemGetAddressRange(&first, &size, inside));
        EXPECT_EQ(first, memory);
        EXPECT_EQ(size, large);
    });
}

TEST(Pointers, OnlyThePluralQueryAcceptsPageableMemory) {
    on_gpu([] {
        const Buffer pageable(100);
        std::uint64_t value = 0;
        EXPECT_EQ(cuPointerGetAttribute(&value, memory_type, address_of(pageable.data())), invalid_value);
        EXPECT_EQ(attribute(memory_type, address_of(pageable.data())), 0u);
        EXPECT_EQ(attribute(context, address_of(pageable.data())), 0u);
    });
}

TEST(Pointers, PinnedAndRegisteredMemoryAreHostMemory) {
    on_gpu([] {
        const std::span pinned = allocate_pinned(mib);
        EXPECT_EQ(attribute(memory_type, address_of(pinned.data())), host_memory);
        must(cuMemFreeHost(pinned.data()));

        const Mapping own(mib);
        must(cuMemHostRegister(own.data(), own.size(), 0));
        EXPECT_EQ(attribute(memory_type, address_of(own.data())), host_memory);
        EXPECT_EQ(cuMemHostRegister(own.data(), own.size(), 0), already_registered);
        must(cuMemHostUnregister(own.data()));
        EXPECT_EQ(attribute(memory_type, address_of(own.data())), 0u);
    });
}

TEST(Pointers, BufferIdsAreNeverReused) {
    on_gpu([] {
        std::vector<std::uint64_t> ids;
        for (int round = 0; round < 10; ++round) {
            const Address memory = allocate(large);
            EXPECT_EQ(std::ranges::count(ids, attribute(buffer_id, memory)), 0);
            ids.push_back(attribute(buffer_id, memory));
            must(cuMemFree(memory));
            EXPECT_EQ(attribute(memory_type, memory), 0u);
            EXPECT_NE(attribute(buffer_id, memory), ids.back());
        }
    });
}

TEST(Pointers, SyncMemopsIsOffUntilItIsSet) {
    on_gpu([] {
        const Address memory = allocate(large);
        const unsigned on = 1;
        EXPECT_EQ(attribute(sync_memops, memory), 0u);
        must(cuPointerSetAttribute(&on, sync_memops, memory + 100));
        EXPECT_EQ(attribute(sync_memops, memory), 1u);
    });
}

TEST(Memory, ImpossibleSizesAreRefused) {
    on_gpu([] {
        Address memory = 0;
        EXPECT_EQ(cuMemAlloc(&memory, 0), invalid_value);
        EXPECT_EQ(cuMemAlloc(&memory, size_t{1} << 44), out_of_memory);
    });
}

TEST(Memory, TheKernelCannotReadDeviceMemory) {
    on_gpu([] {
        char byte = 0;
        const iovec local{&byte, 1};
        const iovec remote{reinterpret_cast<void*>(allocate(large)), 1};
        EXPECT_EQ(process_vm_readv(getpid(), &local, 1, &remote, 1, 0), -1);
    });
}

TEST(Memory, ManagedMemoryServesBothSidesAndHasNoIpc) {
    on_gpu([] {
        Address managed = 0;
        IpcHandle handle{};
        must(cuMemAllocManaged(&managed, mib, 1));
        EXPECT_EQ(attribute(is_managed, managed), 1u);
        EXPECT_EQ(attribute(memory_type, managed), device_memory);
        EXPECT_EQ(attribute(is_ipc_capable, managed), 0u);
        EXPECT_NE(cuIpcGetMemHandle(&handle, managed), ok);
        fill_pattern({reinterpret_cast<std::byte*>(managed), mib}, 1);
        EXPECT_TRUE(has_pattern(download(managed, mib), 1));
        must(cuMemFree(managed));
    });
}

TEST(Memory, ADmabufCoversWholePages) {
    on_gpu([] {
        constexpr int dmabuf_supported = 124, dmabuf = 1;
        int is_supported = 0;
        must(cuDeviceGetAttribute(&is_supported, dmabuf_supported, 0));
        if (!is_supported) GTEST_SKIP() << "this GPU or its kernel module has no dmabuf";
        const Address memory = allocate(large);
        int fd = -1;
        EXPECT_EQ(cuMemGetHandleForAddressRange(&fd, memory + 100, mib, dmabuf, 0), invalid_value);
        EXPECT_EQ(cuMemGetHandleForAddressRange(&fd, memory, 100, dmabuf, 0), invalid_value);
        must(cuMemGetHandleForAddressRange(&fd, memory + mib, mib, dmabuf, 0));
        EXPECT_EQ(close(fd), 0);
    });
}

TEST(Vmm, HasNoContextNoSyncMemopsAndNoLegacyIpc) {
    on_gpu([] {
        constexpr unsigned context_sync_memops = 0x80;
        const VmmRange range(1);
        const unsigned on = 1;
        unsigned flags = 0;
        IpcHandle handle{};
        EXPECT_EQ(attribute(memory_type, range.start), device_memory);
        EXPECT_EQ(attribute(context, range.start), 0u);
        EXPECT_EQ(attribute(device_ordinal, range.start), 0u);
        EXPECT_EQ(attribute(is_ipc_capable, range.start), 0u);
        EXPECT_NE(cuIpcGetMemHandle(&handle, range.start), ok);
        EXPECT_EQ(cuPointerSetAttribute(&on, sync_memops, range.start), not_supported);

        must(cuCtxGetFlags(&flags));
        must(cuCtxSetFlags(flags | context_sync_memops));
        must(cuCtxGetFlags(&flags));
        EXPECT_TRUE(flags & context_sync_memops);
    });
}

TEST(Vmm, OneCopyCrossesMappingsAndTheRangeIsTheReservation) {
    on_gpu([] {
        const VmmRange range(3);
        upload(range.start + 100, range.size - 200, 1);
        EXPECT_TRUE(has_pattern(download(range.start + 100, range.size - 200), 1));
        EXPECT_EQ(attribute(range_start, range.start + range.granularity), range.start);
        EXPECT_EQ(attribute(range_size, range.start + range.granularity), range.size);
        must(cuMemUnmap(range.start, range.size));
        must(cuMemAddressFree(range.start, range.size));
    });
}

TEST(Vmm, ANewMappingHasANewBufferId) {
    on_gpu([] {
        const VmmRange range(1);
        const std::uint64_t old_id = attribute(buffer_id, range.start);
        must(cuMemUnmap(range.start, range.size));
        range.map(0);
        EXPECT_NE(attribute(buffer_id, range.start), old_id);
    });
}

TEST(Ipc, AnotherProcessReadsAndWritesTheWholeAllocation) {
    const auto owner = [](Host& host) {
        start();
        const Address memory = allocate(large);
        IpcHandle handle{};
        upload(memory, large, 1);
        must(cuIpcGetMemHandle(&handle, memory + mib));
        host.tell(1, handle);
        host.await(1);
        EXPECT_TRUE(has_pattern(download(memory, large), 2));
    };
    const auto guest = [](Host& host) {
        start();
        const auto handle = host.hear<IpcHandle>(0);
        Address mapped = 0, again = 0;
        must(cuIpcOpenMemHandle(&mapped, handle, 1));
        EXPECT_EQ(attribute(memory_type, mapped), device_memory);
        EXPECT_TRUE(has_pattern(download(mapped, large), 1));

        must(cuIpcOpenMemHandle(&again, handle, 1));
        EXPECT_EQ(again, mapped);
        must(cuIpcCloseMemHandle(again));
        upload(mapped, large, 2);
        must(cuIpcCloseMemHandle(mapped));
        host.notify(0);
    };
    run_hosts({owner, guest});
}

TEST(Ipc, AProcessCannotOpenItsOwnHandleNorAnEmptyOne) {
    on_gpu([] {
        IpcHandle handle{};
        Address mapped = 0;
        EXPECT_NE(cuIpcOpenMemHandle(&mapped, handle, 1), ok);
        must(cuIpcGetMemHandle(&handle, allocate(large)));
        EXPECT_NE(cuIpcOpenMemHandle(&mapped, handle, 1), ok);
    });
}

}  // namespace
}  // namespace braid::test::cuda
