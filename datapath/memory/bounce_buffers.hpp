#pragma once

#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "driver/grow.hpp"
#include "driver/memory.hpp"

namespace braid::memory {

/// Registered buffers for RDMA that is too small to be worth registering the program's own. It grows to its
/// peak use.
class BounceBuffers {
public:
    static constexpr std::size_t size = 4096;

    /// Empty if memory ran out.
    driver::LocalBuffer take() {
        if (free_.empty() && !try_to_grow([this] { grow(); })) return {};
        const driver::LocalBuffer buffer = free_.back();
        free_.pop_back();
        return buffer;
    }
    void give_back(driver::LocalBuffer buffer) { free_.push_back(buffer); }

private:
    static constexpr std::size_t per_chunk = 64;

    struct Chunk {
        alignas(size) std::array<std::byte, per_chunk * size> bytes;
        driver::MemoryHandle handle{nullptr, bytes};
    };

    void grow() {
        free_.reserve(std::bit_ceil(chunks_.size() + 1) * per_chunk);  // So that give_back() cannot fail.
        Chunk& chunk = *chunks_.emplace_back(std::make_unique<Chunk>());
        for (std::size_t i = 0; i < per_chunk; ++i) {
            free_.push_back({Bytes(chunk.bytes).subspan(i * size, size), &chunk.handle});
        }
    }

    std::vector<std::unique_ptr<Chunk>> chunks_;
    std::vector<driver::LocalBuffer> free_;
};

}  // namespace braid::memory
