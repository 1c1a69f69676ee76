// The memory that a side's messages lie in: the host's, or a GPU's.
#pragma once

#include <optional>
#include <vector>

#include "tools/cuda.hpp"
#include "tools/perf/channel.hpp"
#include "tools/perf/pattern.hpp"

namespace braid::tools::perf {

/// Rounds share one, so that the warm-up takes its page faults and its registration.
class Workspace {
public:
    /// Memory of the channel's kind, in place of what it gave before. It grows as needed. Throws.
    Bytes reserve(Channel& channel, std::size_t size);

    // `message` lies in what reserve() gave.

    void fill(Bytes message, const Pattern& pattern) {
        gpu_ ? fill_on_gpu(message, pattern) : pattern.fill(message);
    }
    bool holds(ConstBytes message, const Pattern& pattern) {
        return pattern.is_in(gpu_ ? fetch(message) : message);
    }

private:
    void fill_on_gpu(Bytes message, const Pattern& pattern);
    ConstBytes fetch(ConstBytes message);
    Bytes reserve_on_host(std::size_t size);

    std::vector<std::byte> host_;  ///< Beside GPU memory, it holds the copy of one message.
    std::optional<cuda::Memory> gpu_;
    std::optional<MemoryRegion> region_;
};

}  // namespace braid::tools::perf
