#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <mutex>
#include <string>

namespace braid::verbs {

/// A context's asynchronous events. Each can be read only once, and all links of the process share the
/// context, so this keeps a summary for all of them. Thread-safe.
class AsyncEvents {
public:
    struct Summary {
        std::uint64_t port_changes = 0;  ///< Events so far that concern the state or address of any port.
        bool is_fatal = false;
    };

    /// Throws Error.
    AsyncEvents(ibv_context* context, std::string label);

    /// Reads and acknowledges the events that wait. Not for a forked child, which would take its parent's.
    Summary read() noexcept;

private:
    ibv_context* context_;
    std::string label_;
    std::mutex mutex_;
    Summary summary_;
};

}  // namespace braid::verbs
