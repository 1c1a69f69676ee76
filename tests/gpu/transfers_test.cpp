// Every kind of transfer, between every kind of memory. These tests also run on a real GPU.
#include <deque>

#include <braid/shared_receive_queue.hpp>

#include "tests/gpu/fixture.hpp"

namespace braid::test {
namespace {

/// Buffers start at odd addresses, with bytes between them that must stay zero.
constexpr std::size_t gap = 3;

/// A slice for each size around the boundaries of inline data, packets, staging and rendezvous.
struct Layout {
    Layout() {
        std::vector<std::size_t> sizes{0, 1, 7, 3 * mib + 5};
        for (std::size_t power = 32; power <= 256 * kib; power *= 2) {
            sizes.insert(sizes.end(), {power - 1, power, power + 1});
        }
        for (const std::size_t length : sizes) {
            slices.push_back({.local = size, .remote = size, .length = length});
            size += length + gap;
        }
    }

    /// Whether the slices have the seed's pattern, and the gaps are zero.
    testing::AssertionResult holds(const Allocation& memory, std::uint64_t seed) const {
        const Buffer contents = memory.contents();
        for (const Range& slice : slices) {
            const ConstBytes rest = ConstBytes(contents).subspan(slice.local);
            testing::AssertionResult result = has_pattern(rest.first(slice.length), seed, slice.local);
            if (result) result = is_zero(rest.subspan(slice.length, gap));
            if (!result) return result << ", at or after the slice of " << slice.length << " bytes";
        }
        return testing::AssertionSuccess();
    }

    std::vector<Range> slices;
    std::size_t size = gap;
};

/// The memory of host 0, and that of host 1.
class Between : public testing::TestWithParam<std::pair<Memory, Memory>> {
protected:
    static Memory memory_of(const Node& node) {
        return node.host.index() == 0 ? GetParam().first : GetParam().second;
    }

    void send_every_size(bool receives_first) const {
        const auto sender = [&](Node& node) {
            Registered source(node, memory_of(node), layout_.size);
            source.fill(1);
            if (receives_first) node.host.await(1);
            for (const Range& slice : layout_.slices)
                node.post_send(1, source.bytes(slice.local, slice.length));
            node.complete(layout_.slices.size());
        };
        const auto receiver = [&](Node& node) {
            const Registered sink(node, memory_of(node), layout_.size);
            if (!receives_first) await_unexpected(node, layout_.slices.size());
            for (std::size_t i = 0; const Range& slice : layout_.slices) {
                node.post_receive(sink.bytes(slice.local, slice.length + 1), {.context = context(i++)});
            }
            if (receives_first) node.host.notify(0);
            for (const Completion& done : collect(node, layout_.slices.size())) {
                const Range& slice = layout_.slices[number_of(done)];
                EXPECT_EQ(std::tuple(done.status, done.length, done.buffer),
                          std::tuple(Status::ok, slice.length, &sink.bytes()[slice.local]));
            }
            EXPECT_TRUE(layout_.holds(sink, 1));
        };
        run_nodes({sender, receiver});
    }

    /// The two steps move all slices to host 1's region, and back.
    using Step = std::function<void(Node&, const Allocation& local)>;
    void write_and_read(const Step& write_all, const Step& read_all) const {
        for (const bool one_sided : {false, true}) {
            const auto initiator = [&](Node& node) {
                Registered local(node, memory_of(node), layout_.size);
                local.fill(1);
                node.host.await(1);
                learn_keys(node, region_key);
                write_all(node, local);
                node.host.notify(1);
                local.clear();
                node.host.await(1);
                read_all(node, local);
                EXPECT_TRUE(layout_.holds(local, 2));
                node.host.notify(1);
            };
            const auto target = [&](Node& node) {
                RegionOptions options = exposed;
                options.one_sided = one_sided;
                Registered memory(node, memory_of(node), layout_.size, options);
                node.host.notify(0);
                node.host.await(0);
                EXPECT_TRUE(layout_.holds(memory, 1));
                memory.fill(2);
                node.host.notify(0);
                node.host.await(0);
            };
            SCOPED_TRACE(one_sided ? "one-sided" : "served by the target");
            run_nodes({initiator, target});
        }
    }

