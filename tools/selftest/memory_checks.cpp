// RMA and atomics, and the registrations beneath them.

#include <sys/mman.h>

#include <algorithm>
#include <functional>

#include "tools/selftest/side.hpp"

namespace braid::tools::selftest {
namespace {

constexpr std::array<std::size_t, 6> rma_sizes = {1, 100, 9 * kib, 64 * kib + 1, 300 * kib, 2 * mib + 1};
constexpr RegionOptions open_to_all{.remote_read = true, .remote_write = true};

/// A region of this side's, and the start of the one that the other side made at the same step.
class Regions {
public:
    Regions(Side& side, Bytes memory, const RegionOptions& options = open_to_all,
            Where where = Where::current())
        : own_(side.domain, memory, options), key_(side.meet(own_.key(), where)) {}

    RemoteMemory theirs(std::uint64_t offset = 0) const { return {key_, offset}; }

private:
    MemoryRegion own_;
    std::uint64_t key_;
};

/// Both sides write at each size. `await` returns once the other's write must be visible.
void write_each_size(Side& side, const std::function<PostOptions(std::size_t)>& options_for,
                     const std::function<void(std::size_t)>& await) {
    for (const std::size_t size : rma_sizes) {
        const Buffer source = side.source(size, size);
        Buffer target(size);
        const Regions regions(side, target.bytes());
        side.post([&] {
            return side.endpoint.write(side.peer, source.bytes(), regions.theirs(), options_for(size));
        });
        await(size);
        side.expect_from_peer(target, size);
        side.flush();
    }
}

void write(Side& side) {
    const auto options_for = [](std::size_t) { return PostOptions{.level = Level::delivery}; };
    write_each_size(side, options_for, [&](std::size_t) {
        side.complete();
        side.meet();
    });
}

void write_with_data(Side& side) {
    const auto options_for = [](std::size_t size) { return PostOptions{.data = ~size, .quiet = true}; };
    write_each_size(side, options_for, [&](std::size_t size) {
        const Completion remote_write = side.complete();
        side.expect(remote_write.operation == Operation::remote_write && remote_write.data == ~size,
                    "the remote data is wrong");
    });
}

void read(Side& side) {
    for (const std::size_t size : rma_sizes) {
        Buffer source = side.source(size, size);
        Buffer sink(size);
        const Regions regions(side, source.bytes());
        side.post([&] { return side.endpoint.read(side.peer, sink.bytes(), regions.theirs()); });
        side.complete();
        side.expect_from_peer(sink, size);
        side.meet();
    }
}

void pinned(Side& side) {
    Buffer source = side.source(mib, 0);
    Buffer target(mib);
    Buffer sink(mib);
    const MemoryRegion pinned_source(side.domain, source.bytes(), {.pinned = true});
    const MemoryRegion pinned_sink(side.domain, sink.bytes(), {.pinned = true});
    const Regions regions(side, target.bytes(), {.remote_read = true, .remote_write = true, .pinned = true});
    side.post(
        [&] { return side.endpoint.write(side.peer, source.bytes(), regions.theirs(), {.quiet = true}); });
    side.flush();
    side.post([&] { return side.endpoint.read(side.peer, sink.bytes(), regions.theirs()); });
    side.complete();
    side.meet();
    side.expect_from_peer(target, 0);
    side.expect_bytes(sink, source.bytes());
}

void refusals(Side& side) {
    for (const std::size_t size : {std::size_t{8}, mib}) {
        const Buffer source = side.source(size, size);
        Buffer target(size);
        Buffer sink(size);
        const Regions readable(side, target.bytes(), {.remote_read = true});
        const Regions writable(side, target.bytes(), {.remote_write = true});
        const auto write_to = [&](RemoteMemory place, Where where = Where::current()) {
            return side.outcome([&] { return side.endpoint.write(side.peer, source.bytes(), place); }, where);
        };
        const auto read_from = [&](RemoteMemory place, Where where = Where::current()) {
            return side.outcome([&] { return side.endpoint.read(side.peer, sink.bytes(), place); }, where);
        };
        side.expect_status(write_to({~writable.theirs().key}), Status::bad_key);
        side.expect_status(write_to(writable.theirs(1)), Status::out_of_bounds);
        side.expect_status(write_to(readable.theirs()), Status::access_denied);
        side.expect_status(read_from({~readable.theirs().key}), Status::bad_key);
        side.expect_status(read_from(readable.theirs(1)), Status::out_of_bounds);
        side.expect_status(read_from(writable.theirs()), Status::access_denied);
        side.meet();
        side.expect_bytes(target, {});
        side.meet();
        side.expect_status(write_to(writable.theirs()), Status::ok);
        side.meet();
        side.expect_from_peer(target, size);
    }
}

void fence(Side& side) {
    const Buffer large = side.source(mib, 0);
    const Buffer small = side.source(100, 1);
    Buffer target(mib);
    Buffer sink(small.size());
    const Regions regions(side, target.bytes());
    // Without the fences, the small operations would overtake the end of the large one.
    const RemoteMemory end = regions.theirs(large.size() - small.size());
    side.post(
        [&] { return side.endpoint.write(side.peer, large.bytes(), regions.theirs(), {.quiet = true}); });
    side.post(
        [&] { return side.endpoint.write(side.peer, small.bytes(), end, {.quiet = true, .fence = true}); });
    side.post([&] { return side.endpoint.read(side.peer, sink.bytes(), end, {.fence = true}); });
    side.complete();
    side.expect_bytes(sink, small.bytes());
    side.flush();
    side.meet();
    Buffer wanted = side.source_of_peer(mib, 0);
    std::ranges::copy(side.source_of_peer(small.size(), 1).bytes(),
                      wanted.bytes().last(small.size()).begin());
    side.expect_bytes(target, wanted.bytes());
}

void atomics(Side& side) {
    constexpr std::uint64_t count = 2000;
    constexpr std::uint64_t one = 1;
    constexpr std::uint64_t last = 0x0123'4567'89ab'cdef;
    const auto operand = [](const std::uint64_t& value) { return std::as_bytes(std::span(&value, 1)); };
    const auto place = [](std::uint64_t& value) { return std::as_writable_bytes(std::span(&value, 1)); };

    std::uint64_t counter = 0;
    const Regions regions(side, place(counter));
    std::vector<std::uint64_t> fetched(count + 1, UINT64_MAX);
    const auto apply = [&](const Atomic& atomic) {
        side.post([&] { return side.endpoint.atomic(side.peer, atomic, regions.theirs(), {.quiet = true}); });
    };
    for (std::uint64_t i = 0; i < count; ++i) apply({.operand = operand(one), .result = place(fetched[i])});
    apply({.op = AtomicOp::swap_if_equal,
           .operand = operand(last),
           .compare = operand(count),
           .result = place(fetched[count])});
    side.flush();
    for (std::uint64_t i = 0; i <= count; ++i)
        side.expect(fetched[i] == i, "a sum was lost, repeated or out of order");
    side.meet();
    side.expect(counter == last, "the compare-and-swap did not take effect");
}

bool has_read_by_rdma(const Side& side) {
    return std::ranges::any_of(side.endpoint.statistics().links,
                               [](const LinkStatistics& link) { return link.rdma_bytes_read != 0; });
}

void use_one_sided(Side& side, RemoteMemory place) {
    Buffer sink(mib);
    const auto read_all = [&] {
        sink = Buffer(mib);
        side.post([&] { return side.endpoint.read(side.peer, sink.bytes(), place); });
        side.complete();
    };
    // The first read fetches the keys, and the second connects the NICs, one for each rail.
    for (int i = 0; i < 2; ++i) read_all();
    side.meet(has_read_by_rdma(side) ? 1 : 0);
    read_all();
    side.expect_from_peer(sink, 0);
    side.tell();

    for (const std::size_t size : {std::size_t{8}, 32 * kib, mib}) {
        const Buffer source = side.source(size, size);
        side.post([&] { return side.endpoint.write(side.peer, source.bytes(), place, {.data = size}); });
        side.complete();
        side.meet();
    }
    side.hear();
    side.expect_status(side.outcome([&] { return side.endpoint.write(side.peer, sink.bytes(), place); }),
                       Status::bad_key);
    side.tell();
}

void serve_one_sided(Side& side) {
    Buffer memory = side.source(mib, 0);
    std::optional<MemoryRegion> region(
        std::in_place, side.domain, memory.bytes(),
        RegionOptions{.remote_read = true, .remote_write = true, .one_sided = true});
    side.tell(region->key());
    const bool has_rdma = side.meet() != 0;
    has_rdma ? side.hear_without_polling() : side.hear();

    for (const std::size_t size : {std::size_t{8}, 32 * kib, mib}) {
        const Completion notice = side.complete();
        side.expect(notice.data == size && notice.length == size, "the remote data is wrong");
        side.expect(std::ranges::equal(memory.bytes().first(size), side.source_of_peer(size, size).bytes()),
                    "remote data came before the bytes of its write");
        side.meet();
    }
    region.reset();
    side.tell();
    side.hear();
    side.expect(std::ranges::equal(memory.bytes(), side.source_of_peer(mib, mib).bytes()),
                "a closed region was written");
}

void one_sided(Side& side) {
    side.exchange(2 * mib, 0);
    for (const bool leader_serves : {true, false}) {
        if (side.leads() == leader_serves) {
            serve_one_sided(side);
        } else {
            use_one_sided(side, {side.hear()});
        }
    }
}

/// Sends out of the first half of the memory, and receives into the second.
void exchange_in(Side& side, Bytes memory, std::uint64_t round) {
    std::ranges::copy(side.source(mib, round).bytes(), memory.begin());
    side.post([&] { return side.endpoint.receive(memory.last(mib)); });
    side.send(memory.first(mib));
    side.complete();
    side.flush();
    Buffer copy(mib);
    std::ranges::copy(memory.last(mib), copy.bytes().begin());
    side.expect_from_peer(copy, round);
}

Bytes map(Side& side, void* address) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0);
    address = mmap(address, 2 * mib, PROT_READ | PROT_WRITE, flags, -1, 0);
    side.expect(address != MAP_FAILED, "there is no memory to map");
    return {static_cast<std::byte*>(address), 2 * mib};
}

