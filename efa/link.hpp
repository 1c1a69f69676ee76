#pragma once

#include <memory>

#include "efa/plan.hpp"

namespace braid::driver::efa {

/// `rail` is the device's position among those of this host. Throws Error.
std::unique_ptr<Link> open_link(const verbs::Adapter& adapter, std::uint16_t rail, const Options& options);

}  // namespace braid::driver::efa
