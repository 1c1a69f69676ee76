#pragma once

#include <braid/atomic.hpp>

namespace braid::message {

inline bool compares(AtomicOp op) {
    return op >= AtomicOp::swap_if_equal;
}

/// Applies the operation to each element of `target`, and leaves the old values in place of the operands.
/// Needs supports(op, type). Nothing has to be aligned; elements that are, up to 8 bytes, are updated with
/// the processor's atomics, and so stay coherent with other domains and processes.
void apply_atomic(AtomicOp op, Datatype type, Bytes target, std::byte* operands, const std::byte* compares);

}  // namespace braid::message
