// How a simulated test fails, and how the failure is replayed.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <string>

namespace braid::sim {

/// Runs the body for seeds 1 to `count`, and stops at the first that fails, printing how to replay it.
/// SIM_SEED is the first seed, and alone the only one. SIM_SEEDS replaces the count; SIM_SCALE multiplies it.
void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t)>& body);

/// Fails the current test. It returns, because links report from inside calls that cannot throw.
void fail(const std::string& why);
bool has_failed();

template <class... Args>
bool check(bool holds, fmt::format_string<Args...> why, Args&&... args) {
    if (!holds) fail(fmt::format(why, std::forward<Args>(args)...));
    return holds;
}

/// Whether SIM_TRACE asks for a line about each packet and operation.
bool tracing();

}  // namespace braid::sim
