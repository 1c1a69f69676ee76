#include "verbs/address_handles.hpp"

#include "driver/log.hpp"
#include "verbs/context.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {

AddressHandles::Shared AddressHandles::acquire(const ibv_ah_attr& destination) noexcept try {
    if (Shared handle = find_or_make(destination)) return handle;
    const int error = errno;
    const std::string action = "make an address handle for " + to_string(destination.grh.dgid);
    log(LogLevel::warn, explain(label_, action, error));
    return nullptr;
} catch (const std::bad_alloc&) {
    return nullptr;
}

std::size_t AddressHandles::size() const {
    if (!birthplace_.is_here()) return 0;
    const std::lock_guard lock(mutex_);
    return handles_.size();
}

// Links on one NIC may differ in port, source GID, service level and traffic class.
AddressHandles::Key AddressHandles::key_of(const ibv_ah_attr& destination) {
    const ibv_global_route& route = destination.grh;
    return {std::to_array(route.dgid.raw),
            {route.flow_label, route.sgid_index, route.hop_limit, route.traffic_class, destination.dlid,
             destination.sl, destination.src_path_bits, destination.static_rate, destination.is_global,
             destination.port_num}};
}

AddressHandles::Shared AddressHandles::find_or_make(ibv_ah_attr destination) {
    const Key key = key_of(destination);
    const std::lock_guard lock(mutex_);
    if (const auto known = handles_.find(key); known != handles_.end()) {
        if (Shared handle = known->second.lock()) return handle;
    }
    ibv_ah* made = ibv_create_ah(domain_, &destination);
    if (made == nullptr) return nullptr;
    Shared handle(made, [this, key, destroy = AddressHandle::deleter_type()](ibv_ah* unused) {
        destroy(unused);
        forget_if_unused(key);
    });
    handles_[key] = handle;
    return handle;
}

void AddressHandles::forget_if_unused(const Key& key) noexcept {
    if (!birthplace_.is_here()) return;  // A thread of the parent may have held the lock at the fork.
    const std::lock_guard lock(mutex_);
    // Another thread may have made a new handle under this key since the last reference went.
    const auto found = handles_.find(key);
    if (found != handles_.end() && found->second.expired()) handles_.erase(found);
}

}  // namespace braid::verbs
