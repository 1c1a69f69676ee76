// Reads and writes of a peer's region, and the checks that guard it.
#include <algorithm>

#include "tests/endpoint/scattered.hpp"
#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

constexpr PostOptions delivered{.level = Level::delivery};

Status write_and_wait(Node& node, ConstBytes source, RemoteMemory target,
                      const PostOptions& options = delivered) {
    node.post([&] { return node.endpoint.write(peer(1), source, target, options); });
    const Completion completion = node.next();
    EXPECT_EQ(completion.operation, Operation::write);
    return completion.status;
}

Status read_and_wait(Node& node, Bytes sink, RemoteMemory source) {
    node.post([&] { return node.endpoint.read(peer(1), sink, source); });
    const Completion completion = node.next();
    EXPECT_EQ(completion.operation, Operation::read);
    return completion.status;
}

Status atomic_and_wait(Node& node, const Atomic& atomic, RemoteMemory target) {
    node.post([&] { return node.endpoint.atomic(peer(1), atomic, target, delivered); });
    return node.next().status;
}

std::vector<std::size_t> rma_sizes() {
    std::vector<std::size_t> sizes{0, 1, 7, 900, 1400};
    for (std::size_t power = 64; power <= mib; power *= 4) sizes.insert(sizes.end(), {power, power + 1});
    return sizes;
}

class Rma : public testing::TestWithParam<Service> {
protected:
    static bool is_one_sided() { return GetParam() == Service::one_sided; }
    static MemoryRegion share(Node& node, Bytes memory, std::uint64_t key = region_key) {
        return expose(node.domain, memory, key, GetParam());
    }
    static void against_region(std::size_t size, const std::function<void(Node&, Bytes target)>& initiator) {
        run_against_region(size, initiator, {.service = GetParam()});
    }
};

INSTANTIATE_TEST_SUITE_P(, Rma, testing::Values(Service::by_target, Service::one_sided),
                         [](const auto& test) {
                             return test.param == Service::one_sided ? "OneSided" : "ByTarget";
                         });

TEST_P(Rma, AWriteChangesItsRangeAndNothingElse) {
    against_region(large + 8, [](Node& node, Bytes target) {
        for (const std::size_t size : rma_sizes()) {
            ASSERT_EQ(write_and_wait(node, pattern(size, size), at(3)), Status::ok) << size;
            EXPECT_TRUE(is_zero(target.first(3)));
            EXPECT_TRUE(has_pattern(target.subspan(3, size), size));
            EXPECT_TRUE(is_zero(target.subspan(3 + size)));
            std::ranges::fill(target.subspan(3, size), std::byte{0});
        }
    });
}

TEST_P(Rma, AReadFetchesItsRangeAndNothingElse) {
    against_region(large, [](Node& node, Bytes target) {
        fill_pattern(target, 1);
        for (const std::size_t size : rma_sizes()) {
            Buffer sink(size + 8);
            ASSERT_EQ(read_and_wait(node, Bytes(sink).first(size), at(large - size)), Status::ok) << size;
            EXPECT_TRUE(has_pattern(Bytes(sink).first(size), 1, large - size));
            EXPECT_TRUE(is_zero(Bytes(sink).last(8)));
        }
    });
}

TEST_P(Rma, GatherAndScatterCutAnywhere) {
    against_region(large, [](Node& node, Bytes target) {
        for (const std::size_t size : assorted_sizes) {
            Scattered source(size, size);
            source.fill(size);
            node.post([&] { return node.endpoint.write(peer(1), source.sources(), at(0), delivered); });
            node.complete();
            EXPECT_TRUE(has_pattern(target.first(size), size));
            Scattered sink(size, size + 1);
            node.post([&] { return node.endpoint.read(peer(1), sink.sinks(), at(0)); });
            EXPECT_EQ(node.complete().length, size);
            EXPECT_TRUE(sink.holds(size));
        }
    });
}

TEST_P(Rma, ManyAtOnce) {
    constexpr std::size_t count = 3000;
    constexpr std::size_t size = 500;
    against_region(count * size, [](Node& node, Bytes target) {
        Buffer local(size);
        for (std::size_t start = 0; start < target.size(); start += size) {
            fill_pattern(local, 1, start);
            node.post([&] {
                return node.endpoint.write(peer(1), local, at(start), {.copy = true, .quiet = true});
            });
        }
        ASSERT_EQ(node.endpoint.flush(patience()), Status::ok);
        EXPECT_TRUE(has_pattern(target, 1));
        Buffer sink(target.size());
        for (std::size_t start = 0; start < target.size(); start += size) {
            node.post(
                [&] { return node.endpoint.read(peer(1), Bytes(sink).subspan(start, size), at(start)); });
        }
        node.complete(count);
        EXPECT_TRUE(has_pattern(sink, 1));
    });
}

