#include "ofi-shim/placement.hpp"

namespace braid::ofi {

void Placement::claim(const void* owner) {
    const std::lock_guard lock(mutex_);
    if (owner == nullptr || (owner_ != nullptr && owner_ != owner)) is_fixed_ = true;
    owner_ = owner;
}

Waitable& Placement::fix() {
    if (!is_fixed_) claim(nullptr);
    return *current_;
}

std::optional<Shard*> Placement::find_fixed(std::span<Placement* const> all) {
    for (const Placement* placement : all) {
        if (placement->is_fixed_) return placement->shard();
    }
    return std::nullopt;
}

void Placement::gather(std::span<Placement* const> all, Shard* shard) {
    for (Placement* placement : all) {
        const std::lock_guard lock(placement->mutex_);
        if (!placement->is_fixed_ && shard != nullptr) {
            placement->current_ = &placement->remake_in(shard->core);
            placement->shard_ = Use(*shard);
        }
        placement->is_fixed_ = true;
        require(
            placement->shard() == shard, FI_EINVAL,
            "a queue or counter is in use with another context of a scalable endpoint; open and bind every "
            "context before enabling any");
    }
}

}  // namespace braid::ofi
