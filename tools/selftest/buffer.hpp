#pragma once

#include <string>
#include <vector>

#include <braid/types.hpp>

namespace braid::tools::selftest {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// Bytes at an odd address, between two margins that show a transfer which strays.
class Buffer {
public:
    static constexpr std::size_t margin = 67;

    /// A blank one, for data to arrive in.
    explicit Buffer(std::size_t size);
    /// One that holds the pattern of this seed.
    Buffer(std::size_t size, std::uint64_t seed);

    Bytes bytes() { return Bytes(memory_).subspan(margin, size()); }
    ConstBytes bytes() const { return ConstBytes(memory_).subspan(margin, size()); }
    Bytes with_margins() { return memory_; }
    std::size_t size() const { return memory_.size() - 2 * margin; }

    /// How it differs from a blank one into whose start `wanted` was copied. Empty if it does not.
    std::string difference_from(ConstBytes wanted) const;

private:
    std::vector<std::byte> memory_;
};

}  // namespace braid::tools::selftest
