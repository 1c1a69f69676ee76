#include "tools/perf/round.hpp"

#include <algorithm>

namespace braid::tools::perf {

constexpr std::size_t cache_line = 64;

Round::Round(Channel& its_channel, const Plan& its_plan, Workspace& workspace, Role role)
    : channel(its_channel),
      plan(its_plan),
      workspace_(workspace),
      role_(role),
      stride_(std::max<std::size_t>((plan.size + cache_line - 1) / cache_line, 1) * cache_line),
      memory_(workspace.reserve(channel, stride_ * plan.window)),
      requests_(plan.window) {
    if (plan.check != Check::untimed) return;
    arrivals_.resize(plan.window);
    for (std::uint64_t slot = 0; slot < plan.window; ++slot)
        workspace_.fill(buffer(slot), pattern_of_slot(slot, role_));
}

void Round::drain() {
    for (Request& pending : requests_) channel.wait(pending);
}

std::uint64_t Round::count_damaged_slots() {
    const Role peer = role_ == Role::client ? Role::server : Role::client;
    std::uint64_t count = 0;
    for (std::uint64_t slot = 0; slot < arrivals_.size(); ++slot) {
        const ConstBytes message = arrivals_[slot];
        count += !message.empty() && !workspace_.holds(message, pattern_of_slot(slot, peer));
    }
    return count;
}

Pattern Round::pattern_of_slot(std::uint64_t slot, Role owner) const {
    return {plan.first_number + 2 * slot + static_cast<std::uint64_t>(owner), Check::all};
}

}  // namespace braid::tools::perf
