#pragma once

#include "datapath/progress/domain.hpp"

namespace braid::progress {

/// The descriptor that a program puts in its own epoll: an epoll of the domain's transports, a timer for
/// the next deadline, and a wakeup. It is readable until it has been put to sleep. Use it inside the domain
/// lock.
class WaitDescriptor : public Hook<WaitDescriptor> {
public:
    /// Throws Error.
    explicit WaitDescriptor(Domain& domain);
    WaitDescriptor(const WaitDescriptor&) = delete;
    WaitDescriptor& operator=(const WaitDescriptor&) = delete;
    ~WaitDescriptor();

    int descriptor() const { return epoll_.get(); }

    /// Throws Error.
    void add(int descriptor);
    void remove(int descriptor);

    void wake() { sleeper_.wake(); }
    void sleep_until(Time deadline);

private:
    Domain& domain_;
    Descriptor epoll_;
    Descriptor timer_;
    Time timer_set_for_ = never;
    Sleeper sleeper_;
};

/// What a failed system call for a wait descriptor throws.
[[noreturn]] void throw_descriptor_error();

}  // namespace braid::progress
