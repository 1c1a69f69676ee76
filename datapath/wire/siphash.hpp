#pragma once

#include <array>
#include <cstdint>

#include <braid/types.hpp>

namespace braid::wire {

using HashKey = std::array<std::uint64_t, 2>;

/// SipHash-2-4 (Aumasson and Bernstein). It is here so that libbraid loads no cryptographic library into
/// other people's processes.
std::uint64_t siphash(const HashKey& key, ConstBytes message);

}  // namespace braid::wire
