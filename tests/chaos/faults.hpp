// The faults that can be injected on the present rig.
#pragma once

#include <functional>
#include <vector>

#include "tests/chaos/crew.hpp"

namespace braid::test::chaos {

struct Fault {
    using Healing = std::function<void()>;

    const char* name;
    /// Starts the fault, on the worker at that place if it is a worker's, and returns what ends it.
    std::function<Healing(std::size_t place)> start;
    /// It may hold up the other workers, so no fault may start or heal while it lasts.
    bool may_block_others = false;
};

std::vector<Fault> faults_of_rig(Crew& crew, Random& random);

}  // namespace braid::test::chaos
