#pragma once

#include <cstdint>
#include <optional>

#include "efa-model/report.hpp"
#include "efa-model/system.hpp"

namespace efa_model {

/// Catches a thread as it writes to a doorbell, with userfaultfd's write protection. That needs no signal
/// handler, lets the device thread sleep, and shows the ring as it is just before the doorbell rings.
class DoorbellTrap {
public:
    struct Write {
        void* page;
        int thread;
    };

    /// False if the kernel, a sandbox or valgrind refuses. The page must then be polled.
    bool adopt(void* page);

    /// Lifting the guard lets a caught thread go on.
    void set_guard(void* page, bool on) const;

    std::optional<Write> next_write() const;

    /// Whose code a caught thread was running: posts_by_libefa, posts_direct or posts_unobserved.
    Counter author_in(int thread) const;

    /// Readable while a thread is caught. Negative before the first adopt().
    int fd() const { return faults_.fd(); }

private:
    void start();

    bool started_ = false;
    File faults_;
    std::uintptr_t libefa_begin_ = 0;
    std::uintptr_t libefa_end_ = 0;
};

}  // namespace efa_model
