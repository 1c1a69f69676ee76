#pragma once

#include "driver/transport.hpp"

namespace braid::driver::shm {

/// Throws Error.
std::unique_ptr<LocalTransport> open_transport(std::uint64_t id);

}  // namespace braid::driver::shm
