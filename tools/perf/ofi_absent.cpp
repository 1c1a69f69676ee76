// Built in place of ofi_channel.cpp where libfabric's headers are missing.
#include "tools/perf/ofi_channel.hpp"

namespace braid::tools::perf {

std::unique_ptr<OfiChannel> OfiChannel::open(const OfiChoice&, const std::string&,
                                             std::chrono::milliseconds) {
    throw std::runtime_error("this build cannot use libfabric; build Braid with -Dofi=enabled");
}

}  // namespace braid::tools::perf
