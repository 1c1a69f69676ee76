#pragma once

namespace braid {

/// Checks the variables that no field of Settings stands for. Throws Error.
void check_environment();

}  // namespace braid
