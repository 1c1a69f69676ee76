// Memory that is freed and allocated again at the same address. These tests also run on a real GPU.
#include "tests/gpu/fixture.hpp"

namespace braid::test {
namespace {

constexpr std::size_t size = 2 * mib;
constexpr std::uint64_t rounds = 3;

enum class Regions : std::uint8_t { one_for_all, one_for_each };

class Reuse : public testing::TestWithParam<std::tuple<Memory, Regions>> {
protected:
    static Memory memory() { return std::get<Memory>(GetParam()); }

    /// Afterwards the memory is zero, so a transfer through an old registration or IPC handle shows.
    static void renew(Node& node, Registered& buffer, RegionOptions options = {}) {
        if (std::get<Regions>(GetParam()) == Regions::one_for_each) buffer.region.reset();
        ASSERT_TRUE(buffer.renew()) << "the test needs a driver that gives the same address again";
        options.kind = MemoryKind::cuda;
        if (!buffer.region) buffer.region.emplace(node.domain, buffer.bytes(), options);
    }
};

INSTANTIATE_TEST_SUITE_P(, Reuse,
                         testing::Combine(testing::Values(Memory::device, Memory::vmm),
                                          testing::Values(Regions::one_for_all, Regions::one_for_each)),
                         [](const auto& each) {
                             const bool is_open = std::get<Regions>(each.param) == Regions::one_for_all;
                             return std::string(name_of(std::get<Memory>(each.param))) +
                                    (is_open ? "UnderAnOpenRegion" : "WithANewRegion");
                         });

TEST_P(Reuse, MessagesUseTheNewMemoryAtBothEnds) {
    run_nodes(2, [](Node& node) {
        Registered buffer(node, memory(), size);
        std::uint64_t seed = 0;
        for (std::uint64_t round = 0; round < rounds; ++round) {
            for (const std::size_t length : {size, small}) {
                ++seed;
                if (node.host.index() == 0) {
                    buffer.fill(seed);
                    ASSERT_EQ(send(node, 1, buffer.bytes(0, length)), Status::ok);
                } else {
                    ASSERT_EQ(receive(node, buffer.bytes(0, length)), Status::ok);
                    EXPECT_TRUE(has_pattern(ConstBytes(buffer.contents()).first(length), seed)) << round;
                }
            }
            renew(node, buffer);
        }
    });
}

TEST_P(Reuse, ReadsAndWritesUseTheNewMemoryAtBothEnds) {
    const auto initiator = [](Node& node) {
        Registered local(node, memory(), size);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            node.host.await(1);
            ASSERT_EQ(read(node, local.bytes()), Status::ok);
            EXPECT_TRUE(has_pattern(local.contents(), 2 * round)) << round;
            local.fill(2 * round + 1);
            ASSERT_EQ(write(node, local.bytes()), Status::ok);
            node.host.notify(1);
            renew(node, local);
        }
    };
    const auto target = [](Node& node) {
        Registered buffer(node, memory(), size, exposed);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            buffer.fill(2 * round);
            node.host.notify(0);
            node.host.await(0);
            EXPECT_TRUE(has_pattern(buffer.contents(), 2 * round + 1)) << round;
            renew(node, buffer, exposed);
        }
    };
    run_nodes({initiator, target});
}

// As in PyTorch's expandable segments.
TEST(Reservation, MappingsComeAndGoUnderAnOpenRegion) {
    const auto sender = [](Node& node) {
        cuda::start();
        const Bytes both(cuda::reserve(2 * size), 2 * size);
        const Bytes second = both.last(size);
        cuda::map_new(both.first(size));
        EXPECT_TRUE(
            mentions(error_of([&] { const MemoryRegion r(node.domain, both, {.kind = MemoryKind::cuda}); }),
                     "past the end"));
        cuda::map_new(second);
        const MemoryRegion region(node.domain, both, {.kind = MemoryKind::cuda});
        const auto send_new = [&](Bytes buffer, std::uint64_t seed) {
            cuda::call("cuMemcpyHtoD_v2", buffer.data(), pattern(buffer.size(), seed).data(), buffer.size());
            cuda::call("cuStreamSynchronize", static_cast<void*>(nullptr));
            EXPECT_EQ(send(node, 1, buffer), Status::ok) << seed;
        };
        send_new(both, 0);
        cuda::call("cuMemUnmap", second.data(), size);
        cuda::map_new(second);
        send_new(both, 1);
        cuda::call("cuMemUnmap", both.data(), size);
        send_new(second, 2);
    };
    const auto receiver = [](Node& node) {
        node.receive_pattern(2 * size, 0);
        node.receive_pattern(2 * size, 1);
        node.receive_pattern(size, 2);
    };
    run_nodes({sender, receiver});
}

}  // namespace
}  // namespace braid::test
