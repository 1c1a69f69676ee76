// Entry points: allocating device, managed and pinned memory.
#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"

namespace gpu_model {
namespace {

/// The real driver packs small allocations at this alignment, so they need not start on a page.
constexpr std::size_t small_alignment = 512;
constexpr std::size_t largest_small_allocation = 64 * 1024;

Allocation& allocate(const Call& call, Kind kind, std::size_t size) {
    require(size > 0);
    require(size <= memory_of_a_gpu, Result::out_of_memory);
    const bool is_packed = kind == Kind::device && size < largest_small_allocation && size % page_size() != 0;
    const std::size_t offset = is_packed ? small_alignment : 0;
    auto backing = std::make_shared<Backing>(round_up(offset + size, page_size()));
    return call.adopt(call.machine.memory.place(kind, std::move(backing), offset, size));
}

std::size_t free_bytes(const Call& call) {
    return memory_of_a_gpu - std::min(memory_of_a_gpu, call.machine.memory.bytes_on(call.context().device));
}

void allocate_pinned(const Call& call, Address* address, std::size_t size) {
    out(address) = 0;
    if (size > 0) *address = allocate(call, Kind::pinned, size).range.start;
}

}  // namespace

Result cuMemAlloc_v2(Address* address, std::size_t size) {
    return enter(needs_context | blocks, [&](Call& call) {
        require(address != nullptr);
        require(size <= free_bytes(call), Result::out_of_memory);
        Allocation& allocation = allocate(call, Kind::device, size);
        allocation.is_rdma_capable = true;
        *address = allocation.range.start;
    });
}

Result cuMemAllocManaged(Address* address, std::size_t size, unsigned flags) {
    constexpr unsigned attach_global = 1, attach_host = 2;
    return enter(needs_context | blocks, [&](Call& call) {
        require(address && (flags == attach_global || flags == attach_host));
        Allocation& allocation = allocate(call, Kind::managed, size);
        allocation.sync_memops = true;
        *address = allocation.range.start;
    });
}

Result cuMemFree_v2(Address address) {
    return enter(needs_context | blocks, [&](Call& call) {
        if (address == 0) return;
        const auto allocation = call.allocation(address);
        require(allocation->kind == Kind::device || allocation->kind == Kind::managed);
        require(allocation->range.start == address);
        call.free(*allocation);
    });
}

Result cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
    return enter(harmless | needs_context, [&](Call& call) {
        if (free) *free = free_bytes(call);
        if (total) *total = memory_of_a_gpu;
    });
}

Result cuMemHostAlloc(Address* address, std::size_t size, unsigned flags) {
    constexpr unsigned all_flags = 7;
    return enter(needs_context | blocks, [&](Call& call) {
        require((flags & ~all_flags) == 0);
        allocate_pinned(call, address, size);
    });
}

Result cuMemAllocHost_v2(Address* address, std::size_t size) {
    return enter(needs_context | blocks, [&](Call& call) { allocate_pinned(call, address, size); });
}

Result cuMemFreeHost(Address address) {
    return enter(needs_context | blocks, [&](Call& call) {
        if (address == 0) return;
        const auto allocation = call.allocation(address);
        require(allocation->kind == Kind::pinned && allocation->range.start == address);
        call.free(*allocation);
    });
}

Result cuMemHostRegister_v2(Address address, std::size_t size, unsigned flags) {
    constexpr unsigned all_flags = 15;
    return enter(needs_context | blocks, [&](Call& call) {
        AddressSpace& memory = call.machine.memory;
        require(address != 0 && size > 0 && address + size > address && (flags & ~all_flags) == 0);
        const auto existing = memory.find(address);
        require(existing ? existing->kind == Kind::registered : !memory.is_vacant(address));
        const Range range{address, size};
        require(!memory.overlaps(range), Result::host_memory_already_registered);
        call.adopt(memory.add({Kind::registered, range, range}));
    });
}

Result cuMemHostUnregister(Address address) {
    return enter(needs_context | blocks, [&](Call& call) {
        const auto allocation = call.machine.memory.find(address);
        require(allocation != nullptr, Result::host_memory_not_registered);
        require(allocation->kind == Kind::registered && allocation->range.start == address);
        call.free(*allocation);
    });
}

Result cuMemHostGetDevicePointer_v2(Address* on_device, Address address, unsigned flags) {
    return enter(harmless | needs_context, [&](Call& call) {
        require(flags == 0 && call.allocation(address)->is_host());
        out(on_device) = address;
    });
}

}  // namespace gpu_model
