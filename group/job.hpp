#pragma once

#include "group/engine.hpp"

namespace braid::group {

/// The ranks that were started together, and the way to their contacts: a launcher, or a root.
class Job : public Directory {
public:
    /// For any thread.
    virtual std::optional<Placement> placement() const = 0;
    /// With a placement: the same at all ranks.
    virtual std::string name() const = 0;
    /// Without one: why.
    virtual std::string absence() const { return {}; }
    /// Why a construct may have timed out, for the end of its message. Empty if nothing is known.
    virtual std::string describe_delay() const { return {}; }

    /// Gives the engine the contacts found, and asks for those that are due. Returns when to call again.
    virtual Time deliver(Engine& engine, Time now) = 0;
};

}  // namespace braid::group
