#pragma once

#include <memory>

#include "driver/link.hpp"
#include "verbs/adapter.hpp"
#include "verbs/options.hpp"

namespace braid::verbs {

/// Datagrams over UD queue pairs, and RDMA over RC ones. Throws Error.
std::unique_ptr<driver::Link> open_link(const Adapter& adapter, const Options& options);

}  // namespace braid::verbs
