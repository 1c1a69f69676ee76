#pragma once

#include <string_view>
#include <vector>

namespace braid::tools::selftest {

class Side;

/// Two processes run the body at once, each with its own Side. Most bodies do the same on both, so that each
/// device is seen to send and to receive.
struct Check {
    std::string_view name;
    std::string_view promise;
    void (*body)(Side&);
    bool is_vital = false;            ///< If it fails, later checks could only fail the same way.
    bool has_progress_thread = true;  ///< False where that thread would hide a fault.
    bool has_threads = false;
    bool has_short_timeout = false;  ///< It waits for a peer timeout, so that is made short.
    bool loses_its_peer = false;     ///< The sides do not meet at the end.
    bool needs_gpu = false;          ///< It is skipped unless both sides have one.
};

std::vector<Check> network_checks();
std::vector<Check> message_checks();
std::vector<Check> memory_checks();
std::vector<Check> gpu_checks();
std::vector<Check> progress_checks();
std::vector<Check> lifetime_checks();

}  // namespace braid::tools::selftest
