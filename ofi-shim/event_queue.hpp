#pragma once

#include <deque>
#include <mutex>
#include <string>

#include "ofi-shim/waiting.hpp"

namespace braid::ofi {

/// Holds what the program writes to it, and the ends of asynchronous insertions and registrations.
class EventQueue : public Object<EventQueue, fid_eq> {
public:
    EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context);

    int control(int command, void* argument) { return wait_object_.control(command, argument); }
    WaitObject& wait_object() noexcept { return wait_object_; }

    ssize_t read(std::uint32_t* kind, void* buffer, std::size_t length, std::uint64_t flags);
    ssize_t read_blocking(std::uint32_t* kind, void* buffer, std::size_t length, int timeout,
                          std::uint64_t flags);
    ssize_t read_error(fi_eq_err_entry* entry, std::uint64_t flags);
    ssize_t write(std::uint32_t kind, const void* buffer, std::size_t length, std::uint64_t flags);

    /// An event of the provider's own. A non-zero `error` makes it an error entry.
    void report(std::uint32_t kind, const fi_eq_entry& entry, int error = 0);

private:
    struct Event {
        std::uint32_t kind = FI_NOTIFY;
        std::string bytes{};
        int error = 0;
    };

    void push(Event event);
    void pop() noexcept;

    Use<Fabric> fabric_;
    std::mutex mutex_;
    std::deque<Event> events_;
    /// Holds one completion while there are events, so that waits for events can use Braid's waits.
    braid::Domain wakeup_domain_;
    braid::CompletionQueue wakeup_queue_;
    WaitObject wait_object_;
};

}  // namespace braid::ofi
