#pragma once

#include <braid/domain.hpp>
#include <braid/statistics.hpp>

#include "datapath/memory/regions.hpp"

namespace braid::driver {
class RegistrationCache;
}

namespace braid::memory {

/// Finds the memory handle for a buffer that a NIC is to touch.
class Handles {
public:
    /// A handle, and what keeps it alive. A region's handle needs no owner: the region outlasts its uses.
    struct Found {
        driver::MemoryHandle* handle = nullptr;
        std::shared_ptr<driver::MemoryHandle> owner{};
    };

    /// `cache` is null if there is none.
    Handles(const Regions& regions, std::shared_ptr<driver::RegistrationCache> cache,
            const Settings& settings)
        : regions_(regions),
          cache_(settings.registration_cache != 0 ? std::move(cache) : nullptr),
          cache_limit_(settings.registration_cache),
          thresholds_(settings.thresholds) {}

    const Thresholds& thresholds() const { return thresholds_; }

    /// The handle of the buffer's pinned region. Null if there is none, or the buffer is cheaper to copy.
    driver::MemoryHandle* pinned(ConstBytes buffer) const {
        return buffer.size() >= thresholds_.zero_copy ? regions_.find_pinned(buffer) : nullptr;
    }
    /// For sending in place, which is not worth a registration that lasts for one operation only.
    Found for_packets(Bytes buffer) const;
    /// The handle of a pinned region, or else one from the registration cache.
    Found lasting(Bytes buffer) const;
    /// For RDMA. There is none only if memory ran out.
    Found for_rdma(Bytes buffer) const;

    RegistrationStatistics statistics() const;

private:
    Found cached(Bytes buffer) const;

    const Regions& regions_;
    std::shared_ptr<driver::RegistrationCache> cache_;
    std::uint64_t cache_limit_;
    Thresholds thresholds_;
};

}  // namespace braid::memory
