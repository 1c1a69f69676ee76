#include "tools/selftest/buffer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tools/perf/pattern.hpp"

namespace braid::tools::selftest {
namespace {

// They differ, or a copy that ran over from one margin into the other would not show.
constexpr std::byte blank{0xee};
constexpr std::byte margin_of_source{0x55};

}  // namespace

Buffer::Buffer(std::size_t size) : memory_(size + 2 * margin, blank) {}

Buffer::Buffer(std::size_t size, std::uint64_t seed) : memory_(size + 2 * margin, margin_of_source) {
    perf::Pattern(seed, perf::Check::all).fill(bytes());
}

std::string Buffer::difference_from(ConstBytes wanted) const {
    Buffer model(size());
    std::ranges::copy(wanted, model.bytes().begin());
    if (memory_ == model.memory_) return {};

    const auto [found, expected] = std::ranges::mismatch(memory_, model.memory_);
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < memory_.size(); ++i) wrong += memory_[i] != model.memory_[i] ? 1 : 0;
    const std::ptrdiff_t offset = &*found - bytes().data();
    return fmt::format(
        "wrong data in a buffer of {} B: at offset {}, {:#04x} in place of {:#04x}; {} B differ", size(),
        offset, std::to_integer<int>(*found), std::to_integer<int>(*expected), wrong);
}

}  // namespace braid::tools::selftest
