#include "driver/cuda/allocation.hpp"

namespace braid::driver::cuda {
namespace {

constexpr unsigned device_memory = 2;           // CU_MEMORYTYPE_DEVICE
constexpr unsigned context_map_host = 0x08;     // CU_CTX_MAP_HOST, which is always reported and not to be set
constexpr unsigned context_sync_memops = 0x80;  // CU_CTX_SYNC_MEMOPS

}  // namespace

std::optional<Allocation> find_allocation(const Library& cu, const std::byte* byte) noexcept {
    using enum Attribute;
    static constexpr std::array names = {
        memory_type, range_start,    range_size, mapping_start,         mapping_size, buffer_id,
        context,     device_ordinal, is_managed, is_legacy_ipc_capable, sync_memops};
    Allocation found;
    std::byte* start = nullptr;
    std::size_t size = 0;
    std::byte* mapping = nullptr;
    std::size_t mapped = 0;
    unsigned type = 0;
    unsigned managed = 0;
    unsigned has_ipc = 0;
    unsigned syncs = 0;
    std::array<void*, names.size()> values = {&type,    &start,    &size,          &mapping,
                                              &mapped,  &found.id, &found.context, &found.ordinal,
                                              &managed, &has_ipc,  &syncs};
    const Result result =
        cu.PointerGetAttributes(names.size(), names.data(), values.data(), pointer_to(byte));
    if (result != Result::success || size == 0 || (type != device_memory && managed == 0))
        return std::nullopt;
    // With the VMM calls the range is the whole reservation, in which mappings come and go.
    const bool is_reservation = has_ipc == 0 && mapped != 0 && mapped < size;
    found.range = is_reservation ? Bytes(mapping, mapped) : Bytes(start, size);
    found.is_managed = managed != 0;
    found.has_ipc = has_ipc != 0;
    found.syncs_memops = syncs != 0;
    return found;
}

// Memory from the VMM calls lacks the attribute, and its whole context has to take the flag.
Result order_with_copies(const Allocation& allocation) noexcept {
    const Library& cu = library();
    unsigned flags = 0;
    const Result result = cu.CtxGetFlags(&flags);
    if (result != Result::success || allocation.syncs_memops || (flags & context_sync_memops) != 0)
        return result;

    const unsigned on = 1;
    const DevicePointer start = pointer_to(allocation.range.data());
    if (cu.PointerSetAttribute(&on, Attribute::sync_memops, start) == Result::success) return Result::success;
    return cu.CtxSetFlags((flags & ~context_map_host) | context_sync_memops);
}

}  // namespace braid::driver::cuda