    const Layout layout_;
};

INSTANTIATE_TEST_SUITE_P(
    , Between,
    testing::Values(std::pair(Memory::device, Memory::host), std::pair(Memory::host, Memory::device),
                    std::pair(Memory::device, Memory::device), std::pair(Memory::managed, Memory::device),
                    std::pair(Memory::device, Memory::managed), std::pair(Memory::vmm, Memory::device),
                    std::pair(Memory::device, Memory::vmm)),
    [](const auto& each) {
        return std::string(name_of(each.param.first)) + "And" + name_of(each.param.second);
    });

TEST_P(Between, EverySizeIntoAPostedReceive) {
    send_every_size(true);
}

TEST_P(Between, EverySizeBeforeItsReceive) {
    send_every_size(false);
}

TEST_P(Between, WritesAndReadsOfEverySize) {
    const auto each_slice = [&](auto post) {
        return [this, post](Node& node, const Allocation& local) {
            for (const Range& slice : layout_.slices) {
                node.post([&] { return post(node.endpoint, local.bytes(slice.local, slice.length), slice); });
            }
            node.complete(layout_.slices.size());
        };
    };
    write_and_read(each_slice([](Endpoint& endpoint, Bytes source, const Range& slice) {
                       return endpoint.write(peer(1), source, at(slice.remote));
                   }),
                   each_slice([](Endpoint& endpoint, Bytes sink, const Range& slice) {
                       return endpoint.read(peer(1), sink, at(slice.remote));
                   }));
}

TEST_P(Between, BatchesOfEverySize) {
    const auto write_all = [&](Node& node, const Allocation& local) {
        node.post([&] { return node.endpoint.write_batch(peer(1), local.bytes(), at(0), layout_.slices); });
        node.complete();
    };
    const auto read_all = [&](Node& node, const Allocation& local) {
        node.post([&] { return node.endpoint.read_batch(peer(1), local.bytes(), at(0), layout_.slices); });
        node.complete();
    };
    write_and_read(write_all, read_all);
}

/// A list whose parts each have a region of their own. One in three is host memory.
class MixedList {
public:
    MixedList(Node& node, std::size_t size, std::size_t count) {
        for (std::size_t i = 0; i < count; ++i) {
            const std::size_t length = size * (i + 1) / count - size * i / count;
            const Memory memory = (i + count) % 3 == 0 ? Memory::host : Memory::device;
            parts.push_back(pieces_.emplace_back(node, memory, length).bytes());
        }
    }

    std::vector<ConstBytes> sources() const { return {parts.begin(), parts.end()}; }

    void fill(std::uint64_t seed) {
        for (std::size_t start = 0; Registered & piece : pieces_) {
            Buffer contents(piece.bytes().size());
            fill_pattern(contents, seed, start);
            piece.assign(contents);
            start += contents.size();
        }
    }

    testing::AssertionResult holds(std::uint64_t seed) const {
        Buffer whole;
        for (const Registered& piece : pieces_) {
            const Buffer contents = piece.contents();
            whole.insert(whole.end(), contents.begin(), contents.end());
        }
        return has_pattern(whole, seed);
    }

