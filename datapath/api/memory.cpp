#include <fmt/core.h>

#include "datapath/progress/endpoint.hpp"
#include "driver/device_memory.hpp"
#include "driver/registration.hpp"

namespace braid {

namespace {

driver::Rights one_sided_rights(const RegionOptions& options) {
    if (!options.one_sided) return 0;
    return (options.remote_read ? driver::right::remote_read : 0) |
           (options.remote_write ? driver::right::remote_write : 0);
}

/// Null for host memory.
std::shared_ptr<driver::DeviceMemory> examine(Bytes memory, const RegionOptions& options, GpuPath path) {
    if (options.kind != MemoryKind::host && !memory.empty())
        return std::make_shared<driver::DeviceMemory>(options.kind, memory, options.dmabuf, path);
    if (path != GpuPath::direct) driver::require_host_memory(memory);
    return nullptr;
}

/// Buffers are looked up by address, so regions that overlap must be over the same device memory.
void require_same_memory(const memory::RegionIndex& regions, const driver::MemoryHandle& added) {
    const Bytes range = added.range();
    if (!regions.overlaps(range)) return;
    for (const auto& [start, region] : regions.all()) {
        if (memory::intersection(region->bytes(), range).empty()) continue;
        if (region->handle->device()->agrees_with(*added.device())) continue;
        throw Error(Status::invalid_argument,
                    "another region has some of these addresses, for other device memory; give each dmabuf "
                    "addresses of its own");
    }
}

}  // namespace

/// The state behind a MemoryRegion.
class progress::Region {
public:
    Region(std::shared_ptr<Domain> domain, Bytes memory, const RegionOptions& options)
        : domain_(std::move(domain)),
          region_{.handle = nullptr,
                  .base = options.base,
                  .readable = options.remote_read,
                  .writable = options.remote_write,
                  .pinned = options.pinned || options.one_sided || options.dmabuf,
                  .one_sided = options.one_sided} {
        const Domain::Entry entry(*domain_);
        entry.require();
        memory::Staging& staging = domain_->devices().staging();
        region_.handle =
            std::make_shared<driver::MemoryHandle>(examine(memory, options, staging.path()), memory,
                                                   driver::Tenure::pinned, one_sided_rights(options));
        if (const driver::DeviceMemory* device = region_.handle->device()) {
            require_same_memory(domain_->regions().on_devices(), *region_.handle);
            if (!region_.pinned) region_.allocations.push_back(region_.handle);
            staging.pool_for(*device);  // Pinning host memory may block, so it is not left to a poll.
            for (Endpoint* endpoint : domain_->endpoints()) endpoint->expect_device_memory();
        }
        region_.key = options.key ? *options.key : domain_->platform().random();
        if (!domain_->regions().add(region_)) {
            throw Error(Status::key_in_use, fmt::format("another region has the key {:#x}", region_.key));
        }
    }

    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;

    ~Region() {
        const Domain::Entry entry(*domain_);
        if (!entry) return;
        domain_->regions().remove(region_);
        domain_->wait(forever, [&] {
            bool is_free = true;
            for (Endpoint* endpoint : domain_->endpoints()) is_free &= endpoint->engine().evict(region_);
            for (const auto& handle : region_.allocations)
                is_free = is_free && handle->registrations().close();
            return is_free && region_.handle->registrations().close();
        });
    }

    std::uint64_t key() const { return region_.key; }

    std::optional<int> gpu() const {
        const driver::DeviceMemory* device = region_.handle->device();
        if (device == nullptr || device->context() == nullptr) return std::nullopt;
        return device->allocation().ordinal;
    }

    void count_writes(const std::shared_ptr<Waitable>& counter) {
        if (&counter->domain() != domain_.get()) {
            throw Error(Status::invalid_argument, "a region and its counter must be of one domain");
        }
        // Declared before the entry, since its destructor takes the domain lock.
        std::shared_ptr<Waitable> previous;
        const Domain::Entry entry(*domain_);
        previous = std::exchange(counter_, counter);
        region_.writes = &static_cast<Counter&>(*counter).value;
        if (region_.one_sided) domain_->end_one_sided_access(region_.key);
    }

private:
    std::shared_ptr<Domain> domain_;
    memory::Region region_;
    std::shared_ptr<Waitable> counter_;
};

MemoryRegion::MemoryRegion(Domain& domain, Bytes memory, const RegionOptions& options)
    : state_(std::make_shared<progress::Region>(required(domain.state_), memory, options)) {}

std::uint64_t MemoryRegion::key() const noexcept {
    return state_ != nullptr ? state_->key() : 0;
}

std::optional<int> MemoryRegion::gpu() const noexcept {
    return state_ != nullptr ? state_->gpu() : std::nullopt;
}

void MemoryRegion::count_writes(Counter& counter) {
    required(state_)->count_writes(required(counter.state_));
}

}  // namespace braid
