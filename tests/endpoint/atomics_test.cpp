// Atomic operations, against a reference that shares no code with Braid.
#include <algorithm>
#include <array>
#include <complex>
#include <cstring>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

template <class T>
constexpr bool is_complex = requires(T value) { value.imag(); };
template <class T>
constexpr bool is_integer = !is_complex<T> && !std::is_floating_point_v<T>;

template <class T>
std::optional<T> ordering_reference(AtomicOp op, T target, T operand, T compare) {
    switch (op) {
    case AtomicOp::min: return std::min(target, operand);
    case AtomicOp::max: return std::max(target, operand);
    case AtomicOp::swap_if_less_equal: return compare <= target ? operand : target;
    case AtomicOp::swap_if_less: return compare < target ? operand : target;
    case AtomicOp::swap_if_greater_equal: return compare >= target ? operand : target;
    case AtomicOp::swap_if_greater: return compare > target ? operand : target;
    default: return std::nullopt;
    }
}

/// On the widest unsigned type, where overflow is defined. Narrowing gives the result in any other.
std::optional<__uint128_t> integer_reference(AtomicOp op, __uint128_t target, __uint128_t operand,
                                             __uint128_t compare) {
    switch (op) {
    case AtomicOp::sum: return target + operand;
    case AtomicOp::product: return target * operand;
    case AtomicOp::bitwise_or: return target | operand;
    case AtomicOp::bitwise_and: return target & operand;
    case AtomicOp::bitwise_xor: return target ^ operand;
    case AtomicOp::masked_swap: return target ^ ((target ^ operand) & compare);
    default: return std::nullopt;
    }
}

/// The new value of the target, or nothing if the operation has no meaning for the type.
template <class T>
std::optional<T> reference(AtomicOp op, T target, T operand, T compare) {
    if constexpr (is_integer<T>) {
        if (const auto result = integer_reference(op, target, operand, compare))
            return static_cast<T>(*result);
    } else {
        if (op == AtomicOp::sum) return target + operand;
        if (op == AtomicOp::product) return target * operand;
    }
    const int truths = (target == T{} ? 0 : 1) + (operand == T{} ? 0 : 1);
    switch (op) {
    case AtomicOp::logical_or: return T(truths >= 1);
    case AtomicOp::logical_and: return T(truths == 2);
    case AtomicOp::logical_xor: return T(truths == 1);
    case AtomicOp::read: return target;
    case AtomicOp::write: return operand;
    case AtomicOp::swap_if_equal: return compare == target ? operand : target;
    case AtomicOp::swap_if_not_equal: return compare == target ? target : operand;
    default: break;
    }
    if constexpr (is_complex<T>) {
        return std::nullopt;
    } else {
        return ordering_reference(op, target, operand, compare);
    }
}

/// They tell signed from unsigned and overflow the integers, and their sums and products are exact.
template <class T>
std::array<T, 5> samples() {
    if constexpr (is_complex<T>) {
        return {T(0, 0), T(0, 2), T(1.5, 0), T(1.5, -2), T(-3, 0.25)};
    } else if constexpr (is_integer<T>) {
        const auto top_bit = __uint128_t{1} << (8 * sizeof(T) - 1);
        return {T(0), T(6), static_cast<T>(-3), static_cast<T>(top_bit), static_cast<T>(top_bit - 1)};
    } else {
        return {T(0), T(-0.0), T(1.5), T(-3), T(1024.25)};
    }
}

