// Entry points: virtual memory management. None of them needs a context.
#include <algorithm>

#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"

namespace gpu_model {
namespace {

void check_properties(const Call& call, const AllocationProperties* properties) {
    require(properties && properties->type == AllocationProperties::pinned);
    require(properties->location.type == Location::device, Result::not_supported);
    call.gpu(properties->location.id);
}

/// A handle that the program still holds.
Physical& held(const Call& call, Handle handle) {
    const auto found = call.machine.physicals.find(handle);
    if (found != call.machine.physicals.end() && found->second.references > 0) return found->second;
    call.refuse(Counter::breach_destroyed_handle, Result::invalid_value,
                "was given an allocation handle that does not exist");
}

void forget_if_unused(Machine& machine, Handle handle) {
    const auto maps_it = [&](const auto& entry) { return entry.second->physical == handle; };
    if (machine.physicals.at(handle).references > 0) return;
    if (std::ranges::none_of(machine.memory.allocations(), maps_it)) machine.physicals.erase(handle);
}

/// The mappings that make up exactly this range.
std::vector<std::shared_ptr<Allocation>> mappings_of(const Call& call, Range range) {
    require(range.size > 0 && range.end() > range.start);
    std::vector<std::shared_ptr<Allocation>> mappings;
    for (Address address = range.start; address != range.end(); address = mappings.back()->range.end()) {
        const auto mapping = call.machine.memory.find(address);
        require(mapping && mapping->kind == Kind::vmm && range.holds(mapping->range));
        mappings.push_back(mapping);
    }
    return mappings;
}

}  // namespace

Result cuMemGetAllocationGranularity(std::size_t* granularity, const AllocationProperties* properties,
                                     int /*minimum_or_recommended*/) {
    return enter(harmless, [&](Call& call) {
        check_properties(call, properties);
        out(granularity) = gpu_page;
    });
}

Result cuMemCreate(Handle* handle, std::size_t size, const AllocationProperties* properties,
                   std::uint64_t flags) {
    return enter(blocks, [&](Call& call) {
        check_properties(call, properties);
        require(handle && size > 0 && size % gpu_page == 0 && flags == 0);
        require(size <= memory_of_a_gpu, Result::out_of_memory);
        auto backing = std::make_shared<Backing>(size);
        *handle = call.machine.new_handle();
        call.machine.physicals[*handle] = {std::move(backing), *properties, 1};
    });
}

Result cuMemRelease(Handle handle) {
    return enter(plain, [&](Call& call) {
        --held(call, handle).references;
        forget_if_unused(call.machine, handle);
    });
}

Result cuMemRetainAllocationHandle(Handle* handle, Address address) {
    return enter(harmless, [&](Call& call) {
        const auto mapping = call.machine.memory.find(address);
        require(mapping && mapping->kind == Kind::vmm);
        out(handle) = mapping->physical;
        ++call.machine.physicals.at(*handle).references;
    });
}

Result cuMemGetAllocationPropertiesFromHandle(AllocationProperties* properties, Handle handle) {
    return enter(harmless, [&](Call& call) { out(properties) = held(call, handle).properties; });
}

Result cuMemAddressReserve(Address* address, std::size_t size, std::size_t alignment, Address /*hint*/,
                           std::uint64_t flags) {
    constexpr std::size_t largest = std::size_t{1} << 44;
    return enter(plain, [&](Call& call) {
        require(address && size > 0 && size % gpu_page == 0 && flags == 0);
        require((alignment & (alignment - 1)) == 0);
        require(size <= largest && alignment <= largest, Result::out_of_memory);
        *address = call.machine.memory.reserve(size, std::max(alignment, gpu_page));
    });
}

Result cuMemAddressFree(Address address, std::size_t size) {
    return enter(plain, [&](Call& call) {
        AddressSpace& memory = call.machine.memory;
        const auto reservation = memory.reservation_at(address);
        require(reservation && reservation->start == address && reservation->size == size);
        require(!memory.overlaps(*reservation));
        memory.release(*reservation);
    });
}

Result cuMemMap(Address address, std::size_t size, std::size_t offset, Handle handle, std::uint64_t flags) {
    return enter(plain, [&](Call& call) {
        AddressSpace& memory = call.machine.memory;
        const Physical& physical = held(call, handle);
        const Range range{address, size};
        const auto reservation = memory.reservation_at(address);
        require(size > 0 && address % gpu_page == 0 && size % gpu_page == 0 && flags == 0);
        require(reservation && reservation->holds(range) && !memory.overlaps(range));
        require(offset == 0 && size == physical.backing->size(), Result::not_supported);
        memory.add({.kind = Kind::vmm,
                    .range = range,
                    .span = *reservation,
                    .backing = physical.backing,
                    .device = physical.properties.location.id,
                    .is_rdma_capable = physical.properties.is_rdma_capable != 0,
                    .access = Access::none,
                    .physical = handle});
    });
}

Result cuMemUnmap(Address address, std::size_t size) {
    return enter(blocks, [&](Call& call) {
        for (const auto& mapping : mappings_of(call, {address, size})) {
            call.free(*mapping);
            forget_if_unused(call.machine, mapping->physical);
        }
    });
}

// A mapping has one set of rights, for all GPUs.
Result cuMemSetAccess(Address address, std::size_t size, const AccessDescriptor* descriptors,
                      std::size_t count) {
    return enter(blocks, [&](Call& call) {
        require(descriptors && count > 0);
        Access widest = Access::none;
        for (std::size_t i = 0; i < count; ++i) {
            require(descriptors[i].location.type == Location::device);
            call.gpu(descriptors[i].location.id);
            widest = std::max(widest, descriptors[i].access);
        }
        for (const auto& mapping : mappings_of(call, {address, size})) mapping->access = widest;
    });
}

Result cuMemGetAccess(std::uint64_t* access, const Location* location, Address address) {
    return enter(harmless, [&](Call& call) {
        const auto mapping = call.machine.memory.find(address);
        require(location && location->type == Location::device && mapping && mapping->kind == Kind::vmm);
        call.gpu(location->id);
        out(access) = static_cast<std::uint64_t>(mapping->access);
    });
}

// No call makes a pool, so every handle is invalid. Open MPI's CUDA component does not load without this
// symbol.
Result cuMemPoolGetAccess(Access* /*access*/, Handle /*pool*/, const Location* /*location*/) {
    return enter(harmless, [](Call& /*call*/) { return Result::invalid_value; });
}

}  // namespace gpu_model