TEST_P(Rma, RemoteDataIsReportedOnceTheBytesAreThere) {
    const auto initiator = [](Node& node) {
        for (const std::size_t size : assorted_sizes) {
            node.host.await(1);
            EXPECT_EQ(write_and_wait(node, pattern(size, size), at(8), {.data = ~size}), Status::ok);
        }
    };
    const auto target = [](Node& node) {
        Buffer memory(large + 8);
        const MemoryRegion region = share(node, memory);
        node.post_receive({}, {.context = context(0)});
        for (const std::size_t size : assorted_sizes) {
            node.host.notify(0);
            const Completion completion = node.complete();
            EXPECT_TRUE(has_pattern(Bytes(memory).subspan(8, size), size));
            EXPECT_EQ(completion.operation, Operation::remote_write);
            EXPECT_EQ(completion.context, nullptr);
            EXPECT_EQ(completion.buffer, &memory[8]);
            EXPECT_EQ(completion.length, size);
            EXPECT_EQ(completion.peer, peer(0));
            EXPECT_EQ(completion.data, ~size);
            EXPECT_TRUE(completion.has_data);
        }
        EXPECT_EQ(node.endpoint.cancel(context(0)), Status::ok) << "a write must not use up a receive";
        node.next();
    };
    run_nodes({initiator, target});
}

TEST_P(Rma, APinnedRegionWithARandomKeyAndVirtualAddresses) {
    const auto initiator = [](Node& node) {
        Buffer local = pattern(2 * large, 1);
        const MemoryRegion pinned(node.domain, local, {.pinned = true});
        const auto start = node.host.hear<RemoteMemory>(1);
        EXPECT_EQ(write_and_wait(node, Bytes(local).first(large), start), Status::ok);
        EXPECT_EQ(read_and_wait(node, Bytes(local).last(large), start), Status::ok);
        EXPECT_TRUE(has_pattern(Bytes(local).last(large), 1));
        EXPECT_EQ(write_and_wait(node, Buffer(8), {start.key, start.offset - 1}), Status::out_of_bounds);
        EXPECT_EQ(write_and_wait(node, Buffer(8), {start.key, 0}), Status::out_of_bounds);
        node.host.barrier();
    };
    const auto target = [](Node& node) {
        Buffer memory(large);
        const auto base = reinterpret_cast<std::uintptr_t>(memory.data());
        const MemoryRegion region(node.domain, memory,
                                  {.remote_read = true,
                                   .remote_write = true,
                                   .base = base,
                                   .pinned = true,
                                   .one_sided = is_one_sided()});
        node.host.tell(0, RemoteMemory{region.key(), base});
        node.host.barrier();
        node.domain.poll();
        EXPECT_TRUE(has_pattern(memory, 1));
    };
    run_nodes({initiator, target});
}

TEST_P(Rma, ToSelf) {
    run_nodes(1, [](Node& node) {
        Buffer memory(large);
        Buffer sink(large);
        const Buffer source = pattern(large, 1);
        const MemoryRegion region = share(node, memory);
        node.post([&] { return node.endpoint.write(peer(0), source, at(0)); });
        node.post([&] { return node.endpoint.read(peer(0), sink, at(0), {.fence = true}); });
        node.complete(2);
        EXPECT_TRUE(has_pattern(sink, 1));
    });
}

TEST_P(Rma, AKeyNamesOneRegionAtATime) {
    run_nodes(1, [](Node& node) {
        Buffer memory(small);
        std::optional<MemoryRegion> first = share(node, memory);
        EXPECT_EQ(error_of([&] { share(node, memory); }).status(), Status::key_in_use);
        first.reset();
        EXPECT_EQ(share(node, memory).key(), region_key);
        EXPECT_NE(MemoryRegion(node.domain, memory).key(), MemoryRegion(node.domain, memory).key());
    });
}

enum Key : std::uint8_t { open_key = 1, read_only_key, write_only_key, closed_key, unused_key };

void try_forbidden_transfers(Node& node, std::size_t size, std::size_t region_size) {
    struct Attempt {
        RemoteMemory where;
        Status status;
    };
    const Attempt attempts[] = {{{unused_key, 0}, Status::bad_key},
                                {{closed_key, 0}, Status::bad_key},
                                {{open_key, region_size - size + 8}, Status::out_of_bounds},
                                {{open_key, region_size}, Status::out_of_bounds},
                                {{open_key, 4 * gib}, Status::out_of_bounds},
                                {{open_key, UINT64_MAX - size + 1}, Status::out_of_bounds},
                                {{open_key, UINT64_MAX - 7}, Status::out_of_bounds}};
    const Buffer source = pattern(size, 2);
    Buffer sink(size);
    const Atomic swap{.op = AtomicOp::write, .operand = source, .result = sink};
    const PostOptions lowest{.data = 1, .level = Level::transmit};
    for (const Attempt& attempt : attempts) {
        SCOPED_TRACE(testing::Message()
                     << size << " bytes at " << attempt.where.key << ":" << attempt.where.offset);
        EXPECT_EQ(write_and_wait(node, source, attempt.where, lowest), attempt.status);
        EXPECT_EQ(read_and_wait(node, sink, attempt.where), attempt.status);
        if (size <= max_atomic_size) {
            EXPECT_EQ(atomic_and_wait(node, swap, attempt.where), attempt.status);
        }
    }
    EXPECT_EQ(write_and_wait(node, source, {read_only_key, 0}), Status::access_denied);
    EXPECT_EQ(read_and_wait(node, sink, {write_only_key, 0}), Status::access_denied);
    if (size <= max_atomic_size) {
        EXPECT_EQ(atomic_and_wait(node, swap, {read_only_key, 0}), Status::access_denied);
        EXPECT_EQ(atomic_and_wait(node, swap, {write_only_key, 0}), Status::access_denied);
    }
    EXPECT_TRUE(is_zero(sink));
}

