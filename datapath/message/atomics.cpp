#include "datapath/message/atomics.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <complex>
#include <cstring>
#include <mutex>

#include "datapath/wire/bytes.hpp"

namespace braid {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
constexpr bool is_integer = std::is_integral_v<T> || std::is_same_v<T, Int128> || std::is_same_v<T, Uint128>;

template <class T>
constexpr bool is_ordered = is_integer<T> || std::is_floating_point_v<T>;

/// Calls the visitor with a zero of the C++ type, unless the value is no Datatype.
template <class Visitor>
void with_type(Datatype type, Visitor&& visit) {
    switch (type) {
    case Datatype::int8: return visit(std::int8_t{});
    case Datatype::uint8: return visit(std::uint8_t{});
    case Datatype::int16: return visit(std::int16_t{});
    case Datatype::uint16: return visit(std::uint16_t{});
    case Datatype::int32: return visit(std::int32_t{});
    case Datatype::uint32: return visit(std::uint32_t{});
    case Datatype::int64: return visit(std::int64_t{});
    case Datatype::uint64: return visit(std::uint64_t{});
    case Datatype::float32: return visit(0.0F);
    case Datatype::float64: return visit(0.0);
    case Datatype::complex_float32: return visit(std::complex<float>{});
    case Datatype::complex_float64: return visit(std::complex<double>{});
    case Datatype::long_double: return visit(0.0L);
    case Datatype::complex_long_double: return visit(std::complex<long double>{});
    case Datatype::int128: return visit(Int128{});
    case Datatype::uint128: return visit(Uint128{});
    }
}

template <class T>
T combine_integers(AtomicOp op, T target, T operand, T compare) {
    // Unsigned arithmetic wraps, as the hardware does; signed overflow would be undefined.
    using Unsigned = std::conditional_t<sizeof(T) <= 8, std::uint64_t, Uint128>;
    switch (op) {
    case AtomicOp::sum: return static_cast<T>(static_cast<Unsigned>(target) + static_cast<Unsigned>(operand));
    case AtomicOp::product:
        return static_cast<T>(static_cast<Unsigned>(target) * static_cast<Unsigned>(operand));
    case AtomicOp::bitwise_or: return target | operand;
    case AtomicOp::bitwise_and: return target & operand;
    case AtomicOp::bitwise_xor: return target ^ operand;
    case AtomicOp::masked_swap: return (operand & compare) | (target & ~compare);
    default: return target;
    }
}

template <class T>
T combine(AtomicOp op, T target, T operand, T compare) {
    const auto truth = [](bool value) { return T(value ? 1 : 0); };
    const bool target_is_true = target != T{};
    const bool operand_is_true = operand != T{};
    switch (op) {
    case AtomicOp::write: return operand;
    case AtomicOp::logical_or: return truth(target_is_true || operand_is_true);
    case AtomicOp::logical_and: return truth(target_is_true && operand_is_true);
    case AtomicOp::logical_xor: return truth(target_is_true != operand_is_true);
    case AtomicOp::swap_if_equal: return compare == target ? operand : target;
    case AtomicOp::swap_if_not_equal: return compare != target ? operand : target;
    default: break;
    }
    if constexpr (is_ordered<T>) {
        switch (op) {
        case AtomicOp::min: return operand < target ? operand : target;
        case AtomicOp::max: return operand > target ? operand : target;
        case AtomicOp::swap_if_less_equal: return compare <= target ? operand : target;
        case AtomicOp::swap_if_less: return compare < target ? operand : target;
        case AtomicOp::swap_if_greater_equal: return compare >= target ? operand : target;
        case AtomicOp::swap_if_greater: return compare > target ? operand : target;
        default: break;
        }
    }
    if constexpr (is_integer<T>) {
        return combine_integers(op, target, operand, compare);
    } else {
        return op == AtomicOp::sum ? target + operand : target * operand;
    }
}

/// For elements that the CPU cannot update atomically. Several domains may have a region over the same
/// memory.
std::mutex& lock_for(const std::byte* element) {
    static std::array<std::mutex, 61> locks;
    return locks[reinterpret_cast<std::uintptr_t>(element) % locks.size()];
}

/// Returns the old value.
template <class T>
T update(AtomicOp op, std::byte* target, T operand, T compare) {
    if constexpr (sizeof(T) <= 8 && is_ordered<T>) {
        if (reinterpret_cast<std::uintptr_t>(target) % sizeof(T) == 0) {
            const std::atomic_ref<T> shared(*reinterpret_cast<T*>(target));
            T old = shared.load();
            while (op != AtomicOp::read &&
                   !shared.compare_exchange_weak(old, combine(op, old, operand, compare))) {
            }
            return old;
        }
    }
    const std::lock_guard lock(lock_for(target));
    const T old = wire::load<T>(target);
    if (op == AtomicOp::read) return old;
    const T updated = combine(op, old, operand, compare);
    std::memcpy(target, &updated, sizeof updated);
    return old;
}

}  // namespace

std::size_t size_of(Datatype type) noexcept {
    std::size_t size = 0;
    with_type(type, [&](auto zero) { size = sizeof zero; });
    return size;
}

bool supports(AtomicOp op, Datatype type) noexcept {
    const bool is_bitwise = op == AtomicOp::bitwise_or || op == AtomicOp::bitwise_and ||
                            op == AtomicOp::bitwise_xor || op == AtomicOp::masked_swap;
    const bool needs_order = op == AtomicOp::min || op == AtomicOp::max ||
                             (op >= AtomicOp::swap_if_less_equal && op <= AtomicOp::swap_if_greater);
    bool supported = false;
    with_type(type, [&]<class T>(T) {
        supported = (!is_bitwise || is_integer<T>) && (!needs_order || is_ordered<T>);
    });
    return supported && op <= AtomicOp::masked_swap;
}

void message::apply_atomic(AtomicOp op, Datatype type, Bytes target, std::byte* operands,
                           const std::byte* compares) {
    with_type(type, [&]<class T>(T) {
        for (std::size_t at = 0; at < target.size(); at += sizeof(T)) {
            const T compare = compares != nullptr ? wire::load<T>(compares + at) : T{};
            const T old = update(op, target.data() + at, wire::load<T>(operands + at), compare);
            std::memcpy(operands + at, &old, sizeof old);
        }
    });
}

}  // namespace braid
