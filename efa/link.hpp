#pragma once

#include <memory>

#include "efa/plan.hpp"

namespace braid::driver::efa {

/// Throws Error.
std::unique_ptr<Link> open_link(const verbs::Adapter& adapter, const Options& options);

}  // namespace braid::driver::efa
