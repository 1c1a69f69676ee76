#include "tools/perf/launcher.hpp"

#include <cstdlib>
#include <stdexcept>

#include <braid/group.hpp>

namespace braid::tools::perf {

bool is_launched() {
    return std::getenv("PMIX_RANK") != nullptr;
}

Ranks meet_ranks(const Address& own, const Settings& settings) {
    if (!is_launched()) {
        throw std::runtime_error("incast and all-to-all need a launcher, as in: mpirun -n 4 braid perf");
    }
    group::Process process(own, {.settings = settings});
    const group::Group world = process.world().value();
    Ranks ranks{.own = world.rank()};
    for (const group::Member& member : world.members()) ranks.addresses.push_back(member.address);
    world.destruct().check();
    return ranks;
}

}  // namespace braid::tools::perf
