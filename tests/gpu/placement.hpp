// Where this host of the conformance suite has its memory. See docs/testing.md.
#pragma once

#include "tests/gpu/arena.hpp"

namespace braid::test {

struct Placement {
    Arena* arena = nullptr;     ///< Null: this host has no GPU.
    bool host_regions = false;  ///< The test's own regions stay host memory.
    bool is_direct = false;     ///< BRAID_GPU_PATH=direct. Calls to CUDA are then forbidden.
};

const Placement& placement();

}  // namespace braid::test
