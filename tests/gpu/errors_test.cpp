// Memory of the wrong kind, or that is gone, gets an error. These tests also run on a real GPU.
#include "tests/gpu/fixture.hpp"

namespace braid::test {
namespace {

void expect_refusal(Node& node, Bytes memory, MemoryKind kind, const std::string& cause) {
    const Error error = error_of([&] { const MemoryRegion region(node.domain, memory, {.kind = kind}); });
    EXPECT_EQ(error.status(), Status::invalid_argument) << error.what();
    EXPECT_TRUE(mentions(error, cause));
}

TEST(Errors, ARegionOfTheWrongKindIsRefused) {
    run_nodes(1, [](Node& node) {
        Allocation device(Memory::device, 2 * mib);
        const Allocation host(Memory::host, small);
        expect_refusal(node, host.bytes(), MemoryKind::cuda, "not CUDA device memory");
        expect_refusal(node, device.bytes(), MemoryKind::host, "is CUDA device memory");
        expect_refusal(node, device.bytes(), MemoryKind::device, "dmabuf");
        expect_refusal(node, {device.bytes().data() + 1, 64 * mib}, MemoryKind::cuda, "allocation");
        device.free();
        expect_refusal(node, device.bytes(), MemoryKind::cuda, "not CUDA device memory");
    });
}

TEST(Errors, ARegionKnowsItsGpu) {
    run_nodes(1, [](Node& node) {
        EXPECT_EQ(Registered(node, Memory::device, small).region->gpu(), 0);
        EXPECT_EQ(Registered(node, Memory::host, small).region->gpu(), std::nullopt);
    });
}

TEST(Errors, ABufferThatStraddlesTheEdgeOfARegionIsRefused) {
    const auto initiator = [](Node& node) {
        const Allocation memory(Memory::device, 3 * large);
        const MemoryRegion middle(node.domain, memory.bytes(large, large), {.kind = MemoryKind::cuda});
        for (const std::size_t size : {small, large}) {
            for (const std::size_t start : {large - 1, 2 * large - 1}) {
                const Bytes buffer = memory.bytes(start, size);
                SCOPED_TRACE(testing::Message() << size << " bytes from " << start);
                EXPECT_EQ(node.endpoint.send(peer(1), buffer), Status::invalid_argument);
                EXPECT_EQ(node.endpoint.receive(buffer), Status::invalid_argument);
                EXPECT_EQ(node.endpoint.receive_many(buffer, 1), Status::invalid_argument);
                EXPECT_EQ(node.endpoint.write(peer(1), buffer, at(0)), Status::invalid_argument);
                EXPECT_EQ(node.endpoint.read(peer(1), buffer, at(0)), Status::invalid_argument);
            }
        }
    };
    run_nodes({initiator, stand_by});
}

TEST(Errors, AtomicsAreRefusedAndChangeNoByte) {
    constexpr std::uint64_t host_key = region_key + 1;
    run_nodes(2, [](Node& node) {
        Registered device(node, Memory::device, small, exposed);
        Buffer host = pattern(small, 2);
        const MemoryRegion host_region = expose(node.domain, host, host_key);
        device.fill(1);
        node.host.barrier();

        Buffer words = pattern(16, 3);
        const Bytes on_host = Bytes(words).first(8);
        const Bytes result = Bytes(words).last(8);
        const Bytes on_device = device.bytes(0, 8);
        const PeerId other = peer(1 - node.host.index());
        const auto attempt = [&](const Atomic& atomic, std::uint64_t key) {
            return outcome(node.queue, node.endpoint.atomic(other, atomic, {key, 0}));
        };
        const Atomic swap{
            .op = AtomicOp::swap_if_not_equal, .operand = on_host, .compare = on_device, .result = result};
        EXPECT_EQ(attempt({.operand = on_host}, region_key), Status::unsupported);
        EXPECT_EQ(attempt({.operand = on_host, .result = result}, region_key), Status::unsupported);
        EXPECT_EQ(attempt({.operand = on_device}, host_key), Status::unsupported);
        EXPECT_EQ(attempt({.operand = on_host, .result = on_device}, host_key), Status::unsupported);
        EXPECT_EQ(attempt(swap, host_key), Status::unsupported);

        node.host.barrier();
        EXPECT_TRUE(has_pattern(device.contents(), 1));
        EXPECT_TRUE(has_pattern(host, 2));
        EXPECT_TRUE(has_pattern(words, 3));
    });
}

TEST(Freed, ALocalBufferFailsItsOperationAlone) {
    const auto initiator = [](Node& node) {
        Warnings warnings;
        Registered memory(node, Memory::device, large);
        node.host.await(1);
        EXPECT_EQ(write(node, memory.bytes()), Status::ok);
        memory.free();
        for (const std::size_t size : {small, large}) {
            EXPECT_EQ(send(node, 1, memory.bytes(0, size)), Status::bad_memory);
            EXPECT_EQ(receive(node, memory.bytes(0, size)), Status::bad_memory);
            EXPECT_EQ(write(node, memory.bytes(0, size)), Status::bad_memory);
            EXPECT_EQ(read(node, memory.bytes(0, size)), Status::bad_memory);
        }
        EXPECT_EQ(send(node, 1, memory.bytes(0, small), {.copy = true}), Status::bad_memory);
        EXPECT_TRUE(warnings.say_once("freed"));
        node.send_pattern(1, small, 1);
    };
    const auto target = [](Node& node) {
        const Registered memory(node, Memory::device, large, exposed);
        node.host.notify(0);
        node.receive_pattern(small, 1);
    };
    run_nodes({initiator, target});
}

TEST(Freed, ATargetFailsThePeersAccess) {
    const auto initiator = [](Node& node) {
        Registered local(node, Memory::device, large);
        local.fill(1);
        node.host.barrier();
        EXPECT_EQ(write(node, local.bytes()), Status::ok);
        node.host.notify(1);
        node.host.await(1);
        for (const std::size_t size : {small, large}) {
            EXPECT_EQ(write(node, local.bytes(0, size)), Status::bad_memory);
            EXPECT_EQ(read(node, local.bytes(0, size)), Status::bad_memory);
        }
        EXPECT_TRUE(has_pattern(local.contents(), 1));
        node.send_pattern(1, small, 2);
    };
    const auto target = [](Node& node) {
        Warnings warnings;
        Registered memory(node, Memory::device, large, exposed);
        node.host.barrier();
        node.host.await(0);
        memory.free();
        node.host.notify(0);
        node.receive_pattern(small, 2);
        EXPECT_TRUE(warnings.say_once("freed"));
    };
    run_nodes({initiator, target});
}

}  // namespace
}  // namespace braid::test