/// Every triple of samples is one element of one operation. All operations are in flight together.
template <class T>
void check_type(Node& node, Bytes memory, Datatype type) {
    constexpr std::size_t elements = 125;
    constexpr std::size_t op_count = static_cast<std::size_t>(AtomicOp::masked_swap) + 1;
    using Array = std::array<T, elements>;
    Array before;
    Array operands;
    Array compares;
    for (std::size_t i = 0; i < elements; ++i) {
        before[i] = samples<T>()[i % 5];
        operands[i] = samples<T>()[i / 5 % 5];
        compares[i] = samples<T>()[i / 25];
    }
    ASSERT_EQ(size_of(type), sizeof(T));

    const auto op_of = [](std::size_t slot) { return static_cast<AtomicOp>(slot / 2); };
    const auto fetches = [&](std::size_t slot) {
        return slot % 2 == 1 || op_of(slot) == AtomicOp::read || op_of(slot) >= AtomicOp::swap_if_equal;
    };
    std::vector<Array> fetched(2 * op_count);
    std::vector<std::size_t> posted;
    for (std::size_t slot = 0; slot < fetched.size(); ++slot) {
        const AtomicOp op = op_of(slot);
        const Atomic atomic{.op = op,
                            .type = type,
                            .operand = op == AtomicOp::read ? Bytes() : bytes_of(operands),
                            .compare = op >= AtomicOp::swap_if_equal ? bytes_of(compares) : Bytes(),
                            .result = fetches(slot) ? bytes_of(fetched[slot]) : Bytes()};
        const auto post = [&] {
            return node.endpoint.atomic(peer(1), atomic, at(slot * sizeof before),
                                        {.level = Level::delivery});
        };
        ASSERT_EQ(supports(op, type), reference(op, T{}, T{}, T{}).has_value()) << "operation " << slot / 2;
        if (!supports(op, type)) {
            EXPECT_EQ(post(), Status::unsupported);
            continue;
        }
        std::memcpy(&memory[slot * sizeof before], &before, sizeof before);
        node.post(post);
        posted.push_back(slot);
    }
    node.complete(posted.size());

    for (const std::size_t slot : posted) {
        Array after;
        std::memcpy(&after, &memory[slot * sizeof after], sizeof after);
        for (std::size_t i = 0; i < elements; ++i) {
            const bool right = after[i] == reference(op_of(slot), before[i], operands[i], compares[i]) &&
                               (!fetches(slot) || fetched[slot][i] == before[i]);
            ASSERT_TRUE(right) << "type " << static_cast<int>(type) << ", operation " << slot / 2
                               << ", element " << i;
        }
    }
}

TEST(Atomics, EveryOperationOnEveryType) {
    run_against_region(64 * max_atomic_size, [](Node& node, Bytes memory) {
        check_type<std::int8_t>(node, memory, Datatype::int8);
        check_type<std::uint8_t>(node, memory, Datatype::uint8);
        check_type<std::int16_t>(node, memory, Datatype::int16);
        check_type<std::uint16_t>(node, memory, Datatype::uint16);
        check_type<std::int32_t>(node, memory, Datatype::int32);
        check_type<std::uint32_t>(node, memory, Datatype::uint32);
        check_type<std::int64_t>(node, memory, Datatype::int64);
        check_type<std::uint64_t>(node, memory, Datatype::uint64);
        check_type<__int128_t>(node, memory, Datatype::int128);
        check_type<__uint128_t>(node, memory, Datatype::uint128);
        check_type<float>(node, memory, Datatype::float32);
        check_type<double>(node, memory, Datatype::float64);
        check_type<long double>(node, memory, Datatype::long_double);
        check_type<std::complex<float>>(node, memory, Datatype::complex_float32);
        check_type<std::complex<double>>(node, memory, Datatype::complex_float64);
        check_type<std::complex<long double>>(node, memory, Datatype::complex_long_double);
    });
}

TEST(Atomics, ApplyInTheOrderPosted) {
    // Each swap must fetch what the one before it left, though long ones take several packets.
    constexpr std::size_t count = 1000;
    run_against_region(max_atomic_size, [](Node& node, Bytes) {
        std::vector<std::vector<std::uint64_t>> fetched(count);
        for (std::size_t i = 0; i < count; ++i) {
            const std::vector<std::uint64_t> operand(i % 10 == 0 ? max_atomic_size / 8 : 1, i + 1);
            if (i % 3 != 0) fetched[i].resize(operand.size());
            const Atomic swap{.op = AtomicOp::write,
                              .operand = std::as_bytes(std::span(operand)),
                              .result = std::as_writable_bytes(std::span(fetched[i]))};
            node.post([&] { return node.endpoint.atomic(peer(1), swap, at(0)); });
        }
        node.complete(count);
        for (std::size_t i = 0; i < count; ++i) {
            if (fetched[i].empty()) continue;
            ASSERT_EQ(fetched[i][0], i);
        }
    });
}

