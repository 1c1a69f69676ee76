// The one place that knows which drivers exist.

#include <array>

#include "driver/driver.hpp"

#ifdef BRAID_WITH_SHM
#include "driver/shm/driver.hpp"
#endif
#ifdef BRAID_WITH_EFA
#include "efa/driver.hpp"
#endif
#ifdef BRAID_WITH_VERBS
#include "verbs/driver.hpp"
#endif
#ifdef BRAID_WITH_UDP
#include "driver/udp/driver.hpp"
#endif
#ifdef BRAID_WITH_DPDK
#include "driver/dpdk/driver.hpp"
#endif

namespace braid::driver {

std::span<const Driver* const> all_drivers() {
    static const std::vector<const Driver*> best_first = {
#ifdef BRAID_WITH_SHM
        &shm::driver(),
#endif
#ifdef BRAID_WITH_EFA
        &efa::driver(),
#endif
#ifdef BRAID_WITH_VERBS
        &verbs::driver(),
#endif
#ifdef BRAID_WITH_UDP
        &udp::driver(),
#endif
#ifdef BRAID_WITH_DPDK
        &dpdk::driver(),
#endif
    };
    return best_first;
}

}  // namespace braid::driver
