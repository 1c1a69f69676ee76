// Atomic operations on arrays in a peer's region. Each element is updated atomically, exactly once,
// and the operations from one endpoint to one peer apply in the order posted.
#pragma once

#include <braid/types.hpp>

namespace braid {

/// Values are stable: they travel in packets.
enum class Datatype : std::uint8_t {
    int8,
    uint8,
    int16,
    uint16,
    int32,
    uint32,
    int64,
    uint64,
    float32,
    float64,
    complex_float32,
    complex_float64,
    long_double,  ///< In the hosts' own format, which must agree.
    complex_long_double,
    int128,
    uint128,
};

/// The operation on each target element. Values are stable: they travel in packets.
enum class AtomicOp : std::uint8_t {
    min,
    max,
    sum,
    product,
    logical_or,
    logical_and,
    bitwise_or,
    bitwise_and,
    logical_xor,
    bitwise_xor,
    read,  ///< Unchanged. Takes no operand.
    write,
    swap_if_equal,  ///< target = operand if compare == target; the next five likewise.
    swap_if_not_equal,
    swap_if_less_equal,
    swap_if_less,
    swap_if_greater_equal,
    swap_if_greater,
    masked_swap,  ///< target = (operand & compare) | (target & ~compare)
};

/// The spans that an operation uses have the same length: whole elements, max_atomic_size at most.
/// Operand and compare are copied before the call returns.
struct Atomic {
    AtomicOp op = AtomicOp::sum;
    Datatype type = Datatype::uint64;
    ConstBytes operand{};
    ConstBytes compare{};  ///< For the swaps only.
    Bytes result{};        ///< Receives the old values. Empty: nothing is fetched.
};

/// Bytes in one element; zero for a value that is no Datatype.
BRAID_API std::size_t size_of(Datatype type) noexcept;

/// False where the pair has no meaning: bitwise operations on floats, orderings of complex numbers.
BRAID_API bool supports(AtomicOp op, Datatype type) noexcept;

}  // namespace braid
