#include "tests/support/pattern.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <system_error>

#include "tests/support/memory_hooks.hpp"

namespace braid::test {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);

// No byte is zero, so even one byte that was never written shows.
std::uint64_t word_at(std::uint64_t index, std::uint64_t seed) {
    const std::uint64_t mixed = (index + 1) * 0x9e3779b97f4a7c15 + (seed + 1) * 0xd1342543de82ef95;
    return (mixed ^ (mixed >> 29)) | 0x8080808080808080;
}

std::byte byte_at(std::uint64_t position, std::uint64_t seed) {
    const std::uint64_t word = word_at(position / word_size, seed);
    return std::as_bytes(std::span(&word, 1))[position % word_size];
}

template <class Expect>
testing::AssertionResult compare(std::span<const std::byte> bytes, const Expect& expect) {
    std::array<std::byte, 4096> block;
    for (std::size_t done = 0; done < bytes.size(); done += block.size()) {
        const auto actual = bytes.subspan(done, std::min(block.size(), bytes.size() - done));
        expect(std::span(block).first(actual.size()), done);
        if (std::memcmp(actual.data(), block.data(), actual.size()) == 0) continue;
        const auto [found, wanted] = std::ranges::mismatch(actual, block);
        return testing::AssertionFailure()
               << "byte " << done + (found - actual.begin()) << " of " << bytes.size() << " is "
               << static_cast<int>(*found) << ", not " << static_cast<int>(*wanted);
    }
    return testing::AssertionSuccess();
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed, std::uint64_t start) {
    std::size_t done = 0;
    for (; done < bytes.size() && (start + done) % word_size != 0; ++done) {
        bytes[done] = byte_at(start + done, seed);
    }
    for (; done + word_size <= bytes.size(); done += word_size) {
        const std::uint64_t word = word_at((start + done) / word_size, seed);
        std::memcpy(&bytes[done], &word, word_size);
    }
    for (; done < bytes.size(); ++done) bytes[done] = byte_at(start + done, seed);
}

Buffer pattern(std::size_t size, std::uint64_t seed) {
    Buffer buffer(size);
    fill_pattern(buffer, seed);
    return buffer;
}

testing::AssertionResult has_pattern(std::span<const std::byte> bytes, std::uint64_t seed,
                                     std::uint64_t start) {
    return compare(
        bytes, [=](std::span<std::byte> block, std::size_t at) { fill_pattern(block, seed, start + at); });
}

testing::AssertionResult is_zero(std::span<const std::byte> bytes) {
    return compare(
        bytes, [](std::span<std::byte> block, std::size_t) { std::memset(block.data(), 0, block.size()); });
}

Mapping::Mapping(std::size_t size, Sharing sharing) : size_(size) {
    const int flags = MAP_ANONYMOUS | MAP_NORESERVE | (sharing == Sharing::none ? MAP_PRIVATE : MAP_SHARED);
    void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mapping test memory");
    data_ = static_cast<std::byte*>(pages);
    if (memory_hooks != nullptr) memory_hooks->mapped(bytes());
}

Mapping::~Mapping() {
    if (memory_hooks != nullptr) memory_hooks->unmapped(bytes());
    ::munmap(data_, size_);
}

}  // namespace braid::test
