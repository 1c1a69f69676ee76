#pragma once

#include <memory>

#include "datapath/base/clock.hpp"
#include "driver/transport.hpp"

namespace braid::progress {

/// The datagrams of a local transport as a link, so that the prober treats shm like any other rail.
/// Throws Error.
std::unique_ptr<driver::Link> local_probe_link(std::unique_ptr<driver::LocalTransport> transport,
                                               const driver::Address& self, TimeSource& clock);

}  // namespace braid::progress
