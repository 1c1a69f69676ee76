#pragma once

#include "tools/perf/tests.hpp"

namespace braid::tools::perf {

/// Carries out the client's plans until it has no more. Throws.
void serve(Channel& channel);

/// Carries out one plan.
void serve_round(Channel& channel, const Plan& plan, Workspace& memory);

/// Throws if the plan is not one that this version makes.
const Test& test_of(const Plan& plan);

}  // namespace braid::tools::perf
