// fi_atomic(3).
#include <algorithm>
#include <cstring>

#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

// Braid numbers datatypes and operations as libfabric does.
static_assert(static_cast<int>(Datatype::float32) == FI_FLOAT);
static_assert(static_cast<int>(Datatype::long_double) == FI_LONG_DOUBLE);
static_assert(static_cast<int>(Datatype::uint128) == FI_UINT128);
static_assert(static_cast<int>(AtomicOp::read) == FI_ATOMIC_READ);
static_assert(static_cast<int>(AtomicOp::masked_swap) == FI_MSWAP);

/// libfabric has three families of calls, and each takes only some operations.
enum class Family { plain, fetching, comparing };

/// Zero if the family has no such operation on such a type.
std::size_t element_size(Family family, fi_datatype type, fi_op op) noexcept {
    if (type > FI_UINT128 || op > FI_MSWAP) return 0;
    if ((op >= FI_CSWAP) != (family == Family::comparing)) return 0;
    if (op == FI_ATOMIC_READ && family != Family::fetching) return 0;
    const auto datatype = static_cast<Datatype>(type);
    return supports(static_cast<AtomicOp>(op), datatype) ? size_of(datatype) : 0;
}

using List = std::span<const fi_ioc>;

struct Operands {
    Family family;
    fi_datatype type;
    fi_op op;
    List values;
    List compares{};
    List results{};
};

/// Saturates, so that absurd counts cannot add up to a small one.
std::size_t elements_in(List list) noexcept {
    std::size_t total = 0;
    for (const fi_ioc& part : list) total += std::min(part.count, max_atomic_size + 1);
    return total;
}

/// A list as one span, copied to `spare` if it has several parts.
ConstBytes gather(List list, std::size_t size, std::byte* spare) noexcept {
    if (list.size() == 1) return bytes_of(list[0].addr, list[0].count * size);
    std::byte* end = spare;
    for (const fi_ioc& part : list) {
        if (part.count != 0) std::memcpy(end, part.addr, part.count * size);
        end += part.count * size;
    }
    return {spare, end};
}

Status apply(braid::Endpoint& core, const Operands& operands, PeerId to, RemoteMemory target,
             const PostOptions& options) noexcept {
    const auto& [family, type, op, values, compares, results] = operands;
    const std::size_t size = element_size(family, type, op);
    if (size == 0) return Status::unsupported;
    if (std::max({values.size(), compares.size(), results.size()}) > max_parts)
        return Status::invalid_argument;
    const std::size_t count = elements_in(op == FI_ATOMIC_READ ? results : values);
    if (count * size > max_atomic_size) return Status::too_large;
    if (family != Family::plain && elements_in(results) != count) return Status::invalid_argument;
    if (family == Family::comparing && elements_in(compares) != count) return Status::invalid_argument;

    std::byte spare_values[max_atomic_size];
    std::byte spare_compares[max_atomic_size];
    Atomic atomic{.op = static_cast<AtomicOp>(op), .type = static_cast<Datatype>(type)};
    if (op != FI_ATOMIC_READ) atomic.operand = gather(values, size, spare_values);
    if (family == Family::comparing) atomic.compare = gather(compares, size, spare_compares);
    if (results.size() <= 1) {
        if (!results.empty()) atomic.result = bytes_of(results[0].addr, count * size);
        return core.atomic(to, atomic, target, options);
    }
    std::array<Bytes, max_parts> sinks;
    std::ranges::transform(results, sinks.begin(),
                           [&](const fi_ioc& part) { return bytes_of(part.addr, part.count * size); });
    return core.atomic(to, atomic, std::span(sinks.data(), results.size()), target, options);
}

ssize_t post_atomic(Endpoint& endpoint, const Operands& operands, fi_addr_t to, RemoteMemory target,
                    const PostOptions& options) noexcept {
    if (endpoint.has_device_memory()) return endpoint.refuse(FI_EOPNOTSUPP);
    return post(endpoint,
                [&](auto& core) { return apply(core, operands, endpoint.destination(to), target, options); });
}

ssize_t post_message(Endpoint& endpoint, Family family, const fi_msg_atomic& message, List compares,
                     List results, std::uint64_t flags) noexcept {
    if ((flags & (unsupported_levels | FI_TAGGED)) != 0) return endpoint.refuse(FI_EBADFLAGS);
    if (message.rma_iov_count != 1) return endpoint.refuse(FI_EINVAL);
    const List values(message.msg_iov, message.iov_count);
    return post_atomic(endpoint, {family, message.datatype, message.op, values, compares, results},
                       message.addr, {message.rma_iov->key, message.rma_iov->addr},
                       endpoint.post_options(flags, message.context, message.data));
}

fi_ioc part_of(const void* buffer, std::size_t count) noexcept {
    return {const_cast<void*>(buffer), count};
}

ssize_t plain_parts(Endpoint& endpoint, const fi_ioc* values, void** /*desc*/, std::size_t parts,
                    fi_addr_t to, std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op op,
                    void* context) noexcept {
    return post_atomic(endpoint, {Family::plain, type, op, {values, parts}}, to, {key, offset},
                       plain_options(endpoint, context));
}

ssize_t plain(Endpoint& endpoint, const void* buffer, std::size_t count, void* /*desc*/, fi_addr_t to,
              std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op op, void* context) noexcept {
    const fi_ioc values = part_of(buffer, count);
    return plain_parts(endpoint, &values, nullptr, 1, to, offset, key, type, op, context);
}

