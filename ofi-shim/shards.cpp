#include "ofi-shim/shards.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace braid::ofi {

Use<Shard> Shards::take() {
    const std::lock_guard lock(mutex_);
    // With Threading::single there is no lock contention, so shards would gain nothing.
    if (settings_.threading == Threading::single || is_confined_) return {};
    for (Shard& shard : shards_) {
        if (shard.users == 0) return Use(shard);
    }

    Shard& shard = shards_.emplace_back(settings_);
    try {
        for (Region* region : regions_)
            region->copies_.try_emplace(&shard, shard.core, region->memory_, region->options_);
    } catch (...) {
        for (Region* region : regions_) region->copies_.erase(&shard);
        shards_.pop_back();
        throw;
    }
    return Use(shard);
}

void Shards::set_gpu_path(GpuPath path) {
    const std::lock_guard lock(mutex_);
    settings_.gpu_path = path;
    for (Shard& shard : shards_) shard.core.set_gpu_path(path);
}

Shards::Region::KeptDescriptor::KeptDescriptor(std::optional<DmaBuf>& dmabuf) {
    if (!dmabuf) return;
    number = fcntl(dmabuf->descriptor, F_DUPFD_CLOEXEC, 0);
    require(number >= 0, FI_EMFILE, "there is no descriptor left to keep a region's dmabuf open");
    dmabuf->descriptor = number;
}

Shards::Region::KeptDescriptor::~KeptDescriptor() {
    if (number >= 0) close(number);
}

Shards::Region::Region(Shards& shards, Bytes memory, const RegionOptions& options, std::uint64_t key)
    : shards_(shards), memory_(memory), options_(options), descriptor_(options_.dmabuf) {
    options_.key = key;
    const std::lock_guard lock(shards_.mutex_);
    for (Shard& shard : shards_.shards_) copies_.try_emplace(&shard, shard.core, memory_, options_);
    place_ = shards_.regions_.insert(shards_.regions_.end(), this);
}

Shards::Region::~Region() {
    const std::lock_guard lock(shards_.mutex_);
    shards_.regions_.erase(place_);
}

void Shards::Region::confine_to_main_domain() {
    const std::lock_guard lock(shards_.mutex_);
    require(shards_.shards_.empty(), FI_EOPNOTSUPP,
            "bind a domain's first counter to a region before enabling the contexts of a scalable endpoint");
    shards_.is_confined_ = true;
}

}  // namespace braid::ofi