TEST(Atomics, ApplyOnceAmongSeveralInitiators) {
    constexpr int hosts = 3;
    constexpr std::size_t count = 1000;
    using Tickets = std::array<std::uint64_t, count>;
    run_nodes(hosts, [](Node& node) {
        std::uint64_t next_ticket = 0;
        const MemoryRegion region = expose(node.domain, bytes_of(next_ticket));
        node.host.barrier();
        const std::uint64_t one = 1;
        Tickets mine{};
        for (std::uint64_t& ticket : mine) {
            const Atomic draw{.operand = bytes_of(one), .result = bytes_of(ticket)};
            node.post([&] { return node.endpoint.atomic(peer(0), draw, at(0)); });
        }
        EXPECT_EQ(node.complete(count).operation, Operation::fetch_atomic);
        std::vector<std::uint64_t> all;
        for (const Tickets& some : node.host.exchange(mine)) all.insert(all.end(), some.begin(), some.end());
        std::ranges::sort(all);
        for (std::size_t i = 0; i < all.size(); ++i) ASSERT_EQ(all[i], i);
    });
}

TEST(Atomics, AnUnalignedTargetWorks) {
    run_against_region(128, [](Node& node, Bytes target) {
        constexpr std::size_t across_cache_lines = 61;
        const std::uint64_t amount = 0x0102030405060708;
        for (int i = 0; i < 2; ++i) {
            node.post([&] {
                return node.endpoint.atomic(peer(1), {.operand = bytes_of(amount)}, at(across_cache_lines),
                                            {.level = Level::delivery});
            });
        }
        EXPECT_EQ(node.complete(2).operation, Operation::atomic);
        EXPECT_TRUE(std::ranges::equal(target.subspan(across_cache_lines, 8), bytes_of(2 * amount)));
    });
}

TEST(Atomics, RemoteDataIsReportedAtTheTarget) {
    run_nodes(2, [](Node& node) {
        std::uint64_t total = 0;
        const MemoryRegion region = expose(node.domain, bytes_of(total));
        node.host.barrier();
        const std::uint64_t five = 5;
        const PeerId other = peer(1 - node.host.index());
        node.post([&] {
            return node.endpoint.atomic(other, {.operand = bytes_of(five)}, at(0),
                                        {.data = 9, .quiet = true});
        });
        const Completion completion = node.complete();
        EXPECT_EQ(completion.operation, Operation::remote_atomic);
        EXPECT_EQ(completion.data, 9U);
        EXPECT_EQ(total, 5U);
    });
}

TEST(Atomics, MalformedOnesAreRefused) {
    run_nodes(1, [](Node& node) {
        Buffer buffer(max_atomic_size + 8);
        const Bytes word = Bytes(buffer).first(8);
        const Bytes two_words = Bytes(buffer).first(16);
        const auto post = [&](const Atomic& atomic) { return node.endpoint.atomic(peer(0), atomic, at(0)); };
        EXPECT_EQ(post({.operand = buffer}), Status::too_large);
        EXPECT_EQ(post({.operand = word.first(7)}), Status::invalid_argument);
        EXPECT_EQ(post({.operand = two_words, .result = word}), Status::invalid_argument);
        EXPECT_EQ(post({.op = AtomicOp::swap_if_equal, .operand = word, .result = word}),
                  Status::invalid_argument);
        EXPECT_NE(post({.op = static_cast<AtomicOp>(200), .operand = word}), Status::ok);
        EXPECT_NE(post({.type = static_cast<Datatype>(200), .operand = word}), Status::ok);
        EXPECT_EQ(size_of(static_cast<Datatype>(200)), 0U);
    });
}

}  // namespace
}  // namespace braid::test
