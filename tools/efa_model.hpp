#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/launch.hpp"

namespace braid::tools {

struct EfaModelOptions {
    /// By variable, such as EFA_MODEL_HOST. Empty values leave the variable as it is.
    std::map<std::string, std::string> settings;
    /// Counters that must, or must not, have risen.
    std::vector<std::string> required;
    std::vector<std::string> forbidden;
    bool counters = false;
    bool json = false;
    /// Where the counters go, if not to standard error.
    std::string output;
    CommandLine command;
};

struct ModelCounter {
    std::string name;
    std::uint64_t value;
};

/// braid efa-model: runs a command on the EFA device model. Returns the exit status.
int run_on_efa_model(const EfaModelOptions& options);

}  // namespace braid::tools
