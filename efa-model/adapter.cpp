#include "efa-model/adapter.hpp"

#include <algorithm>

namespace efa_model {

void Adapter::set_health(Health health) {
    if (health_ == Health::up) cut_at_ = Clock::now();
    const Health before = health_.exchange(health);
    if (health == Health::fatal) ++resets_;
    if ((before == Health::down) != (health == Health::down)) ++port_changes_;
}

bool Adapter::take(std::uint32_t user, Resource resource, std::uint64_t amount, std::uint64_t limit) {
    std::uint32_t total = total_[resource];
    while (total + amount <= limit) {
        if (!total_[resource].compare_exchange_weak(total, total + amount)) continue;
        held_[user][resource] += amount;
        return true;
    }
    return false;
}

void Adapter::give_back(std::uint32_t user, Resource resource, std::uint32_t amount) {
    held_[user][resource] -= amount;
    total_[resource] -= amount;
}

void Adapter::give_back_all(std::uint32_t user) {
    for (std::size_t kind = 0; kind < resource_kinds; ++kind) total_[kind] -= held_[user][kind].exchange(0);
}

bool Adapter::holds_any(std::uint32_t user) const {
    return std::ranges::any_of(held_[user], [](const auto& amount) { return amount != 0; });
}

}  // namespace efa_model
