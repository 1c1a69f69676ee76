// Test data in which every byte depends on its position and on a seed, so misplaced bytes show.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace braid::test {

using Buffer = std::vector<std::byte>;

/// Writes the seed's pattern as it runs from position `start`.
void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed, std::uint64_t start = 0);
Buffer pattern(std::size_t size, std::uint64_t seed);

/// For EXPECT_TRUE. A failure names the first wrong byte.
testing::AssertionResult has_pattern(std::span<const std::byte> bytes, std::uint64_t seed,
                                     std::uint64_t start = 0);
testing::AssertionResult is_zero(std::span<const std::byte> bytes);

/// Zeroed pages that cost nothing until they are touched. It converts to a span.
class Mapping {
public:
    enum class Sharing : std::uint8_t { none, across_fork };

    explicit Mapping(std::size_t size, Sharing sharing = Sharing::none);
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping();

    std::byte* data() const { return data_; }
    std::size_t size() const { return size_; }
    std::byte* begin() const { return data_; }
    std::byte* end() const { return data_ + size_; }
    std::span<std::byte> bytes() const { return {data_, size_}; }

private:
    std::byte* data_;
    std::size_t size_;
};

}  // namespace braid::test
