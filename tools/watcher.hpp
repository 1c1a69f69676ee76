// A process that waits for the end of this one, which is then free to become another program.
#pragma once

#include <functional>
#include <vector>

namespace braid::tools {

/// Starts a process that is no child of this one, in a session of its own, and has only standard error and
/// the `kept` descriptors. It calls `begin`, waits until this process has ended, calls `finish` and exits.
/// Returns its process id, or -1 if there can be none.
int start_watcher(std::vector<int> kept, const std::function<void()>& begin,
                  const std::function<void()>& finish);

}  // namespace braid::tools
