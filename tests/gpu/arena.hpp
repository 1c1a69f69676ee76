// One allocation of the stand-in's device memory, which tests use through mappings that the CPU may touch.
#pragma once

#include <array>
#include <mutex>

#include <braid/types.hpp>

namespace braid::test {

class Arena {
public:
    /// Pages of an arena, as another process can find them.
    struct Share {
        std::array<char, 64> ipc_handle{};
        std::size_t offset = 0;
    };

    Arena();

    Bytes device() const { return device_; }

    void* allocate(std::size_t size);
    /// False if the memory is not from allocate().
    bool release(void* memory);

    /// Replaces these pages with a view of device memory that was never used, and returns its offset.
    std::size_t cover(Bytes pages);
    void forget(Bytes pages);

    Share share(std::size_t offset) const;
    /// Replaces these pages with a view of another process's arena.
    static void cover_with(const Share& share, Bytes pages);

    /// The device address of a byte in any view, and the reverse. Other addresses stay as they are.
    std::byte* to_device(const std::byte* byte) const;
    std::byte* to_view(std::byte* byte) const;

private:
    struct View {
        Bytes pages{};
        std::size_t offset = 0;
    };
    struct Header;

    std::size_t take(std::size_t size, std::size_t alignment);

    Bytes device_;
    Bytes whole_view_;
    mutable std::mutex mutex_;
    std::size_t used_ = 0;
    std::array<Header*, 64> free_lists_{};  ///< By the logarithm of their blocks' size.
    std::array<View, 16> views_{};          ///< Not a vector, which would come back to allocate().
};

}  // namespace braid::test
