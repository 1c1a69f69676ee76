// The driver's commands for protection domains, memory regions and address handles.
#include <rdma/ib_user_verbs.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>

#include "efa-model/abi.hpp"
#include "efa-model/driver.hpp"

namespace efa_model {
namespace {

constexpr std::uint32_t key_generations = remote_key_bit / max_regions - 1;

std::uint64_t pinned_bytes(std::uint64_t address, std::uint64_t length) {
    return whole_pages(address % page_size() + length);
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

void Driver::create_region(Command& command) {
    const auto request = command.input<ib_uverbs_reg_mr>();
    const Settings& settings = device_.settings;
    std::uint32_t& users = users_of_domain(request.pd_handle);

    const std::uint32_t access = request.access_flags & ~IB_UVERBS_ACCESS_OPTIONAL_RANGE;
    const std::uint32_t offered = IBV_ACCESS_LOCAL_WRITE |
                                  (settings.capabilities.read ? IBV_ACCESS_REMOTE_READ : 0) |
                                  (settings.capabilities.write ? IBV_ACCESS_REMOTE_WRITE : 0);
    const bool writable = access & IBV_ACCESS_LOCAL_WRITE;
    require(writable || !(access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)), EINVAL);
    require((access & ~offered) == 0, EOPNOTSUPP);
    require(request.length > 0 && request.start % page_size() == request.hca_va % page_size(), EINVAL);
    require(request.length <= max_pinned_pages * device_page_size, EINVAL);
    const std::uint64_t pinned = pinned_bytes(request.start, request.length);
    require(regions_ < settings.limits.mr && locked_bytes_ + pinned <= settings.limits.memlock, ENOMEM);
    require(fault_in(request.start, request.length, writable), EFAULT);
    share_.take(pinned_pages, device_pages(request.start, request.length), settings.limits.pages);

    DeviceMemory& memory = *device_.memory;
    while (memory.regions[next_region_].key != 0) ++next_region_;
    const std::uint32_t slot = next_region_;
    const std::uint32_t generation = memory.regions[slot].generation % key_generations + 1;
    const std::uint32_t key = generation * max_regions + slot;
    Region region{key, generation, request.pd_handle, access, request.start, request.hca_va, request.length};
    region.is_pinned = pin(slot, region);

    const std::lock_guard lock(memory);
    memory.regions[slot] = region;
    ++users;
    ++regions_;
    locked_bytes_ += pinned;
    registered_bytes_ += request.length;
    device_.report.count(Counter::registrations);
    device_.report.count(Counter::unpinned_registrations, !region.is_pinned);
    device_.report.count(Counter::live_registrations);
    device_.report.count(Counter::registered_bytes, request.length);
    command.output(ib_uverbs_reg_mr_resp{.mr_handle = slot, .lkey = key, .rkey = region.remote_key()});
}

void Driver::destroy_region(Command& command) {
    const std::uint32_t slot = command.input<ib_uverbs_dereg_mr>().mr_handle;
    const std::lock_guard lock(*device_.memory);
    require(slot < max_regions && device_.memory->regions[slot].key != 0, EINVAL);
    Region& region = device_.memory->regions[slot];
    region.key = 0;
    if (region.is_pinned) unpin(slot);
    next_region_ = std::min(next_region_, slot);
    --users_of_domain(region.domain);
    --regions_;
    locked_bytes_ -= pinned_bytes(region.address, region.length);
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
