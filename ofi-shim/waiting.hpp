// Wait objects and wait sets: how queues and counters let a program sleep.
#pragma once

#include <rdma/fi_eq.h>

#include <braid/completion.hpp>

#include "ofi-shim/fabric.hpp"
#include "ofi-shim/placement.hpp"

namespace braid::ofi {

/// libfabric's timeouts are milliseconds, and negative for none.
inline Timeout timeout_of(int milliseconds) noexcept {
    return milliseconds < 0 ? forever : std::chrono::milliseconds(milliseconds);
}

/// What is left of a timeout, for a call that may have to wait more than once.
class Deadline {
public:
    explicit Deadline(int milliseconds) noexcept : timeout_(timeout_of(milliseconds)) {}

    Timeout remaining() const noexcept;

private:
    Timeout timeout_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class WaitSet : public Object<WaitSet, fid_wait> {
public:
    WaitSet(Fabric& fabric, const fi_wait_attr& attributes, void* context);

    int control(int command, void* argument);
    int wait(int timeout) noexcept;

    braid::WaitSet core;

private:
    Use<Fabric> fabric_;
    fi_wait_obj kind_;
};

/// The wait object of one queue or counter, and its place in a wait set.
class WaitObject {
public:
    WaitObject(Placement& source, fi_wait_obj kind, fid_wait* set);
    WaitObject(const WaitObject&) = delete;
    WaitObject& operator=(const WaitObject&) = delete;
    ~WaitObject();

    /// FI_GETWAIT and FI_GETWAITOBJ.
    int control(int command, void* argument);
    Status prepare() noexcept;

private:
    Placement& source_;
    fi_wait_obj kind_;
    Use<WaitSet> set_;
};

/// fi_trywait for one queue, counter or wait set.
Status prepare_wait(fid& object) noexcept;

}  // namespace braid::ofi
