// What the NIC does with device memory, by the counters of the EFA model and of the stand-in.
#include <sys/mman.h>
#include <unistd.h>

#include "driver/descriptor.hpp"
#include "tests/gpu/fixture.hpp"
#include "tests/gpu/stand_in.hpp"

namespace braid::test {
namespace {

/// As run_nodes, for two hosts that first set these variables.
void run_with(const std::map<std::string, std::string>& variables, const Role& role) {
    run_hosts(2, [&](Host& host) {
        for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
        Node node(host, {}, Scene{}.domain());
        role(node);
        host.barrier();
    });
}

/// How much a counter of the EFA model grows while both hosts take a step.
std::uint64_t growth(Node& node, const char* counter, const std::function<void()>& step) {
    const std::uint64_t before = on_model(counter);
    node.host.barrier();
    step();
    node.host.barrier();
    const std::uint64_t after = on_model(counter);
    node.host.barrier();
    return after - before;
}

void move_three_ways(Node& node, Bytes buffer) {
    move_three_ways(node, buffer, stand_in::host_view(buffer));
}

TEST(OnEfa, LargeTransfersAreNotStagedAndRegisterOnce) {
    for (const char* path : {"auto", "direct"}) {
        run_with({{"BRAID_GPU_PATH", path}}, [](Node& node) {
            const Registered memory(node, Memory::device, large, exposed);
            const std::uint64_t copies = stand_in::counter("copies");
            const auto transfers = [&] { move_three_ways(node, memory.bytes()); };
            stand_in::forbid_calls(Settings().gpu_path == GpuPath::direct);
            transfers();
            EXPECT_GE(growth(node, "device_bytes", transfers), 3 * large);
            EXPECT_LT(growth(node, "send_bytes", transfers), 16 * kib);
            EXPECT_EQ(growth(node, "dmabuf_registrations", transfers), 0U);
            EXPECT_EQ(growth(node, "registrations", transfers), 0U);
            stand_in::forbid_calls(false);
            EXPECT_EQ(staged_bytes(node), 0U);
            EXPECT_EQ(stand_in::counter("copies"), copies);
        });
    }
}

TEST(OnEfa, TheDirectPathUsesMemoryThatWasAllocatedAgainBeforeIt) {
    for (const char* first_path : {"auto", "direct"}) {
        run_with({{"BRAID_GPU_PATH", first_path}}, [](Node& node) {
            Registered memory(node, Memory::device, large, exposed);
            move_three_ways(node, memory.bytes());
            node.domain.set_gpu_path(GpuPath::automatic);
            ASSERT_TRUE(memory.renew());
            node.domain.set_gpu_path(GpuPath::direct);
            move_three_ways(node, memory.bytes());
            EXPECT_EQ(growth(node, "dmabuf_registrations", [&] { move_three_ways(node, memory.bytes()); }),
                      0U);
        });
    }
}

TEST(OnEfa, TheDirectPathIsRefusedWhileARegionHasNoMemory) {
    run_with({}, [](Node& node) {
        Registered memory(node, Memory::device, large, exposed);
        memory.free();
        EXPECT_TRUE(mentions(error_of([&] { node.domain.set_gpu_path(GpuPath::direct); }), "was freed"));
        EXPECT_EQ(send(node, 1 - node.host.index(), memory.bytes()), Status::bad_memory);
    });
}

TEST(OnEfa, SmallOneSidedAccessesAreNotStaged) {
    run_with({}, [](Node& node) {
        RegionOptions options = exposed;
        options.one_sided = true;
        Registered memory(node, Memory::device, 2 * small, options);
        memory.fill(node.host.index());
        node.host.barrier();
        if (node.host.index() == 0) learn_keys(node, region_key);
        node.host.barrier();
        const std::uint64_t before = staged_bytes(node);
        node.host.barrier();
        if (node.host.index() == 0) {
            EXPECT_EQ(write(node, memory.bytes(0, small)), Status::ok);
            EXPECT_EQ(read(node, memory.bytes(small, small), at(small)), Status::ok);
        }
        node.host.barrier();
        EXPECT_EQ(staged_bytes(node), before);
        const Buffer contents = memory.contents();
        EXPECT_TRUE(has_pattern(ConstBytes(contents).first(small), 0));
        EXPECT_TRUE(has_pattern(ConstBytes(contents).last(small), 1, small));
    });
}

TEST(OnEfa, TheDirectPathWithADmabufNeverCallsCudaAndRefusesToInject) {
    for (const std::size_t size : {small, large}) {
        run_with({{"BRAID_GPU_PATH", "direct"}}, [&](Node& node) {
            Warnings warnings;
            const Allocation memory(Memory::device, 2 * mib);
            const Descriptor dmabuf(cuda::export_dmabuf(memory.bytes()));
            RegionOptions options = exposed;
            options.kind = MemoryKind::cuda;
            options.dmabuf = {.descriptor = dmabuf.get(), .offset = 8};
            const std::uint64_t calls = stand_in::counter("calls");
            {
                const MemoryRegion region(node.domain, memory.bytes(8, size), options);
                move_three_ways(node, memory.bytes(8, size));
                EXPECT_EQ(node.endpoint.inject(peer(1), memory.bytes(8, small)), Status::unsupported);
            }
            EXPECT_EQ(stand_in::counter("calls"), calls);
            EXPECT_TRUE(warnings.say_once("injected"));
        });
    }
}

TEST(OnEfa, TheStagedPathKeepsTheNicAwayFromTheDevice) {
    run_with({{"BRAID_GPU_PATH", "staged"}}, [](Node& node) {
        const Registered memory(node, Memory::device, large, exposed);
        EXPECT_EQ(growth(node, "device_bytes", [&] { move_three_ways(node, memory.bytes()); }), 0U);
        EXPECT_EQ(staged_bytes(node), 3 * large);
        EXPECT_EQ(stand_in::counter("dmabuf_exports"), 0U);
    });
}

/// A setting of the EFA model with which the NIC cannot reach a GPU.
class OutOfReach : public testing::TestWithParam<std::pair<std::string, std::string>> {};

INSTANTIATE_TEST_SUITE_P(OnEfa, OutOfReach,
                         testing::Values(std::pair("EFA_MODEL_CAPS", "no-dmabuf"),
                                         std::pair("EFA_MODEL_CAPS", "no-read,no-write")),
                         [](const auto& each) { return each.index == 0 ? "NoDmabuf" : "NoRdma"; });

TEST_P(OutOfReach, TransfersAreStagedWithOneWarning) {
    run_with({GetParam()}, [](Node& node) {
        Warnings warnings;
        EXPECT_FALSE(list_devices().at(0).reaches_gpus);
        const Registered memory(node, Memory::device, large, exposed);
        for (int round = 0; round < 2; ++round) move_three_ways(node, memory.bytes());
        EXPECT_EQ(staged_bytes(node), 6 * large);
        const std::vector<bool> said = node.host.exchange(static_cast<bool>(warnings.say_once("staged")));
        EXPECT_TRUE(said[0] || said[1]) << warnings.say_once("staged").message();
    });
}

TEST_P(OutOfReach, TheDirectPathFailsAndCallsNoCuda) {
    for (const int with_gpu : {0, 1}) {
        run_with({GetParam(), {"BRAID_GPU_PATH", "direct"}}, [&](Node& node) {
            Warnings warnings;
            const bool has_gpu = node.host.index() == with_gpu;
            const Registered memory(node, has_gpu ? Memory::device : Memory::host, large, exposed);
            if (has_gpu) stand_in::forbid_calls(true);
            node.host.barrier();
            if (node.host.index() == 0) {
                // A send succeeds once the receiver's host has its bytes.
                EXPECT_EQ(send(node, 1, memory.bytes()), has_gpu ? Status::bad_memory : Status::ok);
                for (const std::size_t size : {small, large}) {
                    EXPECT_EQ(write(node, memory.bytes(0, size)), Status::bad_memory);
                    EXPECT_EQ(read(node, memory.bytes(0, size)), Status::bad_memory);
                }
            } else {
                EXPECT_EQ(receive(node, memory.bytes()),
                          has_gpu ? Status::bad_memory : Status::peer_cancelled);
            }
            greet(node, 1 - node.host.index());
            if (!has_gpu) return;
            stand_in::forbid_calls(false);
            EXPECT_TRUE(warnings.say_once("direct"));
        });
    }
}

// To the model any memory file is a dmabuf. The region's addresses fault, as a device's do.
TEST(OnEfa, AnotherVendorsMemoryMovesThroughItsDmabufAlone) {
    for (const std::size_t size : {small, std::size_t{20'001}, large}) {
        run_with({}, [&](Node& node) {
            constexpr std::size_t offset = 4 * kib + 8;
            const Mapping addresses(2 * mib);
            const Mapping view(2 * mib);
            ASSERT_EQ(::mprotect(addresses.data(), addresses.size(), PROT_NONE), 0);
            const Bytes memory = addresses.bytes().subspan(offset, size);
            const MemoryRegion region = [&] {
                const Descriptor file(::memfd_create("device", MFD_CLOEXEC));
                EXPECT_EQ(::ftruncate(file.get(), view.size()), 0);
                EXPECT_EQ(::mmap(view.data(), view.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                                 file.get(), 0),
                          view.data());
                RegionOptions options = exposed;
                options.kind = MemoryKind::device;
                options.dmabuf = {.descriptor = file.get(), .offset = offset};
                return MemoryRegion(node.domain, memory, options);
            }();
            move_three_ways(node, memory, view.bytes().subspan(offset, size));
            EXPECT_TRUE(is_zero(view.bytes().first(offset)));
            EXPECT_TRUE(is_zero(view.bytes().subspan(offset + size)));
            EXPECT_FALSE(has_loaded_cuda());
        });
    }
}

TEST(OnEfa, RegionsOfTwoDmabufsCannotShareAddresses) {
    run_nodes(1, [](Node& node) {
        const Bytes addresses(reinterpret_cast<std::byte*>(std::uintptr_t{1} << 40), mib);
        const Descriptor one(memfd_create("one", 0));
        const Descriptor other(memfd_create("other", 0));
        const auto region = [&](const Descriptor& file) {
            return MemoryRegion(node.domain, addresses,
                                {.kind = MemoryKind::device, .dmabuf = DmaBuf{file.get()}});
        };
        const MemoryRegion first = region(one);
        EXPECT_NO_THROW(region(one));
        EXPECT_TRUE(mentions(error_of([&] { region(other); }), "addresses of its own"));
    });
}

}  // namespace
}  // namespace braid::test
