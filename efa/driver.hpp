// AWS's Elastic Fabric Adapter. To read: plan, link, then the two data paths, verbs_path and direct_path.
#pragma once

#include "driver/driver.hpp"

namespace braid::driver::efa {

const Driver& driver();

}  // namespace braid::driver::efa
