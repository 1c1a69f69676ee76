#include "driver/shm/listener.hpp"

#include <cerrno>

#include "driver/log.hpp"
#include "driver/shm/errors.hpp"

namespace braid::driver::shm {
namespace {

// More than the kernel's usual cap on a listener's queue.
constexpr int max_accepts = 4096 + 2;
// Senders that have connected and not yet sent. Beyond this many, the oldest has to connect again.
constexpr std::size_t max_arrivals = 4;
// Not EAGAIN, because mmap can fail with that.
constexpr int no_hello_yet = -1;

}  // namespace

Listener::Listener(std::uint64_t transport, EventSet& events, Directory& directory, Handler& handler)
    : events_(events), directory_(directory), handler_(handler), socket_(Socket::listen(transport)) {
    if (!socket_ || !events_.add(socket_.get(), Event::hello)) throw_system_error("listen for local peers");
    // Senders would count frames as acknowledged that this end can never read.
    if (!socket_.accept() && errno != EAGAIN) throw_system_error("accept local peers");
    arrivals_.reserve(max_arrivals + 1);
}

bool Listener::read_all() {
    if (backoff_.is_waiting()) return false;
    const int error = accept_all();
    const bool is_starved = error != 0;
    if (std::exchange(is_starved_, is_starved) != is_starved) directory_.set_listener_starved(is_starved);
    if (error == 0) {
        backoff_.reset();
        return true;
    }
    if (error != logged_error_ && !std::exchange(has_warned_, true))
        log_system_error("accept a local peer yet", error);
    backoff_.fail();
    events_.request_poll();  // To set the timer.
    return false;
}

int Listener::accept_all() {
    for (int accepted = 0; accepted < max_accepts; ++accepted) {
        // Oldest first after every accept, so that one sender's hellos keep their order.
        if (const int error = read_arrivals()) return error;
        Socket socket = socket_.accept();
        if (!socket) {
            // The kernel says EMFILE even if nobody waits.
            const int error = errno;
            return error == EAGAIN || error == EINVAL || !is_readable(socket_.get()) ? 0 : error;
        }
        if (const std::optional<pid_t> pid = socket.peer_of_user(user_)) {
            arrivals_.push_back({std::move(socket), *pid});
        } else if (++strangers_ == 1) {
            logf(LogLevel::info, "shm: refused a process of another user");
        }
    }
    events_.repeat(Event::hello);
    return read_arrivals();
}

int Listener::read_arrivals() {
    if (arrivals_.size() > max_arrivals) arrivals_.front().socket.shut_down();
    for (auto arrival = arrivals_.begin(); arrival != arrivals_.end();) {
        const int error = read(*arrival);
        if (error != 0 && error != no_hello_yet) return error;
        arrival = error == 0 ? arrivals_.erase(arrival) : arrival + 1;
    }
    return 0;
}

// Zero if the arrival is finished with; otherwise no_hello_yet or an errno.
int Listener::read(Arrival& arrival) {
    Hello hello;
    Descriptor memory;
    switch (arrival.socket.peek(hello, memory)) {
    case Socket::Found::hello: return handler_.on_hello(hello, memory.get(), arrival.pid);
    case Socket::Found::no_descriptor: return EMFILE;
    case Socket::Found::try_later: return errno;
    case Socket::Found::end: return 0;
    case Socket::Found::nothing: break;
    }
    if (!arrival.is_in_event_set && !events_.add(arrival.socket.get(), Event::hello)) return errno;
    arrival.is_in_event_set = true;
    return no_hello_yet;
}

}  // namespace braid::driver::shm
