// Reads hellos. One that cannot be taken now stays queued in the kernel, with the memory that it carries.
#pragma once

#include <unistd.h>

#include <vector>

#include "driver/shm/backoff.hpp"
#include "driver/shm/directory.hpp"
#include "driver/shm/event_set.hpp"
#include "driver/shm/socket.hpp"

namespace braid::driver::shm {

class Listener {
public:
    class Handler {
    public:
        /// `memory` is -1 if none came. Returns zero, or an errno to be offered the hello again.
        virtual int on_hello(const Hello& hello, int memory, pid_t sender) noexcept = 0;

    protected:
        ~Handler() = default;
    };

    /// Throws Error.
    Listener(std::uint64_t transport, EventSet& events, Directory& directory, Handler& handler);

    /// True if it has handed over every hello that was sent before the call.
    bool read_all();
    bool is_starved() const { return is_starved_; }
    /// When read_all() is due again, after it has failed.
    Time retry_time() const { return is_starved_ ? backoff_.until() : never; }

    /// The caller logs this errno, so read_all() need not.
    void skip_warning_of(int error) { logged_error_ = error; }

    /// Later hellos are refused.
    void shut_down() { socket_.shut_down(); }

    std::uint64_t strangers() const { return strangers_; }

private:
    /// A connection whose hello has not been taken.
    struct Arrival {
        Socket socket;
        pid_t pid = 0;
        bool is_in_event_set = false;
    };

    /// These return zero or an errno.
    int accept_all();
    int read_arrivals();
    int read(Arrival& arrival);

    EventSet& events_;
    Directory& directory_;
    Handler& handler_;
    /// The user that senders see on the socket. They are admitted by it even after this process has become
    /// another, since they may have sent frames already.
    uid_t user_ = geteuid();
    Socket socket_;
    std::vector<Arrival> arrivals_;
    Backoff backoff_;
    bool is_starved_ = false;
    bool has_warned_ = false;
    int logged_error_ = 0;
    std::uint64_t strangers_ = 0;
};

}  // namespace braid::driver::shm
