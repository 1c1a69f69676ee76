// A run of checks between two supervisors. One leads, and names each check; the other follows.
#pragma once

#include "tools/selftest/report.hpp"
#include "tools/selftest/side.hpp"

namespace braid::tools::selftest {

/// These checks, or all if none is named, in the order in which they run. Throws, listing the choices.
std::vector<Check> choose_checks(const std::vector<std::string>& names);

/// Gives the facts of this host, and returns the partner's. Throws unless that runs the same release.
std::vector<Fact> greet(ControlChannel& partner, const std::vector<Fact>& facts);

std::vector<Result> lead(ControlChannel& partner, const std::vector<Check>& checks, const Settings& settings,
                         std::chrono::seconds limit);

/// Throws if the partner goes away between checks.
std::vector<Result> follow(ControlChannel& partner, const Settings& settings);

}  // namespace braid::tools::selftest
