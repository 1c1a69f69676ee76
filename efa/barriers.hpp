// Ordering the CPU's accesses as the device sees them. C++ fences will not do: they order accesses among
// CPUs only, and say nothing of write-combined memory.
#pragma once

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <cstddef>
#include <cstdint>

namespace braid::driver::efa {

/// The unit in which descriptors cross the bus.
inline constexpr std::size_t block_size = 64;

#if defined(__x86_64__)

/// Every earlier store, write-combined or not, reaches the device before any later one.
inline void flush_stores() {
    asm volatile("sfence" ::: "memory");
}

/// Later loads see all that the device wrote before the value just loaded. x86 keeps loads in order.
inline void acquire_from_device() {
    asm volatile("" ::: "memory");
}

/// Earlier loads and stores of host memory are done before a later doorbell rings. x86 guarantees that.
inline void release_to_device() {
    asm volatile("" ::: "memory");
}

/// Fills one write-combining buffer, upwards. Unlike memcpy, it stores each byte exactly once.
inline void store_block(std::byte* device, const std::byte* block) {
    using Lane [[gnu::vector_size(16), gnu::may_alias]] = std::uint64_t;
    auto* to = reinterpret_cast<volatile Lane*>(device);
    const auto* from = reinterpret_cast<const Lane*>(block);
    to[0] = from[0];
    to[1] = from[1];
    to[2] = from[2];
    to[3] = from[3];
}

#elif defined(__aarch64__)

inline void flush_stores() {
    asm volatile("dsb st" ::: "memory");
}

// The device is in the outer shareable domain.
inline void acquire_from_device() {
    asm volatile("dmb oshld" ::: "memory");
}

inline void release_to_device() {
    asm volatile("dmb osh" ::: "memory");
}

// One instruction, since Arm cores combine separate stores only by chance.
inline void store_block(std::byte* device, const std::byte* block) {
    const uint64x2x4_t lanes = vld4q_u64(reinterpret_cast<const std::uint64_t*>(block));
    vst4q_u64(reinterpret_cast<std::uint64_t*>(device), lanes);
    asm volatile("" ::: "memory");
}

#else
#error "EFA hosts are x86-64 or arm64; configure with -Defa=disabled"
#endif

}  // namespace braid::driver::efa
