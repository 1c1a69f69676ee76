// The receiving half of a link. The few busiest rings are watched: every poll looks at their next slot,
// and their senders do nothing but fill it. All others ring the doorbell, so idle peers cost nothing.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "driver/shm/numbered.hpp"
#include "driver/shm/ring.hpp"
#include "driver/shm/socket.hpp"
#include "driver/shm/watch.hpp"

namespace braid::driver::shm {

class Inbox {
public:
    /// Hears of what is not a datagram. Peers go by their incarnation.
    class Observer {
    public:
        virtual void on_return(std::uint64_t peer, const Return& returned) = 0;
        virtual void on_corruption(std::uint64_t peer) = 0;

    protected:
        ~Observer() = default;
    };

    /// Throws Error.
    Inbox(std::uint64_t incarnation, Watch& watch, Observer& observer);

    /// Releases the previous datagrams, and takes a bounded number from each ring.
    /// All that is rare happens in tail calls, so the common poll saves no registers.
    std::span<const Incoming> gather() {
        // After a pause, the first datagram goes up alone: a look at the slot behind it is a cache miss.
        const unsigned share = was_busy_ ? datagrams_per_ring : 1;
        Incoming* end = datagrams_.data();
        for (auto inbound = watched_.begin(); inbound != watched_.end(); ++inbound) {
            RingReader& ring = (*inbound)->ring;
            ring.release();
            for (unsigned room = share; room > 0 && !ring.is_empty(); --room, ++end) {
                if (!ring.pop_inline(*end)) return gather_from(inbound, end, room);
            }
        }
        was_busy_ = end != datagrams_.data();
        if (has_chores()) [[unlikely]]
            return do_chores(end);
        return {datagrams_.data(), end};
    }

    /// Accepts all who have connected.
    void admit();
    void read_notes(std::uint32_t id);
    /// admit() lacked descriptors or memory, and nothing will say when to try again.
    bool is_starved() const { return starved_; }
    void retry_if_starved();

    /// Has every sender wake this link. Returns for how long that can be trusted.
    Duration arm();
    void disarm();

    /// Whether datagrams of this peer are unread or still in use. If so, gather() will see to them.
    bool expedite(std::uint64_t peer);

    /// Null if the peer has not connected, or is gone.
    std::shared_ptr<Segment> segment_of(std::uint64_t peer) const;

    void count(std::map<std::string, std::uint64_t>& counters) const;

private:
    enum class Phase : std::uint8_t {
        arriving,  ///< Its hello has not been read.
        idle,      ///< In no list.
        called,    ///< In called_, until it is found empty.
        watched,   ///< In watched_.
        cooling,   ///< Told to ring again, but still in watched_.
    };

    struct Inbound {
        RingReader ring;
        Phase phase = Phase::arriving;
        bool hung_up = false;
        bool corrupt = false;
        std::uint32_t id = 0;
        std::uint32_t mark = 0;   ///< ring.taken() at the latest sleep or review.
        std::uint64_t sleep = 0;  ///< The latest sleep, as of when it last rang.
        Time since{};             ///< When it was last seen busy, or began to cool.
        std::uint64_t peer = 0;
        std::shared_ptr<Segment> segment;
        Socket socket;
    };

    static constexpr std::size_t max_watched = 16;
    static constexpr std::size_t max_called_per_poll = 16;
    static constexpr std::size_t datagrams_per_ring = 32;

    bool has_chores() {
        const bool is_rung = doorbell_->rung.load(std::memory_order_relaxed) != 0;
        return --polls_to_review_ == 0 || is_rung || !called_.empty();
    }

    std::span<const Incoming> gather_from(std::vector<Inbound*>::iterator inbound, Incoming* end,
                                          unsigned room);
    Incoming* take(Inbound& inbound, Incoming* end, unsigned room = datagrams_per_ring);
    std::span<const Incoming> do_chores(Incoming* end);
    Incoming* serve_called(Incoming* end);
    void answer_doorbell();
    void call(Inbound& inbound);
    static bool is_busy(const Inbound& inbound);
    static void set_watched(Inbound& inbound);
    static void cool(Inbound& inbound, Time now);
    void review_watched();
    void unwatch_finished(Time now);
    void announce_sleep();

    void greet(Inbound& inbound);
    void starve(int error);
    void condemn(Inbound& inbound);
    void forget(Inbound& inbound);

    std::vector<Inbound*> watched_;
    std::shared_ptr<Doorbell> doorbell_;
    std::uint32_t polls_to_review_ = 1;
    bool was_busy_ = false;  ///< The latest poll found something in a watched ring.
    std::vector<Inbound*> called_;
    std::uint64_t sleeps_ = 0;

    Watch& watch_;
    Observer& observer_;
    PrivateDescriptor doorbell_memory_;
    Socket listener_;
    Numbered<Inbound> inbounds_;
    std::unordered_map<std::uint64_t, Inbound*> by_peer_;
    bool starved_ = false;
    Time starved_at_{};
    std::uint64_t strangers_ = 0;
    std::uint64_t corrupt_rings_ = 0;

    std::array<Incoming, (max_watched + max_called_per_poll) * datagrams_per_ring> datagrams_{};
};

}  // namespace braid::driver::shm
