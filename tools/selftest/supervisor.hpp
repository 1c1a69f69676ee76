#pragma once

#include "tools/selftest/report.hpp"
#include "tools/selftest/side.hpp"

namespace braid::tools::selftest {

/// How long a process may take, beyond a check's limit, to start or to say how it went.
inline constexpr std::chrono::seconds grace{5};

/// Runs this side of a check in a process of its own, which may crash or hang, while the partner does the
/// same for the other. Both get the whole result. False if the partner is lost, and the result says so too.
bool supervise(const Setup& setup, ControlChannel& partner, Result& result);

}  // namespace braid::tools::selftest
