// Entry points: what a pointer is, and exporting memory as a dmabuf. Asking about freed memory is no breach:
// that is how a cache finds out.
#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"

namespace gpu_model {
namespace {

/// CU_DEVICE_INVALID.
constexpr int no_ordinal = -2;

template <class T>
void put(void* target, T value) {
    require(target != nullptr);
    std::memcpy(target, &value, sizeof value);
}

/// `found` is null for memory that the driver does not know, whose attributes are all empty.
void get_attribute(void* value, PointerAttribute attribute, Address address, const Allocation* found) {
    static const Allocation unknown{.kind = Kind::registered, .device = no_ordinal};
    const Allocation& memory = found ? *found : unknown;
    const MemoryType type = memory.is_host() ? MemoryType::host : MemoryType::device;
    const Range range = memory.kind == Kind::vmm ? memory.span : memory.range;
    using enum PointerAttribute;
    switch (attribute) {
    case context: return put(value, memory.context);
    case memory_type: return put(value, found ? type : MemoryType::none);
    case device_pointer: return put<Address>(value, found ? address : 0);
    case host_pointer: return put<Address>(value, memory.cpu_may_touch() ? address : 0);
    case sync_memops: return put<unsigned>(value, memory.sync_memops);
    case buffer_id: return put(value, memory.buffer_id);
    case is_managed: return put<unsigned>(value, memory.kind == Kind::managed);
    case device_ordinal: return put(value, memory.device);
    case is_legacy_ipc_capable: return put<unsigned>(value, memory.kind == Kind::device);
    case range_start: return put(value, range.start);
    case range_size: return put(value, range.size);
    case mapped: return put<unsigned>(value, found != nullptr);
    case is_rdma_capable: return put<unsigned>(value, memory.is_rdma_capable);
    case mapping_base: return put(value, memory.pages().start);
    case mapping_size: return put(value, memory.pages().size);
    }
    complain("the stand-in lacks pointer attribute " + std::to_string(static_cast<int>(attribute)));
    throw Refusal{Result::invalid_value};
}

/// A new open file description of the memory. Its read lock says which part of the file the dmabuf is.
File export_window(const Backing& backing, off_t offset, off_t size) {
    File file = reopen(backing.fd());
    const flock window{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = size};
    if (!file || fcntl(file.fd(), F_OFD_SETLK, &window) != 0) fail("make a dmabuf");
    return file;
}

}  // namespace

Result cuPointerGetAttribute(void* value, PointerAttribute attribute, Address address) {
    return enter(harmless, [&](Call& call) {
        const auto allocation = call.machine.memory.find(address);
        if (!allocation) return Result::invalid_value;
        require(attribute != PointerAttribute::host_pointer || allocation->cpu_may_touch());
        get_attribute(value, attribute, address, allocation.get());
        return Result::success;
    });
}

Result cuPointerGetAttributes(unsigned count, const PointerAttribute* attributes, void** values,
                              Address address) {
    return enter(harmless, [&](Call& call) {
        require(count > 0 && attributes && values);
        const auto allocation = call.machine.memory.find(address);
        for (unsigned i = 0; i < count; ++i)
            get_attribute(values[i], attributes[i], address, allocation.get());
    });
}

Result cuPointerSetAttribute(const unsigned* value, PointerAttribute attribute, Address address) {
    return enter(blocks, [&](Call& call) {
        require(value && attribute == PointerAttribute::sync_memops);
        const auto allocation = call.allocation(address);
        require(allocation->kind != Kind::vmm, Result::not_supported);
        allocation->sync_memops = *value != 0;
    });
}

Result cuMemGetAddressRange_v2(Address* start, std::size_t* size, Address address) {
    return enter(harmless | needs_context, [&](Call& call) {
        const auto allocation = call.machine.memory.find(address);
        require(allocation != nullptr, Result::not_found);
        if (start) *start = allocation->range.start;
        if (size) *size = allocation->range.size;
    });
}

Result cuMemGetHandleForAddressRange(int* fd, Address start, std::size_t size, int type,
                                     std::uint64_t flags) {
    constexpr int dmabuf = 1;
    constexpr std::uint64_t through_pcie = 1;
    return enter(harmless | needs_context, [&](Call& call) {
        require(fd && type == dmabuf && (flags & ~through_pcie) == 0);
        require(size > 0 && start % page_size() == 0 && size % page_size() == 0);
        // Only a GPU with a second path to the CPU has a choice of mapping.
        require(call.machine.settings.dmabuf && flags == 0, Result::not_supported);

        // A small allocation starts inside its first page.
        const AddressSpace::Allocations& all = call.machine.memory.allocations();
        const auto next = all.lower_bound(start);
        const bool starts_inside = next != all.end() && next->second->pages().start == start;
        const auto allocation = starts_inside ? next->second : call.allocation(start);
        const Range pages = allocation->pages();
        require(allocation->is_rdma_capable && pages.holds(Range{start, size}));
        *fd = export_window(*allocation->backing, start - pages.start, size).release();
        call.machine.report.count(Counter::dmabuf_exports);
    });
}

}  // namespace gpu_model
