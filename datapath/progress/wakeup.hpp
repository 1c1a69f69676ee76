#pragma once

#include <sys/eventfd.h>

#include <cstdint>

#include "driver/descriptor.hpp"

namespace braid::progress {

/// A descriptor that is readable from signal() until clear(). Any thread may signal it.
class Wakeup {
public:
    /// False if the process is out of descriptors.
    explicit operator bool() const { return static_cast<bool>(event_); }
    int descriptor() const { return event_.get(); }

    void signal() const { eventfd_write(event_.get(), 1); }
    void clear() const {
        eventfd_t count = 0;
        eventfd_read(event_.get(), &count);
    }

private:
    Descriptor event_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

}  // namespace braid::progress
