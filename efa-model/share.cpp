#include "efa-model/share.hpp"

namespace efa_model {

Share::Share(Fabric& fabric, DeviceId port, const File& wake)
    : users_(fabric.users), adapter_(fabric.adapter(port)), port_(port), self_(Owner::of(wake)) {
    const auto claimed = users_.claim_lowest(port, max_users, self_);
    if (!claimed) throw Refusal{ENOMEM};
    user_ = *claimed;
    // The last holder of this number may have been killed.
    adapter_.give_back_all(user_);
}

Share::~Share() {
    adapter_.give_back_all(user_);
    users_.release(port_, user_);
}

void Share::take(Resource resource, std::uint64_t amount, std::uint64_t limit) {
    if (adapter_.take(user_, resource, amount, limit)) return;
    reclaim_from_dead_users();
    require(adapter_.take(user_, resource, amount, limit), ENOMEM);
}

void Share::reclaim_from_dead_users() {
    for (std::uint32_t user = 0; user < max_users; ++user) {
        if (!adapter_.holds_any(user) || !users_.claim(port_, user, self_)) continue;
        adapter_.give_back_all(user);
        users_.release(port_, user);
    }
}

}  // namespace efa_model
