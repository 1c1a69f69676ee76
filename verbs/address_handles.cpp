#include "verbs/address_handles.hpp"

#include "driver/log.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {

AddressHandles::Shared AddressHandles::acquire(ibv_ah_attr destination) noexcept try {
    const Key key{std::to_array(destination.grh.dgid.raw), destination.dlid};
    if (const auto known = handles_.find(key); known != handles_.end()) return known->second.lock();

    ibv_ah* made = ibv_create_ah(context_.domain(), &destination);
    if (made == nullptr) {
        const int error = errno;
        const std::string action = "make an address handle for " + to_string(destination.grh.dgid);
        log(LogLevel::warn, explain(context_.label(), action, error));
        return nullptr;
    }
    Shared handle(made, [this, key, destroy = AddressHandle::deleter_type()](ibv_ah* unused) {
        handles_.erase(key);
        destroy(unused);
    });
    handles_[key] = handle;
    return handle;
} catch (const std::bad_alloc&) {
    return nullptr;
}

}  // namespace braid::verbs
