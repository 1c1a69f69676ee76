#pragma once

#include "datapath/progress/domain.hpp"

namespace braid::progress {

/// The descriptor that a program puts in its own epoll: an epoll of every link of the domain, a timer for
/// the next deadline, and a bell. It is readable until it has been put to sleep. Use it inside the gate.
class Watch : public Hook<Watch> {
public:
    /// Throws Error.
    explicit Watch(Domain& domain);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    int descriptor() const { return epoll_.get(); }

    /// Throws Error.
    void add(const Endpoint& endpoint);
    void remove(const Endpoint& endpoint);

    void wake() { sleeper_.wake(); }
    void sleep_until(Time deadline);

private:
    void include(int descriptor);

    Domain& domain_;
    Descriptor epoll_;
    Descriptor timer_;
    Time timer_set_for_ = never;
    Sleeper sleeper_;
};

/// What a failed system call for a wait descriptor throws.
[[noreturn]] void throw_descriptor_error();

}  // namespace braid::progress
