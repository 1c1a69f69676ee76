// Each rule of the stand-in is broken once, to show that it is caught.
#include <csignal>

#include "tests/gpu-model/controls.hpp"

namespace braid::test::cuda {
namespace {

/// The body must commit this many breaches, all of one kind.
void expect_breaches(const char* kind, std::uint64_t count, const std::function<void()>& body) {
    on_gpu([&] {
        body();
        EXPECT_EQ(counter(kind), count);
        EXPECT_EQ(counter("breaches"), count);
    });
}

TEST(Breaches, ACallWithNoContext) {
    expect_breaches("breach_no_context", 4, [] {
        Address memory = allocate(mib);
        const Handle stream = make_stream();
        Handle popped = nullptr;
        must(cuCtxPopCurrent(&popped));
        EXPECT_EQ(cuMemcpyAsync(memory, memory + 8, 8, stream), invalid_context);
        EXPECT_EQ(cuMemcpy(memory, memory + 8, 8), invalid_context);
        EXPECT_EQ(cuMemAlloc(&memory, mib), invalid_context);
        EXPECT_EQ(cuCtxPopCurrent(&popped), invalid_context);
    });
}

TEST(Breaches, ACallInAContextThatEnded) {
    expect_breaches("breach_no_context", 1, [] {
        Address memory = 0;
        must(cuDevicePrimaryCtxRelease(0));
        EXPECT_EQ(cuMemAlloc(&memory, mib), context_is_destroyed);
    });
}

TEST(Breaches, AnyCallWhileTheyAreForbidden) {
    expect_breaches("breach_forbidden_call", 1, [] {
        const Address memory = allocate(mib);
        forbid_calls(1);
        EXPECT_NE(host_view(memory), nullptr);
        EXPECT_EQ(attribute(Attribute::memory_type, memory), device_memory);
        forbid_calls(0);
        must(cuMemFree(memory));
    });
}

TEST(Breaches, BraidAloneCanBeHeldToQueries) {
    static constexpr Function<Result(void*, Address)> call_from_braid{"call_from_here", "libbraid-caller.so"};
    on_gpu_with("braid-calls=off", [] {
        const Address memory = allocate(mib);
        Handle context = nullptr;
        must(call_from_braid(find_symbol(cuCtxGetCurrent.name), address_of(&context)));
        must(cuMemsetD8(memory, 0, mib));
        EXPECT_EQ(counter("breaches"), 0u);
        must(call_from_braid(find_symbol(cuMemFree.name), memory));
        EXPECT_EQ(counter("breach_forbidden_call"), 1u);
    });
    on_gpu([] {
        must(call_from_braid(find_symbol(cuMemFree.name), allocate(mib)));
        EXPECT_EQ(counter("breaches"), 0u);
    });
}

TEST(Breaches, AUseAfterFree) {
    expect_breaches("breach_use_after_free", 4, [] {
        const Address live = allocate(mib), freed = allocate(mib);
        const std::span pinned = allocate_pinned(mib);
        const VmmRange range(1);
        must(cuMemFree(freed));
        must(cuMemFreeHost(pinned.data()));
        must(cuMemUnmap(range.start, range.size));
        EXPECT_EQ(attribute(Attribute::buffer_id, freed), 0u);
        EXPECT_EQ(cuMemcpy(live, freed + 8, 8), invalid_value);
        EXPECT_EQ(cuMemcpyAsync(address_of(pinned.data()), live, 8, nullptr), invalid_value);
        EXPECT_EQ(cuMemsetD8(range.start, 0, 8), invalid_value);
        EXPECT_EQ(cuMemFree(freed), invalid_value);
    });
}

TEST(Breaches, AFreeWhileACopyIsInFlight) {
    expect_breaches("breach_use_after_free", 2, [] {
        const Handle stream = make_stream();
        const Address memory = allocate(mib);
        const std::span pinned = allocate_pinned(mib);
        hold_copies(1);
        must(cuMemcpyAsync(memory, address_of(pinned.data()), mib, stream));
        must(cuMemFree(memory));
        must(cuMemFreeHost(pinned.data()));
        hold_copies(0);
        EXPECT_EQ(cuStreamSynchronize(stream), illegal_address);
    });
}

TEST(Breaches, ACopyPastTheEnd) {
    expect_breaches("breach_bounds", 1, [] {
        const Address memory = allocate(1000);
        Buffer bytes(1000);
        must(cuMemcpy(address_of(bytes.data()), memory + 1, 999));
        EXPECT_EQ(cuMemcpy(address_of(bytes.data()), memory + 1, 1000), invalid_value);
    });
}

TEST(Breaches, ADestroyedStreamEventOrContext) {
    expect_breaches("breach_destroyed_handle", 4, [] {
        Handle context = nullptr;
        const Handle stream = make_stream();
        const Handle event = record(stream);
        must(cuStreamDestroy(stream));
        must(cuEventDestroy(event));
        EXPECT_EQ(cuStreamSynchronize(stream), invalid_handle);
        EXPECT_EQ(cuEventQuery(event), invalid_handle);

        must(cuCtxCreate(&context, 0, 0));
        const Handle orphan = make_stream();
        must(cuCtxDestroy(context));
        EXPECT_EQ(cuStreamQuery(orphan), invalid_handle);
        EXPECT_EQ(cuCtxPushCurrent(context), invalid_context);
    });
}

TEST(Breaches, ArePrintedAndFailTheProcess) {
    const auto program = [] {
        Address memory = 0;
        must(cuInit(0));
        cuMemAlloc(&memory, mib);
        std::exit(0);
    };
    EXPECT_EXIT(program(), testing::ExitedWithCode(1),
                "gpu-model: breach_no_context: cuMemAlloc_v2 was called");
}

TEST(Breaches, ATouchByTheCpuFaults) {
    const auto touch = [](Address (*make)(), bool writes) {
        std::signal(SIGSEGV, [](int) { _exit(SIGSEGV); });
        start();
        auto* byte = reinterpret_cast<volatile char*>(make());
        if (writes) *byte = 1;
        _exit(writes ? 0 : *byte);
    };
    const auto plain = [] { return allocate(mib); };
    const auto vmm = [] { return VmmRange(1).start; };
    EXPECT_EXIT(touch(plain, false), testing::ExitedWithCode(SIGSEGV), "");
    EXPECT_EXIT(touch(plain, true), testing::ExitedWithCode(SIGSEGV), "");
    EXPECT_EXIT(touch(vmm, false), testing::ExitedWithCode(SIGSEGV), "");
}

}  // namespace
}  // namespace braid::test::cuda
