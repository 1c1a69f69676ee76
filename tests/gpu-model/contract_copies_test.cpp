// The contract's part on copies, streams and events. See contract_test.cpp.
#include <algorithm>
#include <atomic>
#include <thread>

#include "tests/gpu-model/cuda.hpp"

namespace braid::test::cuda {
namespace {

TEST(Copies, OfOneStreamRunInOrder) {
    on_gpu([] {
        const Handle stream = make_stream();
        const std::span in = allocate_pinned(mib), out = allocate_pinned(mib);
        const Address first = allocate(mib), second = allocate(mib + 3);
        fill_pattern(in, 1);
        must(cuMemcpyAsync(first, address_of(in.data()), mib, stream));
        must(cuMemcpyAsync(second + 3, first, mib, stream));
        must(cuMemcpyAsync(address_of(out.data()), second + 3, mib, stream));
        const Handle event = record(stream);
        EXPECT_TRUE(eventually([&] { return cuEventQuery(event) != not_ready; }));
        EXPECT_EQ(cuEventQuery(event), ok);
        EXPECT_TRUE(has_pattern(out, 1));
        EXPECT_EQ(cuStreamQuery(stream), ok);
    });
}

TEST(Copies, CompleteWithNoFurtherCall) {
    on_gpu([] {
        const Address memory = allocate(mib);
        const std::span out = allocate_pinned(4);
        auto& word = *reinterpret_cast<std::uint32_t*>(out.data());
        word = 0;
        const Handle stream = make_stream();
        must(cuMemsetD32Async(memory, 0x01020304, mib / 4, stream));
        must(cuMemcpyAsync(address_of(&word), memory + mib - 4, 4, stream));
        EXPECT_TRUE(eventually([&] { return std::atomic_ref(word) == 0x01020304u; }));
    });
}

TEST(Copies, AreDoneWithPageableMemoryWhenTheyReturn) {
    on_gpu([] {
        const Handle stream = make_stream();
        const Address memory = allocate(mib);
        Buffer pageable = pattern(mib, 1);
        must(cuMemcpyAsync(memory, address_of(pageable.data()), mib, stream));
        fill_pattern(pageable, 2);
        must(cuMemcpyAsync(address_of(pageable.data()), memory, mib, stream));
        EXPECT_TRUE(has_pattern(pageable, 1));
    });
}

TEST(Copies, AFillTouchesOnlyItsBytes) {
    on_gpu([] {
        const Address memory = allocate(1000);
        must(cuMemsetD8(memory, 0, 1000));
        must(cuMemsetD8(memory + 1, 7, 997));
        Buffer expected(1000);
        std::fill_n(expected.begin() + 1, 997, std::byte{7});
        EXPECT_EQ(download(memory, 1000), expected);
    });
}

TEST(Copies, ManyThreadsShareAContext) {
    run_hosts(1, [](Host&) {
        const Handle context = start();
        const auto work = [&](std::uint64_t seed) {
            constexpr size_t size = 10'000;
            must(cuCtxPushCurrent(context));
            const Handle stream = make_stream();
            const std::span pinned = allocate_pinned(size);
            for (int round = 0; round < 25; ++round) {
                const Address memory = allocate(size);
                upload(memory, size, seed + round);
                must(cuMemcpyAsync(address_of(pinned.data()), memory, size, stream));
                must(cuStreamSynchronize(stream));
                EXPECT_TRUE(has_pattern(pinned, seed + round));
                must(cuMemFree(memory));
            }
        };
        std::vector<std::jthread> threads;
        for (const std::uint64_t seed : {100, 200, 300, 400}) threads.emplace_back(work, seed);
    });
}

TEST(Streams, TheDefaultOneWaitsForBlockingOnes) {
    on_gpu([] {
        const Address memory = allocate(mib);
        const std::span in = allocate_pinned(mib);
        fill_pattern(in, 1);
        must(cuMemcpyAsync(memory, address_of(in.data()), mib, make_stream(0)));
        EXPECT_TRUE(has_pattern(download(memory, mib), 1));
    });
}

TEST(Streams, OneWaitsForTheEventOfAnother) {
    on_gpu([] {
        const Handle first = make_stream(), second = make_stream();
        const Address memory = allocate(mib);
        const std::span in = allocate_pinned(mib);
        Buffer out(mib);
        fill_pattern(in, 1);
        must(cuMemcpyAsync(memory, address_of(in.data()), mib, first));
        must(cuStreamWaitEvent(second, record(first), 0));
        must(cuMemcpyAsync(address_of(out.data()), memory, mib, second));
        EXPECT_TRUE(has_pattern(out, 1));
    });
}

TEST(Streams, WorkOutlivesItsStream) {
    on_gpu([] {
        const Handle stream = make_stream();
        const Address memory = allocate(mib);
        const std::span out = allocate_pinned(mib);
        upload(memory, mib, 1);
        must(cuMemcpyAsync(address_of(out.data()), memory, mib, stream));
        must(cuStreamDestroy(stream));
        must(cuCtxSynchronize());
        EXPECT_TRUE(has_pattern(out, 1));
    });
}

TEST(Events, NeedNoContextToBeAsked) {
    on_gpu([] {
        Handle unrecorded = nullptr;
        must(cuEventCreate(&unrecorded, 0));
        const Handle recorded = record(make_stream());
        std::thread([&] {
            EXPECT_EQ(cuEventQuery(unrecorded), ok);
            EXPECT_EQ(cuEventSynchronize(recorded), ok);
        }).join();
        must(cuEventDestroy(recorded));
    });
}

TEST(Events, BelongToOneContext) {
    on_gpu([] {
        const Handle event = record(make_stream());
        Handle other = nullptr;
        must(cuCtxCreate(&other, 0, 0));
        EXPECT_EQ(cuEventRecord(event, make_stream()), invalid_handle);
    });
}

}  // namespace
}  // namespace braid::test::cuda
