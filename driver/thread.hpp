#pragma once

#include <csignal>
#include <thread>

namespace braid {

/// Starts a thread that takes none of the program's signals. Throws as std::thread does.
template <class Body>
std::thread start_quiet_thread(Body body) {
    struct BlockedSignals {
        BlockedSignals() {
            sigset_t all;
            sigfillset(&all);
            pthread_sigmask(SIG_SETMASK, &all, &original);
        }
        ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &original, nullptr); }
        sigset_t original{};
    };
    const BlockedSignals inherited;
    return std::thread(std::move(body));
}

}  // namespace braid
