#include "verbs/address_handles.hpp"

#include <cerrno>
#include <system_error>
#include <utility>

#include "driver/log.hpp"
#include "verbs/context.hpp"

namespace braid::verbs {
namespace {

// On RoCE the kernel waits a second for a neighbour that does not answer (drivers/infiniband/core/addr.c).
// The failure is remembered for this long, so that each further peer on that host fails at once.
constexpr Duration unresolved_for = std::chrono::seconds(10);

}  // namespace

Status AddressHandles::acquire(const ibv_ah_attr& destination, Shared& handle) noexcept try {
    const Key key = key_of(destination);
    const std::lock_guard lock(mutex_);
    const auto known = handles_.find(key);
    handle = known != handles_.end() ? known->second.lock() : nullptr;
    if (handle) return Status::ok;

    const Time now = std::chrono::steady_clock::now();
    std::erase_if(unresolved_, [&](const auto& entry) { return entry.second <= now; });
    if (unresolved_.contains(key)) return Status::unreachable;
    const int error = make(key, destination, handle);
    if (error == ETIMEDOUT) unresolved_[key] = now + unresolved_for;
    return error == 0 ? Status::ok : report(destination.grh.dgid, error);
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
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

int AddressHandles::make(const Key& key, ibv_ah_attr destination, Shared& handle) {
    errno = EINVAL;  // Not every provider sets it.
    ibv_ah* made = ibv_create_ah(domain_, &destination);
    if (made == nullptr) return errno;
    handle = Shared(made, [this, key, destroy = AddressHandle::deleter_type()](ibv_ah* unused) {
        destroy(unused);
        forget_if_unused(key);
    });
    handles_[key] = handle;
    return 0;
}

// For EFA's meanings of ENOMEM and EINVAL, see libfabric's prov/efa/src/efa_ah.c.
Status AddressHandles::report(const ibv_gid& remote, int error) {
    if (error == ENOMEM || error == ENOSPC) {
        logf(std::exchange(has_run_out_, true) ? LogLevel::debug : LogLevel::warn,
             "{}: the device has run out of address handles, of which this process holds {}, so some peers "
             "may have to wait; remove peers that are no longer needed, or run fewer processes on the device",
             label_, handles_.size());
        return Status::again;
    }
    const char* remedy =
        "check the routes of its network interface, or name only NICs that share a fabric in BRAID_DEVICES";
    if (kind_ == Kind::efa) {
        remedy = error == EINVAL ? "the peer is probably in another availability zone or subnet; start all "
                                   "instances in one subnet, ideally in a cluster placement group"
                                 : "see dmesg";
    }
    logf(std::exchange(has_refused_, true) ? LogLevel::debug : LogLevel::warn,
         "{}: cannot reach {} (making an address handle: {}); {}", label_, to_string(remote),
         std::generic_category().message(error), remedy);
    return Status::unreachable;
}

void AddressHandles::forget_if_unused(const Key& key) noexcept {
    if (!birthplace_.is_here()) return;  // A thread of the parent may have held the lock at the fork.
    const std::lock_guard lock(mutex_);
    // Another thread may have made a new handle under this key since the last reference went.
    const auto found = handles_.find(key);
    if (found != handles_.end() && found->second.expired()) handles_.erase(found);
}

}  // namespace braid::verbs
