#pragma once

#include "verbs/context.hpp"

namespace braid::verbs {

enum class Health : std::uint8_t {
    up,
    down,         ///< The port is not active. It may come back.
    readdressed,  ///< It no longer has the LID or GID that peers know.
    dead,         ///< The device has failed or was removed. This is final.
};

/// One link's view of its port. The links that share a context may each use theirs on any thread.
class PortEvents {
public:
    /// Notes the port's LID, and its GID of that index. The context must outlive it. Throws Error.
    PortEvents(const Context& context, unsigned port, unsigned gid_index = 0);

    /// Logs a change, with the remedy, once for the process. It makes system calls, so call it when
    /// something is wrong or before a sleep, and never in a steady-state poll.
    Health check() noexcept;

    /// What check() last found.
    Health latest() const noexcept { return health_; }

private:
    Health examine(ibv_port_attr& attributes) const noexcept;
    void announce(const ibv_port_attr& attributes) const;

    const Context& context_;
    std::uint8_t port_;
    unsigned gid_index_;
    ibv_gid gid_;
    std::uint16_t lid_ = 0;
    std::uint64_t changes_seen_ = 0;
    Health health_ = Health::up;
};

}  // namespace braid::verbs
