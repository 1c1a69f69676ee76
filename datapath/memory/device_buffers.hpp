#pragma once

#include "datapath/memory/regions.hpp"
#include "datapath/memory/staging.hpp"

namespace braid::memory {

/// The handles of an operation's device memory. It converts to false if all the buffers are in host memory.
struct DeviceParts {
    using List = std::array<std::shared_ptr<driver::MemoryHandle>, max_parts>;

    explicit operator bool() const { return first != nullptr; }

    std::shared_ptr<driver::MemoryHandle> first;
    std::shared_ptr<List> of_list;  ///< If there are several parts. Null for a part in host memory.
};

/// Tells device memory from the host's by the domain's regions, since asking CUDA would slow every message.
class DeviceBuffers {
public:
    DeviceBuffers(const RegionIndex& regions, Staging& staging) : regions_(regions), staging_(staging) {}

    Staging& staging() const { return staging_; }

    /// False for most host memory, and for all of it while the domain has no device region.
    bool may_hold(ConstBytes buffer) const { return regions_.spans(buffer); }

    /// Returns ok or out_of_memory, or logs the cause and returns invalid_argument or bad_memory.
    template <class Part>
    Status locate(std::span<const Part> parts, DeviceParts& found) {
        for (std::size_t i = 0; i < parts.size(); ++i) {
            const Status status =
                may_hold(parts[i]) ? locate_part(parts[i], i, parts.size(), found) : Status::ok;
            if (status != Status::ok) return status;
        }
        return Status::ok;
    }
    Status locate(ConstBytes buffer, DeviceParts& found) {
        return locate(std::span<const ConstBytes>(&buffer, 1), found);
    }

    /// For a change to GpuPath::direct. Throws Error if a region's memory has been freed.
    void prepare_direct_path();

    /// Whether this connection's RDMA may touch the memory, or else it has to be staged.
    bool allows_rdma(const driver::MemoryHandle& memory, const driver::Connection& connection) const;

private:
    Status locate_part(ConstBytes part, std::size_t index, std::size_t count, DeviceParts& found) noexcept;
    std::shared_ptr<driver::MemoryHandle> handle_in(Region& region, ConstBytes buffer) const;

    const RegionIndex& regions_;
    Staging& staging_;
    bool has_logged_failure_ = false;
};

}  // namespace braid::memory
