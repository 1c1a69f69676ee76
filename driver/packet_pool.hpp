#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <braid/types.hpp>

#include "driver/fork.hpp"
#include "driver/poison.hpp"

namespace braid::driver {

/// Equal, cache-aligned packet buffers in one mapping, so that one registration covers them all. It lies
/// on the device's NUMA node, in huge pages when the host has them, and a forked child does not inherit it.
class PacketPool {
public:
    /// `numa_node` is -1 if unknown. Throws Error.
    PacketPool(std::uint32_t count, std::size_t packet_size, int numa_node);
    PacketPool(const PacketPool&) = delete;
    PacketPool& operator=(const PacketPool&) = delete;
    ~PacketPool();

    Bytes memory() const { return memory_; }
    Bytes packet(std::uint32_t index) const { return {memory_.data() + index * stride_, packet_size_}; }
    std::uint32_t index_of(const std::byte* inside) const { return (inside - memory_.data()) / stride_; }

    std::size_t available() const { return free_.size(); }

    /// The packet given back last, which is the likeliest to be in cache. Needs available().
    std::uint32_t take() {
        const std::uint32_t index = free_.back();
        free_.pop_back();
        unpoison(packet(index).data(), packet_size_);
        return index;
    }
    void give_back(std::uint32_t index) {
        poison(packet(index).data(), packet_size_);
        free_.push_back(index);
    }

private:
    Birthplace birthplace_;
    Bytes memory_;
    std::size_t packet_size_;
    std::size_t stride_;
    std::vector<std::uint32_t> free_;
};

}  // namespace braid::driver
