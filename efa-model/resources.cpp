// The driver's commands for protection domains, memory regions and address handles.
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>

#include "efa-model/abi.hpp"
#include "efa-model/dmabuf.hpp"
#include "efa-model/driver.hpp"

namespace efa_model {
namespace {

constexpr std::uint32_t key_generations = remote_key_bit / max_regions - 1;

std::uint64_t pinned_bytes(std::uint64_t address, std::uint64_t length) {
    return whole_pages(address % page_size() + length);
}

/// What counts against `ulimit -l`. A dmabuf's exporter pins it, and does not.
std::uint64_t locked_bytes(const Region& region) {
    return region.dmabuf ? 0 : pinned_bytes(region.address, region.length);
}

std::uint64_t device_pages(std::uint64_t address, std::uint64_t length) {
    return (address % device_page_size + length + device_page_size - 1) / device_page_size;
}

/// As the kernel's registration does, fails on a page that is missing or read-only.
bool fault_in(std::uint64_t address, std::uint64_t length, bool writable) {
    void* start = reinterpret_cast<void*>(address - address % page_size());
    const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    const bool kernel_can_populate = madvise(start, 0, advice) == 0;
    if (kernel_can_populate) return madvise(start, pinned_bytes(address, length), advice) == 0;
    return msync(start, pinned_bytes(address, length), MS_ASYNC) == 0;
}

}  // namespace

std::uint32_t& Driver::users_of_domain(std::uint32_t domain) {
    require(domain_users_.contains(domain), EINVAL);
    return domain_users_[domain];
}

void Driver::create_domain(Command& command) {
    std::uint16_t domain = 0;
    while (domain_users_.contains(domain)) ++domain;
    share_.take(protection_domains, 1, device_.settings.limits.pd);
    domain_users_[domain] = 0;
    device_.report.count(Counter::protection_domains);
    command.output(ib_uverbs_alloc_pd_resp{.pd_handle = domain});
    command.driver_output(abi::NumberReply{.number = domain});
}

void Driver::destroy_domain(Command& command) {
    const std::uint32_t domain = command.input<ib_uverbs_dealloc_pd>().pd_handle;
    require(users_of_domain(domain) == 0, EBUSY);
    domain_users_.erase(domain);
    share_.give_back(protection_domains, 1);
}

void Driver::create_pin_tables() {
    device_.own_pins = PinTable::create();
    if (device_.own_pins) device_.pins_for_peers = PinTable::create();
    if (!device_.pins_for_peers) return device_.own_pins.reset();
    device_.memory->pins = device_.pins_for_peers->handle();
}

bool Driver::pin(std::uint32_t slot, const Region& region) {
    if (!device_.own_pins || region.length > device_.settings.largest_pinned) return false;
    if (!device_.own_pins->pin(slot, region.address, region.length)) return false;
    // With no rights, a region can only be sent from.
    if (region.access == 0 || device_.pins_for_peers->pin(slot, region.address, region.length)) return true;
    device_.own_pins->unpin(slot);
    return false;
}

void Driver::unpin(std::uint32_t slot) {
    device_.own_pins->unpin(slot);
    device_.pins_for_peers->unpin(slot);
}

std::uint32_t Driver::checked_access(std::uint32_t flags) const {
    const Capabilities& capabilities = device_.settings.capabilities;
    const std::uint32_t access = flags & ~IB_UVERBS_ACCESS_OPTIONAL_RANGE;
    const std::uint32_t offered = IBV_ACCESS_LOCAL_WRITE | (capabilities.read ? IBV_ACCESS_REMOTE_READ : 0) |
                                  (capabilities.write ? IBV_ACCESS_REMOTE_WRITE : 0);
    const bool writable = access & IBV_ACCESS_LOCAL_WRITE;
    require(writable || !(access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)), EINVAL);
    require((access & ~offered) == 0, EOPNOTSUPP);
    return access;
}

const Region& Driver::add_region(Region region) {
    require(regions_ < device_.settings.limits.mr, ENOMEM);
    share_.take(pinned_pages, device_pages(region.address, region.length), device_.settings.limits.pages);

    DeviceMemory& memory = *device_.memory;
    while (memory.regions[next_region_].key != 0) ++next_region_;
    const std::uint32_t slot = next_region_;
    region.generation = memory.regions[slot].generation % key_generations + 1;
    region.key = region.generation * max_regions + slot;
    region.is_pinned = !region.dmabuf && pin(slot, region);

    const std::lock_guard lock(memory);
    memory.regions[slot] = region;
    ++users_of_domain(region.domain);
    ++regions_;
    locked_bytes_ += locked_bytes(region);
    registered_bytes_ += region.length;
    device_.report.count(Counter::registrations);
    device_.report.count(Counter::unpinned_registrations, !region.is_pinned && !region.dmabuf);
    device_.report.count(Counter::live_registrations);
    device_.report.count(Counter::registered_bytes, region.length);
    return memory.regions[slot];
}

