#include "driver/packet_pool.hpp"

#include <fmt/core.h>
#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>

#include <braid/status.hpp>

namespace braid::driver {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t small_page = 4096;
constexpr std::size_t huge_page = std::size_t{2} << 20;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) {
    return (size + unit - 1) / unit * unit;
}

Bytes map(std::size_t size, int flags) {
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return start == MAP_FAILED ? Bytes{} : Bytes{static_cast<std::byte*>(start), size};
}

Bytes map_best_pages(std::size_t size) {
    if (size >= huge_page / 2) {
        const Bytes huge = map(round_up(size, huge_page), MAP_HUGETLB);
        if (!huge.empty()) return huge;
    }
    const Bytes plain = map(round_up(size, small_page), 0);
    if (!plain.empty()) madvise(plain.data(), plain.size(), MADV_HUGEPAGE);
    return plain;
}

// A preference, not a binding: if the node is full, another is used, and the process is not killed.
void prefer_node(Bytes memory, int node) {
    if (node < 0 || numa_available() < 0) return;
    bitmask* nodes = numa_allocate_nodemask();
    numa_bitmask_setbit(nodes, node);
    mbind(memory.data(), memory.size(), MPOL_PREFERRED, nodes->maskp, nodes->size + 1, 0);
    numa_free_nodemask(nodes);
}

}  // namespace

PacketPool::PacketPool(std::uint32_t count, std::size_t packet_size, int numa_node)
    : packet_size_(packet_size), stride_(round_up(packet_size, cache_line)) {
    free_.reserve(count);
    for (std::uint32_t index = count; index > 0; --index) free_.push_back(index - 1);

    memory_ = map_best_pages(count * stride_);
    if (memory_.empty()) {
        throw Error(Status::out_of_memory,
                    fmt::format("cannot map {} KiB of packet memory; free some, or raise ulimit -v",
                                count * stride_ / 1024));
    }
    prefer_node(memory_, numa_node);
    // Copy-on-write after a fork would give this process other pages than the NIC uses.
    madvise(memory_.data(), memory_.size(), MADV_DONTFORK);
}

PacketPool::~PacketPool() {
    // A forked child never had the mapping, and may have put one of its own at that address.
    if (!birthplace_.is_here()) return;
    unpoison(memory_.data(), memory_.size());
    munmap(memory_.data(), memory_.size());
}

}  // namespace braid::driver
