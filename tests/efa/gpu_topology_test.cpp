// Which NICs an endpoint opens for its GPU, on a model host with 32 NICs and 8 GPUs.

#include <dlfcn.h>

#include <thread>

#include "driver/cuda/library.hpp"
#include "tests/efa/model.hpp"
#include "tests/support/endpoints.hpp"

namespace braid::test {
namespace {

namespace cuda = driver::cuda;
using Names = std::vector<std::string>;

template <class Argument>
void call_driver(const char* name, Argument argument) {
    void* module = dlopen("libcuda.so.1", RTLD_NOW);
    reinterpret_cast<void (*)(Argument)>(dlsym(module, name))(argument);
}

void use_gpu(int index) {
    call_driver("cuInit", 0U);
    cuda::ContextHandle context = nullptr;
    cuda::check(cuda::load_library().DevicePrimaryCtxRetain(&context, index), "cuDevicePrimaryCtxRetain");
    cuda::check(cuda::load_library().CtxPushCurrent_v2(context), "cuCtxPushCurrent");
}

Names nics_of_gpu(int index) {
    Names names;
    names.reserve(4);
    for (int i = 0; i < 4; ++i) names.push_back("efa:efa_" + std::to_string(4 * index + i));
    return names;
}

Names links_of_new_endpoint(Domain& domain) {
    return links_of(LoneEndpoint(domain).endpoint);
}

Names links_with(const Settings& settings) {
    Domain domain(settings);
    return links_of_new_endpoint(domain);
}

TEST(EfaGpuTopology, TheSettingNeedsNoCuda) {
    run_hosts(1, [](Host& /*host*/) {
        const std::vector<Gpu> gpus = list_gpus();
        ASSERT_EQ(gpus.size(), 8U);
        EXPECT_EQ(gpus[6].nearest_nics, nics_of_gpu(6));
        EXPECT_EQ(links_with({.devices = "efa", .gpu = gpus[6].pci_address}), nics_of_gpu(6));
        EXPECT_EQ(links_with({.devices = "efa:efa_1", .gpu = "6"}), Names{"efa:efa_1"});
        EXPECT_EQ(links_with({.devices = "efa"}).size(), 8U);
        EXPECT_EQ(cuda::library_if_loaded(), nullptr);
    });
}

TEST(EfaGpuTopology, TheContextOfTheOpeningThreadDecidesUnlessTheSettingDoes) {
    run_hosts(1, [](Host& /*host*/) {
        Domain domain(Settings{.devices = "efa"});
        for (const int gpu : {2, 5}) {
            std::jthread([&] {
                use_gpu(gpu);
                EXPECT_EQ(links_of_new_endpoint(domain), nics_of_gpu(gpu));
                EXPECT_EQ(list_devices({.devices = "efa"}).at(0).name, nics_of_gpu(gpu)[0]);
                EXPECT_EQ(links_with({.devices = "efa", .gpu = "7"}), nics_of_gpu(7));
                EXPECT_EQ(links_with({.devices = "efa", .gpu = "none"}).size(), 8U);
            }).join();
        }
        EXPECT_EQ(links_of_new_endpoint(domain).size(), 8U) << "this thread has no context";
    });
}

// A forbidden call is a breach, which fails the test.
TEST(EfaGpuTopology, OnTheDirectPathCudaIsAskedOnlyWhenTheDomainIsMade) {
    run_hosts(1, [](Host& /*host*/) {
        use_gpu(3);
        Domain from_the_start(Settings{.devices = "efa", .gpu_path = GpuPath::direct});
        Domain later(Settings{.devices = "efa"});
        later.set_gpu_path(GpuPath::direct);
        use_gpu(4);
        call_driver("gpu_model_forbid_calls", 1);
        EXPECT_EQ(links_of_new_endpoint(from_the_start), nics_of_gpu(3));
        EXPECT_EQ(links_of_new_endpoint(later), nics_of_gpu(3));
    });
}

}  // namespace
}  // namespace braid::test
