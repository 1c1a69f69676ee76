// Built in place of launcher.cpp without the feature 'group'.
#include <stdexcept>

#include "tools/perf/launcher.hpp"

namespace braid::tools::perf {

bool is_launched() {
    return false;
}

Ranks meet_ranks(const Address&, const Settings&) {
    throw std::runtime_error("this build cannot run under a launcher; build Braid with -Dgroup=enabled");
}

}  // namespace braid::tools::perf