TEST_P(Rma, AForbiddenAccessFailsAloneAndChangesNoByte) {
    constexpr std::size_t size = 256 * kib;
    const auto initiator = [](Node& node) {
        node.host.barrier();
        for (const Key key : {open_key, read_only_key, write_only_key}) learn_keys(node, key);
        for (const std::size_t length : {std::size_t{16}, max_atomic_size, size}) {
            try_forbidden_transfers(node, length, size);
        }
        Buffer sink(size);
        EXPECT_EQ(read_and_wait(node, sink, {read_only_key, 0}), Status::ok);
        EXPECT_TRUE(has_pattern(sink, 1, size));
        node.send_pattern(1, 0, 0);
    };
    const auto target = [](Node& node) {
        Buffer memory = pattern(3 * size, 1);
        const Bytes middle = Bytes(memory).subspan(size, size);
        const MemoryRegion open = share(node, middle, open_key);
        const MemoryRegion read_only(
            node.domain, middle, {.remote_read = true, .key = read_only_key, .one_sided = is_one_sided()});
        const MemoryRegion write_only(
            node.domain, middle, {.remote_write = true, .key = write_only_key, .one_sided = is_one_sided()});
        share(node, middle, closed_key);
        node.host.barrier();
        node.receive_pattern(0, 0);
        EXPECT_TRUE(has_pattern(memory, 1));
    };
    run_nodes({initiator, target});
}

TEST_P(Rma, AFailureDoesNotSpreadToItsNeighboursInFlight) {
    constexpr std::size_t count = 90;
    constexpr std::size_t size = 20'000;
    against_region(count * size, [](Node& node, Bytes target) {
        const Buffer source = pattern(size, 1);
        const auto is_bad = [](std::size_t i) { return i % 3 == 1; };
        for (std::size_t i = 0; i < count; ++i) {
            const RemoteMemory where{is_bad(i) ? region_key + 1 : region_key, i * size};
            const PostOptions options{.context = context(i), .level = Level::delivery};
            node.post([&] { return node.endpoint.write(peer(1), source, where, options); });
        }
        for (const Completion& completion : collect(node, count)) {
            const std::size_t i = number_of(completion);
            const Bytes slice = target.subspan(i * size, size);
            EXPECT_EQ(completion.status, is_bad(i) ? Status::bad_key : Status::ok) << i;
            EXPECT_TRUE(is_bad(i) ? is_zero(slice) : has_pattern(slice, 1)) << i;
        }
    });
}

TEST_P(Rma, ARegionThatClosesInMidTransferIsNeverTouchedAgain) {
    constexpr std::size_t size = 8 * mib;
    constexpr int rounds = 3;
    const auto initiator = [](Node& node) {
        const Buffer source = pattern(size, 1);
        Buffer sink(size);
        for (int round = 0; round < rounds; ++round) {
            node.host.await(1);
            learn_keys(node, region_key);
            node.post([&] { return node.endpoint.read(peer(1), sink, at(size), {.context = context(0)}); });
            node.post([&] {
                return node.endpoint.write(peer(1), source, at(0),
                                           {.context = context(1), .level = Level::delivery});
            });
            const std::vector<Completion> done = collect(node, 2);
            for (const Completion& completion : done) {
                EXPECT_TRUE(completion.status == Status::ok || completion.status == Status::bad_key)
                    << completion.status;
            }
            if (done[0].status == Status::ok) {
                EXPECT_TRUE(has_pattern(sink, 2)) << "a read that succeeded saw what came after the region";
            }
            node.host.notify(1);
        }
    };
    const auto target = [](Node& node) {
        for (int round = 0; round < rounds; ++round) {
            Buffer memory(2 * size);
            fill_pattern(Bytes(memory).last(size), 2);
            std::optional<MemoryRegion> region = share(node, memory);
            node.host.notify(0);
            node.until([&] { return memory[round * mib] != std::byte{0}; });
            region.reset();
            fill_pattern(memory, 3);
            node.until([&] { return node.host.has_news(0); });
            node.host.await(0);
            EXPECT_TRUE(has_pattern(memory, 3));
        }
    };
    run_nodes({initiator, target}, {.progress = Progress::manual});
}

}  // namespace
}  // namespace braid::test
