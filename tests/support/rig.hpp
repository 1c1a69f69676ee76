// The rig that a test runs on, as the environment describes it for hosts i = 0, 1, ...:
//
//   RIG_DEVICES_i   becomes the host's BRAID_DEVICES; else that is inherited; else it is udp:lo
//   RIG_NETNS_i     a network namespace to enter, by name or by path
//   RIG_ENV_i       NAME=VALUE pairs to set, separated by spaces (too late for LD_PRELOAD)
//   RIG_SLOW        a factor on time limits
#pragma once

#include <chrono>

namespace braid::test {

using Clock = std::chrono::steady_clock;

/// Moves this process, which must have one thread, to a place of the rig. Places wrap around.
void enter_rig(int place);

/// A time limit, stretched by RIG_SLOW.
std::chrono::milliseconds scaled(std::chrono::milliseconds limit);

/// How long to wait for something that must happen.
std::chrono::milliseconds patience();

}  // namespace braid::test
