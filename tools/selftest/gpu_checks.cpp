// Messages and RMA with CUDA memory at both ends. The report tells from the counters which way the bytes
// went.

#include <algorithm>

#include "tools/cuda.hpp"
#include "tools/selftest/side.hpp"

namespace braid::tools::selftest {
namespace {

constexpr RegionOptions on_gpu{.remote_read = true, .remote_write = true, .kind = MemoryKind::cuda};

/// Where the bytes of a buffer lie in a copy of it that has its margins too.
Bytes inner_part(Bytes copy) {
    return copy.subspan(Buffer::margin, copy.size() - 2 * Buffer::margin);
}

Buffer fetch(Bytes copy) {
    Buffer buffer(inner_part(copy).size());
    cuda::copy_to_host(buffer.with_margins(), copy);
    return buffer;
}

/// A copy of a buffer and its margins, in a region of CUDA memory.
class GpuBuffer {
public:
    GpuBuffer(Side& side, Buffer content, const RegionOptions& options = on_gpu)
        : memory_(content.with_margins().size()), region_(side.domain, bytes(), options) {
        cuda::copy_to_gpu(memory_.bytes(), content.with_margins());
    }

    Bytes bytes() const { return inner_part(memory_.bytes()); }
    std::uint64_t key() const { return region_.key(); }
    Buffer content() const { return fetch(memory_.bytes()); }

private:
    cuda::Memory memory_;
    MemoryRegion region_;
};

/// Returns when neither side's bytes are in use any more.
void receive_and_send(Side& side, Bytes sink, ConstBytes message) {
    side.post([&] { return side.endpoint.receive(sink); });
    side.meet();
    side.send(message);
    side.expect(side.complete().length == message.size(), "a message arrived with another length");
    side.flush();
    side.meet();
}

void exchange_each(Side& side, std::initializer_list<std::size_t> sizes) {
    for (const std::size_t size : sizes) {
        const GpuBuffer message(side, side.source(size, size));
        const GpuBuffer sink(side, Buffer(size));
        receive_and_send(side, sink.bytes(), message.bytes());
        side.expect_from_peer(sink.content(), size);
    }
}

void small_messages(Side& side) {
    exchange_each(side, {1, 8, 100, 1500, 4 * kib, 9 * kib, 64 * kib});
}

void large_messages(Side& side) {
    exchange_each(side, {64 * kib + 1, 300 * kib, 4 * mib + 1});
}

void unexpected_messages(Side& side) {
    const auto has_arrived_or_failed = [&] {
        return side.endpoint.statistics().unexpected_messages == 1 || side.has_completion();
    };
    for (const std::size_t size : {std::size_t{8}, 4 * kib, 40 * kib, mib}) {
        const GpuBuffer message(side, side.source(size, size));
        const GpuBuffer sink(side, Buffer(size));
        side.send(message.bytes());
        side.until("a message to arrive before its receive", has_arrived_or_failed);
        side.post([&] { return side.endpoint.receive(sink.bytes()); });
        side.complete();
        side.expect_from_peer(sink.content(), size);
        side.flush();
        side.meet();
    }
}

void write_and_read(Side& side, std::size_t size, bool is_one_sided) {
    RegionOptions options = on_gpu;
    options.one_sided = is_one_sided;
    const GpuBuffer target(side, Buffer(size), options);
    const RemoteMemory theirs{side.meet(target.key())};
    // The first access to a one-sided region only fetches its keys.
    for (const std::uint64_t number : {2 * size, 2 * size + 1}) {
        const GpuBuffer source(side, side.source(size, number));
        const GpuBuffer sink(side, Buffer(size));
        side.post([&] {
            return side.endpoint.write(side.peer, source.bytes(), theirs, {.level = Level::delivery});
        });
        side.complete();
        side.meet();
        side.expect_from_peer(target.content(), number);
        side.post([&] { return side.endpoint.read(side.peer, sink.bytes(), theirs); });
        side.complete();
        side.expect_bytes(sink.content(), side.source(size, number).bytes());
        side.meet();
    }
}

void rma(Side& side) {
    for (const bool is_one_sided : {false, true}) {
        for (const std::size_t size : {std::size_t{100}, 64 * kib + 1, mib})
            write_and_read(side, size, is_one_sided);
    }
}

// A registration or an IPC mapping that outlived its allocation would lead to the bytes of an earlier round.
void allocate_again(Side& side) {
    // With this setting, regions are taken as pinned.
    const bool may_stay_open = side.setup().settings.gpu_path != GpuPath::direct;
    std::optional<cuda::Memory> memory;
    std::optional<MemoryRegion> region;
    for (std::uint64_t round = 0; round < 4; ++round) {
        Buffer message = side.source(mib, round);
        const std::size_t half = message.with_margins().size();
        const std::byte* before = memory ? memory->bytes().data() : nullptr;
        if (!may_stay_open || round == 2) region.reset();
        const Bytes whole = memory.emplace(2 * half).bytes();
        if (!region || whole.data() != before) region.emplace(side.domain, whole, on_gpu);

        cuda::copy_to_gpu(whole.first(half), message.with_margins());
        cuda::copy_to_gpu(whole.last(half), Buffer(mib).with_margins());
        receive_and_send(side, inner_part(whole.last(half)), inner_part(whole.first(half)));
        side.expect_from_peer(fetch(whole.last(half)), round);
    }
}

}  // namespace

std::vector<Check> gpu_checks() {
    std::vector<Check> checks = {
        {"gpu-small", "Messages of up to 64 KiB between GPU buffers arrive whole", small_messages},
        {"gpu-unexpected", "A message that arrives before its receive reaches the GPU", unexpected_messages},
        {"gpu-large", "Large messages between GPU buffers arrive whole", large_messages},
        {"gpu-rma", "Writes and reads reach GPU memory, also in one-sided regions", rma},
        {"gpu-realloc", "GPU memory that is freed and allocated again sends fresh bytes", allocate_again},
    };
    for (Check& check : checks) check.needs_gpu = true;
    return checks;
}

}  // namespace braid::tools::selftest
