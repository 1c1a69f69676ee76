#pragma once

#include <list>
#include <mutex>
#include <string>

#include <braid/connection.hpp>

#include "ofi-shim/info.hpp"
#include "ofi-shim/waiting.hpp"

namespace braid::ofi {

/// Holds the events of connections, what the program writes to it, and the ends of asynchronous insertions
/// and registrations.
class EventQueue : public Object<EventQueue, fid_eq> {
public:
    struct Event {
        std::uint32_t kind = FI_NOTIFY;
        std::string bytes{};
        int error = 0;
        /// With these, `bytes` is an entry and then private data.
        const struct fid* connection = nullptr;
        Info info{};
    };
    using Events = std::list<Event>;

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

    /// Room for the events of a connection, which could not be reported again if memory ran out then.
    static Events reserve(std::size_t count);
    /// An fi_eq_cm_entry. `info` is that of a request. This and report_failure() use up one reserved event.
    void report_connection(Events& reserved, std::uint32_t kind, struct fid& object, ConstBytes private_data,
                           Info info = {});
    void report_failure(Events& reserved, struct fid& object, int error, ConstBytes private_data);
    /// Drops the unread connection events of an object that closes, and rejects its unread requests.
    void forget(const struct fid* object);

private:
    void push(Event event);
    void push_first_of(Events& events);
    void pop() noexcept;
    void clear_wakeup() noexcept;

    Use<Fabric> fabric_;
    std::mutex mutex_;
    Events events_;
    std::array<char, max_private_data> error_data_{};  ///< For callers that bring no buffer.
    /// Holds one completion while there are events, so that waits for events can use Braid's waits.
    braid::Domain wakeup_domain_;
    Placed<braid::CompletionQueue> wakeup_queue_;
    WaitObject wait_object_;
};

}  // namespace braid::ofi
