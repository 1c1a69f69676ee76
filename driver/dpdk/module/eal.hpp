// DPDK's runtime, started so that the host program does not notice.
#pragma once

#include <functional>
#include <string>

#include "driver/dpdk/nic.hpp"

namespace braid::driver::dpdk {

/// Starts the EAL, unless Braid or the host program has. Throws Error.
void start_eal(const NicRequest& request, LogSink log);

/// The errors that DPDK has logged since the last call. Empty under the host program's EAL, whose log is its
/// own.
std::string take_logged_errors();

/// Keeps the program's signals from a thread that calls DPDK.
void block_signals();

/// Runs `work` on a thread that takes no signals, and waits for it. Changes to that thread's affinity or
/// namespace do not affect the caller, and threads that it starts take no signals either.
void run_on_helper_thread(const std::function<void()>& work);

}  // namespace braid::driver::dpdk
