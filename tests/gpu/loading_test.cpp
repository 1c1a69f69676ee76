// When Braid loads the CUDA driver, and what it says if that fails.
#include "tests/gpu/fixture.hpp"

namespace braid::test {
namespace {

TEST(Loading, AProgramWithHostMemoryLoadsNoCuda) {
    run_nodes(2, [](Node& node) {
        const Registered memory(node, Memory::host, large, exposed);
        move_three_ways(node, memory.bytes(), memory.bytes());
        list_devices();
        EXPECT_FALSE(has_loaded_cuda());
        cuda::start();
        EXPECT_TRUE(has_loaded_cuda()) << "there was none to load";
    });
}

// Its rig has a libcuda.so.1 that cannot be loaded, which hides any that the machine has.
TEST(WithNoDriver, ACudaRegionNamesTheLibrary) {
    run_nodes(1, [](Node& node) {
        Buffer memory(small);
        const Error error =
            error_of([&] { const MemoryRegion region(node.domain, memory, {.kind = MemoryKind::cuda}); });
        EXPECT_EQ(error.status(), Status::device_error);
        EXPECT_TRUE(mentions(error, "libcuda.so.1"));
        EXPECT_EQ(expose(node.domain, memory).key(), region_key);
    });
}

}  // namespace
}  // namespace braid::test
