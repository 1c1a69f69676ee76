#include "tools/run.hpp"

namespace braid::tools {

void run_preloaded(const CommandLine& command) {
    add_to_preload(find_library("libbraid-preload.so", "ofi-shim", "ofi"));
    replace_with(command);
}

}  // namespace braid::tools
