#include "datapath/memory/handles.hpp"

#include "driver/grow.hpp"
#include "driver/registration.hpp"
#include "driver/registration_cache.hpp"

namespace braid::memory {

Handles::Found Handles::for_packets(Bytes buffer) const {
    if (driver::MemoryHandle* handle = pinned(buffer)) return {handle};
    return buffer.size() > thresholds_.registration ? cached(buffer) : Found{};
}

Handles::Found Handles::lasting(Bytes buffer) const {
    if (driver::MemoryHandle* handle = regions_.find_pinned(buffer)) return {handle};
    return cached(buffer);
}

Handles::Found Handles::for_rdma(Bytes buffer) const {
    Found found = lasting(buffer);
    if (found.handle != nullptr) return found;
    try_to_grow([&] {
        found.owner = std::make_shared<driver::MemoryHandle>(nullptr, buffer, driver::Tenure::operation);
    });
    found.handle = found.owner.get();
    return found;
}

Handles::Found Handles::cached(Bytes buffer) const {
    std::shared_ptr<driver::MemoryHandle> handle = cache_ ? cache_->acquire(buffer, cache_limit_) : nullptr;
    return {handle.get(), std::move(handle)};
}

RegistrationStatistics Handles::statistics() const {
    RegistrationStatistics statistics =
        cache_ ? cache_->statistics() : RegistrationStatistics{.caching = false};
    statistics.registered_bytes = driver::registered_bytes();
    return statistics;
}

}  // namespace braid::memory