ssize_t plain_message(Endpoint& endpoint, const fi_msg_atomic* message, std::uint64_t flags) noexcept {
    return post_message(endpoint, Family::plain, *message, {}, {}, flags);
}

ssize_t inject(Endpoint& endpoint, const void* buffer, std::size_t count, fi_addr_t to, std::uint64_t offset,
               std::uint64_t key, fi_datatype type, fi_op op) noexcept {
    const fi_ioc values = part_of(buffer, count);
    return post_atomic(endpoint, {Family::plain, type, op, {&values, 1}}, to, {key, offset},
                       inject_options(endpoint));
}

ssize_t fetch_parts(Endpoint& endpoint, const fi_ioc* values, void** /*desc*/, std::size_t parts,
                    fi_ioc* results, void** /*desc*/, std::size_t result_parts, fi_addr_t to,
                    std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op op,
                    void* context) noexcept {
    return post_atomic(endpoint, {Family::fetching, type, op, {values, parts}, {}, {results, result_parts}},
                       to, {key, offset}, plain_options(endpoint, context));
}

ssize_t fetch(Endpoint& endpoint, const void* buffer, std::size_t count, void* /*desc*/, void* result,
              void* /*desc*/, fi_addr_t to, std::uint64_t offset, std::uint64_t key, fi_datatype type,
              fi_op op, void* context) noexcept {
    const fi_ioc values = part_of(buffer, count);
    fi_ioc results = part_of(result, count);
    return fetch_parts(endpoint, &values, nullptr, 1, &results, nullptr, 1, to, offset, key, type, op,
                       context);
}

ssize_t fetch_message(Endpoint& endpoint, const fi_msg_atomic* message, fi_ioc* results, void** /*desc*/,
                      std::size_t result_parts, std::uint64_t flags) noexcept {
    return post_message(endpoint, Family::fetching, *message, {}, {results, result_parts}, flags);
}

ssize_t compare_parts(Endpoint& endpoint, const fi_ioc* values, void** /*desc*/, std::size_t parts,
                      const fi_ioc* compares, void** /*desc*/, std::size_t compare_count, fi_ioc* results,
                      void** /*desc*/, std::size_t result_parts, fi_addr_t to, std::uint64_t offset,
                      std::uint64_t key, fi_datatype type, fi_op op, void* context) noexcept {
    const Operands operands{Family::comparing,      type, op, {values, parts}, {compares, compare_count},
                            {results, result_parts}};
    return post_atomic(endpoint, operands, to, {key, offset}, plain_options(endpoint, context));
}

ssize_t compare(Endpoint& endpoint, const void* buffer, std::size_t count, void* /*desc*/,
                const void* expected, void* /*desc*/, void* result, void* /*desc*/, fi_addr_t to,
                std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op op, void* context) noexcept {
    const fi_ioc values = part_of(buffer, count);
    const fi_ioc compares = part_of(expected, count);
    fi_ioc results = part_of(result, count);
    return compare_parts(endpoint, &values, nullptr, 1, &compares, nullptr, 1, &results, nullptr, 1, to,
                         offset, key, type, op, context);
}

ssize_t compare_message(Endpoint& endpoint, const fi_msg_atomic* message, const fi_ioc* compares,
                        void** /*desc*/, std::size_t compare_count, fi_ioc* results, void** /*desc*/,
                        std::size_t result_parts, std::uint64_t flags) noexcept {
    return post_message(endpoint, Family::comparing, *message, {compares, compare_count},
                        {results, result_parts}, flags);
}

template <Family Calls>
int most_elements(Endpoint& endpoint, fi_datatype type, fi_op op, std::size_t* count) noexcept {
    const std::size_t size = element_size(Calls, type, op);
    if (size == 0 || endpoint.has_device_memory()) return -FI_EOPNOTSUPP;
    if (count != nullptr) *count = max_atomic_size / size;
    return 0;
}

}  // namespace

int query_atomic(Domain& /*domain*/, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept {
    if ((flags & (FI_TAGGED | FI_HMEM)) != 0) return -FI_EOPNOTSUPP;
    if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
    Family family = Family::plain;
    if (flags != 0) family = flags == FI_FETCH_ATOMIC ? Family::fetching : Family::comparing;
    const std::size_t size = element_size(family, type, op);
    if (size == 0) return -FI_EOPNOTSUPP;
    if (attributes != nullptr) *attributes = {.count = max_atomic_size / size, .size = size};
    return 0;
}

fi_ops_atomic atomic_ops{
    .size = sizeof(fi_ops_atomic),
    .write = call<&plain>,
    .writev = call<&plain_parts>,
    .writemsg = call<&plain_message>,
    .inject = call<&inject>,
    .readwrite = call<&fetch>,
    .readwritev = call<&fetch_parts>,
    .readwritemsg = call<&fetch_message>,
    .compwrite = call<&compare>,
    .compwritev = call<&compare_parts>,
    .compwritemsg = call<&compare_message>,
    .writevalid = call<&most_elements<Family::plain>>,
    .readwritevalid = call<&most_elements<Family::fetching>>,
    .compwritevalid = call<&most_elements<Family::comparing>>,
};

}  // namespace braid::ofi
