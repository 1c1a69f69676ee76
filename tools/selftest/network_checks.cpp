// Whether packets get through at all.

#include "tools/ping/diagnose.hpp"
#include "tools/ping/measure.hpp"
#include "tools/selftest/side.hpp"

namespace braid::tools::selftest {
namespace {

// Braid works around a dead path or a narrow one, so the other checks would not tell. Plain loss is no fault.
void paths(Side& side) {
    const Settings& settings = side.setup().settings;
    const Timeout timeout = Timeout(side.setup().limit) / 15;
    const ping::Report report = ping::measure(*side.peers.lookup(side.peer), settings, 20, timeout);
    const std::vector<ping::Finding> findings = ping::diagnose(report, settings, timeout);
    side.meet();  // Otherwise a side that fails and exits would look like a fault to the other.
    for (const ping::Finding& finding : findings) {
        if (finding.cause != "loss") side.fail(finding.cause + ": " + finding.what + " " + finding.remedy);
    }
}

void contact(Side& side) {
    side.exchange(8, 0);
}

}  // namespace

std::vector<Check> network_checks() {
    return {
        {"paths", "Every path of every rail carries a packet of full size", paths},
        {.name = "contact",
         .promise = "Both ends can open a connection at once",
         .body = contact,
         .is_vital = true},
    };
}

}  // namespace braid::tools::selftest