// A registration that outlived its pages would lead the device to those of an earlier round.
void remap(Side& side) {
    Bytes memory;
    for (std::uint64_t round = 0; round < 3; ++round) {
        memory = map(side, memory.data());
        exchange_in(side, memory, round);
    }
    munmap(memory.data(), memory.size());
}

void cache(Side& side) {
    const Bytes memory = map(side, nullptr);
    exchange_in(side, memory, 0);
    const RegistrationStatistics first = side.endpoint.statistics().registrations;
    exchange_in(side, memory, 1);
    const RegistrationStatistics second = side.endpoint.statistics().registrations;
    // Nothing is cached for a link that registers nothing. A cache that is off or full has said so.
    const bool is_cached = first.cached_buffers == 2 && second.evictions == 0;
    side.expect(!is_cached || second.misses == first.misses, "a reused buffer was not found in the cache");

    madvise(memory.data(), memory.size(), MADV_DONTNEED);
    exchange_in(side, memory, 2);
    munmap(memory.data(), memory.size());
    side.until("the release of unmapped pages",
               [&] { return side.endpoint.statistics().registrations.registered_bytes == 0; });
}

}  // namespace

std::vector<Check> memory_checks() {
    return {
        {"write", "A write that has completed is in the target's memory", write},
        {"write-data", "Remote data arrives after all the bytes of its write", write_with_data},
        {"read", "Reads bring the target's bytes", read},
        {"pinned", "Transfers between regions that stay registered arrive whole", pinned},
        {"refusals", "A wrong key, range or right is refused, and harms nothing", refusals},
        {"fence", "A fenced operation waits for those before it", fence},
        {"atomics", "Atomics apply once, in the order posted", atomics},
        {"remap", "New pages at an old address are the ones that are used", remap},
        {"cache", "A reused buffer stays registered, until its pages are discarded", cache},
        {.name = "one-sided",
         .promise = "With RDMA, a one-sided region is read while its owner makes no call",
         .body = one_sided,
         .has_progress_thread = false},
    };
}

}  // namespace braid::tools::selftest
