// Memory that a test lends to Braid, and the checks that it was used as promised.
#pragma once

#include <vector>

#include <braid/types.hpp>

#include "tests/sim/random.hpp"

namespace braid::sim {

using Buffer = std::vector<std::byte>;

/// What a buffer holds before anything is received into it.
inline constexpr std::byte blank{0xee};

/// Bytes that differ from those of any other id, and from themselves at any other offset.
Buffer pattern(std::uint64_t id, std::size_t size);
/// Whether the bytes are the start of pattern(id).
bool has_pattern(ConstBytes bytes, std::uint64_t id);
bool is_blank(ConstBytes bytes);

/// A buffer in up to max_parts separate pieces, some of them perhaps empty.
class Scattered {
public:
    Scattered() = default;
    Scattered(Buffer content, std::size_t parts, Random& random);

    std::span<const Bytes> parts() const { return parts_; }
    std::span<const ConstBytes> const_parts() const { return const_parts_; }
    Buffer gather(std::size_t offset = 0, std::size_t size = SIZE_MAX) const;

    /// The buffer is the test's again: a later read sends garbage, and a later write shows.
    void poison();
    /// Lifts the poison. False if anything was written meanwhile.
    bool is_untouched();

private:
    std::vector<Buffer> pieces_;
    std::vector<Bytes> parts_;
    std::vector<ConstBytes> const_parts_;
};

}  // namespace braid::sim
