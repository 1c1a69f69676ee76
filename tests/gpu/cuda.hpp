// The tests' own use of the CUDA driver, real or stand-in. It shares no declaration with Braid.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tests/support/pattern.hpp"

namespace braid::test::cuda {

/// Loads libcuda.so.1 at the first call. Throws if that or the symbol is missing.
void* symbol(const char* name);
void check(int result, const char* name);

/// Each argument must have the size that the driver expects. A pointer serves as a CUdeviceptr.
template <class... Arguments>
void call(const char* name, Arguments... arguments) {
    check(reinterpret_cast<int (*)(Arguments...)>(symbol(name))(arguments...), name);
}

/// Makes the primary context of GPU 0 current. A process that has called it cannot run hosts.
void start();

/// A dmabuf descriptor for whole pages of device memory.
int export_dmabuf(std::span<std::byte> memory);

/// The VMM calls: addresses with nothing behind them, and new memory behind some of them.
std::byte* reserve(std::size_t size);
void map_new(std::span<std::byte> addresses);

}  // namespace braid::test::cuda

namespace braid::test {

enum class Memory : std::uint8_t { host, device, managed, vmm };

const char* name_of(Memory memory);

/// Zeroed memory of any kind. Each call has ended on the device when it returns.
class Allocation {
public:
    Allocation(Memory memory, std::size_t size);
    Allocation(const Allocation&) = delete;
    Allocation& operator=(const Allocation&) = delete;
    ~Allocation();

    std::span<std::byte> bytes() const { return {data_, size_}; }
    std::span<std::byte> bytes(std::size_t start, std::size_t size) const {
        return bytes().subspan(start, size);
    }

    void assign(std::span<const std::byte> contents);
    void fill(std::uint64_t seed) { assign(pattern(size_, seed)); }
    void clear() { assign(Buffer(size_)); }
    Buffer contents() const;

    /// Frees the memory and allocates it anew. False if the driver has chosen another address.
    [[nodiscard]] bool renew();
    void free();

private:
    void allocate();
    void map_vmm();

    Memory memory_;
    std::size_t size_;
    std::byte* data_ = nullptr;
    bool is_allocated_ = false;
    std::size_t reserved_ = 0;  ///< VMM: the size of the address range, which lasts as long as this object.
};

}  // namespace braid::test