    std::vector<Bytes> parts;

private:
    std::deque<Registered> pieces_;
};

constexpr std::size_t list_sizes[] = {max_parts, small, 20'001, large};

TEST(Lists, AMessageMixesHostAndDeviceParts) {
    const auto sender = [](Node& node) {
        const bool can_copy = Settings().gpu_path != GpuPath::direct;
        for (const std::size_t size : list_sizes) {
            MixedList message(node, size, max_parts);
            message.fill(size);
            for (const bool copy : {false, can_copy && size <= max_inject_size}) {
                node.post([&] { return node.endpoint.send(peer(1), message.sources(), {.copy = copy}); });
                node.complete();
            }
        }
    };
    const auto receiver = [](Node& node) {
        for (const std::size_t size : list_sizes) {
            for (const std::size_t count : {3, 4}) {
                const MixedList buffer(node, size, count);
                if (count == 3) await_unexpected(node, 1);
                node.post([&] { return node.endpoint.receive(buffer.parts); });
                EXPECT_EQ(node.complete().length, size);
                EXPECT_TRUE(buffer.holds(size));
            }
        }
    };
    run_nodes({sender, receiver});
}

TEST(Lists, ReadsAndWritesMixHostAndDeviceParts) {
    const auto initiator = [](Node& node) {
        node.host.await(1);
        for (const std::size_t size : list_sizes) {
            MixedList source(node, size, max_parts);
            const MixedList sink(node, size, 3);
            source.fill(size);
            node.post([&] { return node.endpoint.write(peer(1), source.sources(), at(0)); });
            node.post([&] { return node.endpoint.read(peer(1), sink.parts, at(0), {.fence = true}); });
            node.complete(2);
            EXPECT_TRUE(sink.holds(size));
        }
        node.host.notify(1);
    };
    const auto target = [](Node& node) {
        const Registered memory(node, Memory::device, large, exposed);
        node.host.notify(0);
        node.host.await(0);
        EXPECT_TRUE(has_pattern(memory.contents(), large));
    };
    run_nodes({initiator, target});
}

TEST(SharedReceives, TakeDeviceBuffers) {
    run_nodes(1, [](Node& node) {
        SharedReceiveQueue shared(node.domain);
        CompletionQueue receives(node.domain);
        const Endpoint member(node.table, receives, {.shared_receives = &shared});
        ASSERT_EQ(node.table.insert(member.address()), peer(1));
        for (const std::size_t size : assorted_sizes) {
            for (const bool is_multi : {false, true}) {
                Registered source(node, Memory::device, size);
                const Registered sink(node, Memory::device, size);
                const Bytes parts[] = {sink.bytes()};
                source.fill(size);
                ASSERT_EQ(is_multi ? shared.receive_many(sink.bytes(), 1) : shared.receive(parts),
                          Status::ok);
                EXPECT_EQ(send(node, 1, source.bytes()), Status::ok);
                const Completion received = receives.next(patience());
                EXPECT_EQ(std::pair(received.status, received.length), std::pair(Status::ok, size));
                EXPECT_TRUE(has_pattern(sink.contents(), size));
                EXPECT_TRUE(!is_multi || received.released || receives.next(patience()).released);
            }
        }
    });
}

TEST(OnShm, LargeTransfersGoByIpcAndAreNotStaged) {
    run_hosts(2, [](Host& host) {
        Node node(host, {}, Domain({.devices = "shm", .gpu_path = GpuPath::automatic}));
        Registered memory(node, Memory::device, large, exposed);
        node.host.barrier();
        if (node.host.index() == 0) {
            memory.fill(1);
            EXPECT_EQ(send(node, 1, memory.bytes()), Status::ok);
            node.host.await(1);
            memory.fill(2);
            EXPECT_EQ(write(node, memory.bytes()), Status::ok);
            memory.clear();
            EXPECT_EQ(read(node, memory.bytes()), Status::ok);
        } else {
            EXPECT_EQ(receive(node, memory.bytes()), Status::ok);
            EXPECT_TRUE(has_pattern(memory.contents(), 1));
            node.host.notify(0);
        }
        node.host.barrier();
        EXPECT_TRUE(has_pattern(memory.contents(), 2));
        EXPECT_EQ(staged_bytes(node), 0U);
        const auto total = [&](std::uint64_t mine) {
            const std::vector<std::uint64_t> all = node.host.exchange(mine);
            return all[0] + all[1];
        };
        EXPECT_GE(total(counted(node, {"ipc_copies"})), 3U);
        EXPECT_EQ(total(link_of(node).rdma_bytes_read + link_of(node).rdma_bytes_written), 3 * large);
    });
}

}  // namespace
}  // namespace braid::test
