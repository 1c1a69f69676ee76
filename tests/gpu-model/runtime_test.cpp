// The stand-in for the CUDA runtime.
#include <dlfcn.h>

#include <thread>

#include "tests/gpu-model/controls.hpp"

namespace braid::test::cuda {
namespace {

// The name that aws-ofi-nccl and fabtests load.
constexpr const char* runtime = "libcudart.so";

constexpr Call<int> cudaSetDevice{"cudaSetDevice", runtime};
constexpr Call<int*> cudaGetDeviceCount{"cudaGetDeviceCount", runtime};
constexpr Call<void*, int> cudaGetDeviceProperties{"cudaGetDeviceProperties", runtime};
constexpr Call<> cudaGetLastError{"cudaGetLastError", runtime};
constexpr Function<const char*(Result)> cudaGetErrorName{"cudaGetErrorName", runtime};
constexpr Call<Address*, size_t> cudaMalloc{"cudaMalloc", runtime};
constexpr Call<Address> cudaFree{"cudaFree", runtime};
constexpr Call<Address, Address, size_t, int> cudaMemcpy{"cudaMemcpy", runtime};
constexpr Call<const char*, void**, unsigned, std::uint64_t, int*> cudaGetDriverEntryPointByVersion{
    "cudaGetDriverEntryPointByVersion", runtime};

TEST(Runtime, GivesEachThreadAContextWhenItNeedsOne) {
    run_hosts(1, [](Host&) {
        constexpr int any_direction = 4;
        setenv("GPU_MODEL", "gpus=2", 1);
        Address memory = 0;
        must(cudaSetDevice(1));
        must(cudaMalloc(&memory, mib));
        EXPECT_EQ(attribute(Attribute::device_ordinal, memory), 1u);
        std::thread([&] {
            int device = -1;
            EXPECT_EQ(cudaMemcpy(memory, address_of(pattern(mib, 1).data()), mib, any_direction), ok);
            EXPECT_EQ(cuCtxGetDevice(&device), ok);
            EXPECT_EQ(device, 0);
        }).join();
        EXPECT_TRUE(has_pattern(download(memory, mib), 1));
        must(cudaFree(memory));
        must(cudaMalloc(&memory, 0));
        must(cudaFree(memory));
        EXPECT_EQ(counter("breaches"), 0u);
    });
}

TEST(Runtime, KeepsTheLastErrorUntilItIsRead) {
    run_hosts(1, [](Host&) {
        setenv("GPU_MODEL", "gpus=0", 1);
        int count = -1;
        EXPECT_EQ(cudaGetDeviceCount(&count), no_device);
        EXPECT_EQ(count, 0);
        EXPECT_STREQ(cudaGetErrorName(cudaGetLastError()), "cudaErrorNoDevice");
        EXPECT_EQ(cudaGetLastError(), ok);
    });
}

TEST(Runtime, DescribesAGpuAsTheDriverDoes) {
    on_gpu_with("gpus=4", [] {
        constexpr size_t pci_bus = 568 / sizeof(int);
        alignas(8) std::array<int, 1008 / sizeof(int)> properties{};
        must(cudaGetDeviceProperties(&properties, 3));
        EXPECT_STREQ(reinterpret_cast<const char*>(&properties), "Braid GPU model");
        EXPECT_EQ(properties[pci_bus], 3);
        EXPECT_EQ(cudaGetDeviceProperties(&properties, 4), invalid_device);
    });
}

TEST(Runtime, FindsTheDriversFunctionsByVersion) {
    run_hosts(1, [](Host&) {
        const auto find = [](const char* name, unsigned version) {
            void* function = nullptr;
            must(cudaGetDriverEntryPointByVersion(name, &function, version, 0, nullptr));
            return function;
        };
        EXPECT_EQ(find("cuMemAlloc", 3020), find_symbol("cuMemAlloc_v2"));
        EXPECT_EQ(find("cuCtxGetDevice", 2000), find_symbol("cuCtxGetDevice"));
        EXPECT_EQ(find("cuCtxGetDevice", 13000), find_symbol("cuCtxGetDevice_v2"));
        EXPECT_EQ(find("cuLaunchKernel", 13000), nullptr);
        EXPECT_NE(dlvsym(dlopen(runtime, RTLD_NOW), "cudaMalloc", "libcudart.so.13"), nullptr);
    });
}

}  // namespace
}  // namespace braid::test::cuda
