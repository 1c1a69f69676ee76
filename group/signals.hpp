#pragma once

#include <pthread.h>

#include <csignal>

namespace braid::group {

/// Threads that start while it exists inherit the mask, so they never receive the program's signals.
/// Fault signals stay unblocked, since the program's handlers run on one of those threads.
class SignalsBlocked {
public:
    SignalsBlocked() {
        sigset_t blocked;
        sigfillset(&blocked);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
        pthread_sigmask(SIG_BLOCK, &blocked, &original_);
    }
    SignalsBlocked(const SignalsBlocked&) = delete;
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &original_, nullptr); }

private:
    sigset_t original_{};
};

}  // namespace braid::group