void Driver::create_region(Command& command) {
    const auto request = command.input<ib_uverbs_reg_mr>();
    users_of_domain(request.pd_handle);
    const Region wanted{.domain = request.pd_handle,
                        .access = checked_access(request.access_flags),
                        .address = request.start,
                        .device_address = request.hca_va,
                        .length = request.length};
    require(request.length > 0 && request.start % page_size() == request.hca_va % page_size(), EINVAL);
    require(request.length <= max_pinned_pages * device_page_size, EINVAL);
    require(locked_bytes_ + locked_bytes(wanted) <= device_.settings.limits.memlock, ENOMEM);
    require(fault_in(request.start, request.length, wanted.access & IBV_ACCESS_LOCAL_WRITE), EFAULT);

    const Region& region = add_region(wanted);
    command.output(
        ib_uverbs_reg_mr_resp{.mr_handle = region.slot(), .lkey = region.key, .rkey = region.remote_key()});
}

// The checks come in the kernel's order, which programs rely on when they probe with a descriptor of -1.
void Driver::create_dmabuf_region(Command& command) {
    const std::uint32_t domain = command.handle(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE);
    const auto offset = command.input<std::uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_OFFSET);
    const auto length = command.input<std::uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_LENGTH);
    const auto iova = command.input<std::uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_IOVA);
    const auto fd = command.input<std::int32_t>(UVERBS_ATTR_REG_DMABUF_MR_FD);
    const auto flags = command.input<std::uint32_t>(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS);
    require(!device_.is_dead(), EIO);
    users_of_domain(domain);
    require(device_.settings.capabilities.dmabuf, EOPNOTSUPP);
    require(offset % page_size() == iova % page_size(), EINVAL);
    const std::uint32_t access = checked_access(flags);

    const Extent extent = extent_of_dmabuf(fd);
    require(length > 0 && offset <= extent.size && length <= extent.size - offset, EINVAL);
    require(length <= max_pinned_pages * device_page_size, EINVAL);
    // The region keeps the memory, whatever becomes of the program's descriptor.
    File file(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    require(static_cast<bool>(file), ENOMEM);

    const Region& region = add_region({.domain = domain,
                                       .access = access,
                                       .address = extent.start + offset,
                                       .device_address = iova,
                                       .length = length,
                                       .dmabuf = file.fd()});
    dmabufs_[region.slot()].reset(file.release());
    device_.report.count(Counter::dmabuf_registrations);
    command.set_handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, region.slot());
    command.output(region.key, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY);
    command.output(region.remote_key(), UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY);
}

void Driver::destroy_region(Command& command) {
    const std::uint32_t slot = command.input<ib_uverbs_dereg_mr>().mr_handle;
    const std::lock_guard lock(*device_.memory);
    require(slot < max_regions && device_.memory->regions[slot].key != 0, EINVAL);
    Region& region = device_.memory->regions[slot];
    region.key = 0;
    if (region.is_pinned) unpin(slot);
    dmabufs_.erase(slot);
    next_region_ = std::min(next_region_, slot);
    --users_of_domain(region.domain);
    --regions_;
    locked_bytes_ -= locked_bytes(region);
    registered_bytes_ -= region.length;
    share_.give_back(pinned_pages, device_pages(region.address, region.length));
    device_.report.lower(Counter::live_registrations, 1);
    device_.report.lower(Counter::registered_bytes, region.length);
}

void Driver::create_address_handle(Command& command) {
    const auto request = command.input<ib_uverbs_create_ah>();
    std::uint32_t& users = users_of_domain(request.pd_handle);
    const auto peer = DeviceId::from_gid(std::to_array(request.attr.grh.dgid));
    require(peer && request.attr.is_global && request.attr.grh.sgid_index == 0 && request.attr.port_num == 1,
            EINVAL);
    require(peer->zone == device_.port.zone, EINVAL);
    share_.take(address_handles, 1, device_.settings.limits.ah);

    DeviceMemory& memory = *device_.memory;
    const std::lock_guard lock(memory);
    // The NIC gives one number to all of a domain's handles for a GID.
    std::uint16_t number = 0;
    if (const auto existing = memory.find_address_handle(request.pd_handle, *peer)) {
        number = *existing;
    } else {
        while (memory.address_handles[number].references > 0) ++number;
        memory.address_handles[number] = {0, request.pd_handle, *peer};
        memory.address_handles_used = std::max<std::uint32_t>(memory.address_handles_used, number + 1);
    }
    ++memory.address_handles[number].references;
    ++users;
    device_.report.count(Counter::address_handles);
    command.output(ib_uverbs_create_ah_resp{.ah_handle = number});
    command.driver_output(abi::NumberReply{.number = number});
}

void Driver::destroy_address_handle(Command& command) {
    const std::uint32_t number = command.input<ib_uverbs_destroy_ah>().ah_handle;
    const std::lock_guard lock(*device_.memory);
    require(number < max_address_handles && device_.memory->address_handles[number].references > 0, EINVAL);
    AddressHandle& handle = device_.memory->address_handles[number];
    --handle.references;
    --users_of_domain(handle.domain);
    share_.give_back(address_handles, 1);
}

}  // namespace efa_model
