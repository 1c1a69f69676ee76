// Whether a poll has more to do than look at rings, and the descriptor to sleep on.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "driver/fork.hpp"
#include "driver/shm/tripwire.hpp"
#include "driver/time.hpp"

namespace braid::driver::shm {

/// What a watched descriptor belongs to. It may have gone, or its number been reused, by the time it is
/// named.
struct Source {
    enum class Kind : std::uint32_t { request, listener, inbound, outbound };

    Kind kind = Kind::request;
    std::uint32_t id = 0;
};

class Watch {
public:
    /// Throws Error.
    Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    int descriptor() const { return epoll_.get(); }
    bool has_tripwire() const { return tripwire_.works(); }

    /// Edge-triggered: whoever is named by take_ready() reads all there is. Closing the descriptor removes
    /// it.
    bool add(int fd, Source source);

    /// No descriptor has news, and nobody has asked for a thorough poll.
    bool is_quiet() const { return !alert_ && !tripwire_.is_tripped(); }

    /// The sources with news. In between news it makes no system call.
    std::span<const Source> take_ready();

    /// There is work that no ring shows: the next poll is thorough, and a sleeper wakes for it.
    void request_poll();
    /// The next poll is thorough, but need not come soon.
    void stay_alert() { alert_ = true; }
    void stand_down() { alert_ = armed_; }

    /// From now until disarm(), the caller may be asleep on the descriptor.
    void arm();
    void disarm() { armed_ = false; }
    bool is_armed() const { return armed_; }

private:
    static constexpr std::size_t batch = 64;

    bool is_time_to_look();

    bool alert_ = false;
    bool armed_ = false;
    unsigned looks_owed_ = 0;
    Duration last_look_{};
    PrivateDescriptor epoll_;
    PrivateDescriptor requests_;
    Tripwire tripwire_;
    std::array<Source, batch> ready_{};
    Birthplace birthplace_;
};

}  // namespace braid::driver::shm
