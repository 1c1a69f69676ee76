#include "datapath/memory/device_buffers.hpp"

#include "driver/device_memory.hpp"
#include "driver/log.hpp"
#include "driver/registration.hpp"

namespace braid::memory {
namespace {

using driver::MemoryHandle;

Bytes writable(ConstBytes bytes) {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

std::shared_ptr<MemoryHandle> make_handle(Bytes range, driver::Tenure tenure, GpuPath path) {
    auto memory = std::make_shared<driver::DeviceMemory>(MemoryKind::cuda, range, std::nullopt, path);
    return std::make_shared<MemoryHandle>(std::move(memory), range, tenure);
}

/// Replaces the region's handles that overlap this one.
std::shared_ptr<MemoryHandle> replace_stale(Region& region, std::shared_ptr<MemoryHandle> fresh) {
    std::erase_if(region.allocations, [&](const auto& handle) {
        const bool is_stale = !intersection(handle->range(), fresh->range()).empty();
        if (is_stale) handle->registrations().close();
        return is_stale;
    });
    return region.allocations.emplace_back(std::move(fresh));
}

}  // namespace

Status DeviceBuffers::locate_part(ConstBytes part, std::size_t index, std::size_t count,
                                  DeviceParts& found) noexcept try {
    if (!regions_.overlaps(part)) return Status::ok;
    Region* region = regions_.find(part);
    if (region == nullptr) throw Error(Status::invalid_argument, "it lies only partly in a device region");
    std::shared_ptr<MemoryHandle> handle = handle_in(*region, part);

    if (!found) found.first = handle;
    if (found.first->kind() != handle->kind())
        throw Error(Status::invalid_argument, "another part of its list is of another vendor's device");
    if (count == 1) return Status::ok;
    if (found.of_list == nullptr) found.of_list = std::make_shared<DeviceParts::List>();
    (*found.of_list)[index] = std::move(handle);
    return Status::ok;
} catch (const Error& error) {
    logf(std::exchange(has_logged_failure_, true) ? LogLevel::debug : LogLevel::warn,
         "cannot use the buffer at {}, of {} bytes: {}", static_cast<const void*>(part.data()), part.size(),
         error.what());
    return error.status() == Status::invalid_argument ? Status::invalid_argument : Status::bad_memory;
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
}

// A region that is not pinned keeps a handle, and so registrations, for each allocation that has been used.
std::shared_ptr<MemoryHandle> DeviceBuffers::handle_in(Region& region, ConstBytes buffer) const {
    const GpuPath path = staging_.path();
    if (region.pinned || path == GpuPath::direct) return region.handle;
    namespace cuda = driver::cuda;
    const std::optional<cuda::Allocation> allocation = cuda::find_allocation(cuda::library(), buffer.data());
    if (!allocation) throw Error(Status::bad_memory, "its CUDA memory has been freed");

    const Bytes range = intersection(allocation->range, region.bytes());
    if (intersection(range, writable(buffer)).size() < buffer.size())
        return make_handle(writable(buffer), driver::Tenure::operation, path);
    for (const auto& handle : region.allocations) {
        if (handle->device()->allocation().id == allocation->id) return handle;
    }
    return replace_stale(region, make_handle(range, driver::Tenure::pinned, path));
}

// That path uses a region's own handle with no check, and the memory may have been allocated again.
void DeviceBuffers::prepare_direct_path() {
    for (const auto& [start, region] : regions_.all()) {
        if (!region->pinned) {
            auto fresh = make_handle(region->bytes(), driver::Tenure::pinned, GpuPath::direct);
            if (fresh->device()->buffer_ids() != region->handle->device()->buffer_ids())
                region->handle = replace_stale(*region, std::move(fresh));
        }
        region->handle->device()->keep_dmabuf();
        for (const auto& handle : region->allocations) handle->device()->keep_dmabuf();
    }
}

bool DeviceBuffers::allows_rdma(const MemoryHandle& memory, const driver::Connection& connection) const {
    const driver::DeviceMemory* device = memory.device();
    if (device == nullptr) return true;
    const GpuPath path = staging_.path();
    if (!connection.registers_memory) return path == GpuPath::automatic && device->context() != nullptr;
    return device->suits_nics() && (path != GpuPath::staged || device->context() == nullptr);
}

}  // namespace braid::memory
