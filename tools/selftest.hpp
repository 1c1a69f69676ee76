#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid::tools {

struct SelftestOptions {
    std::string peer;
    std::string listen;
    /// Overrides BRAID_DEVICES.
    std::string devices;
    std::vector<std::string> checks;     ///< Empty: all.
    std::uint32_t timeout_seconds = 30;  ///< For each check.
    bool json = false;
};

/// braid selftest: runs the checks and prints the report. False unless they passed.
bool run_selftest(const SelftestOptions& options);

}  // namespace braid::tools
