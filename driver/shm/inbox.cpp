// Which rings a poll looks at. How they come and go is in admission.cpp.
#include "driver/shm/inbox.hpp"

#include <bit>
#include <cstring>
#include <utility>

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// Giving the ring back a quarter at a time lets the sender copy in while the receiver copies out.
constexpr std::uint32_t bulk_per_poll = bulk_size / 4;

// A ring is watched once it has brought this many datagrams with no sleep in between.
constexpr std::uint32_t busy_streak = 8;
constexpr Duration idle_time = 20ms;
constexpr std::uint32_t polls_per_review = 1024;

// A sender fills a slot and then reads Segment::attention with no fence in between, since a fence would
// stall it until the line had crossed. So it may still read `watched` just after the receiver has changed
// that and found the ring empty. Its store is then on its way, which takes microseconds at worst, and the
// receiver keeps looking for this long.
constexpr Duration cooling_time = 1ms;

}  // namespace

std::span<const Incoming> Inbox::gather_from(std::vector<Inbound*>::iterator inbound, Incoming* end,
                                             unsigned room) {
    was_busy_ = true;
    end = take(**inbound, end, room);
    while (++inbound != watched_.end()) {
        (*inbound)->ring.release();
        end = take(**inbound, end);
    }
    if (has_chores()) return do_chores(end);
    return {datagrams_.data(), end};
}

Incoming* Inbox::take(Inbound& inbound, Incoming* end, unsigned room) {
    for (; room > 0 && inbound.ring.held().bulk < bulk_per_poll; --room) {
        ConstBytes bytes;
        switch (inbound.ring.pop(bytes)) {
        case RingReader::Found::nothing: return end;
        case RingReader::Found::datagram: (end++)->bytes = bytes; break;
        case RingReader::Found::returned_command: {
            Return returned;
            std::memcpy(&returned, bytes.data(), sizeof returned);
            observer_.on_return(inbound.peer, returned);
            break;
        }
        case RingReader::Found::garbage: condemn(inbound); return end;
        }
    }
    return end;
}

std::span<const Incoming> Inbox::do_chores(Incoming* end) {
    answer_doorbell();
    end = serve_called(end);
    if (polls_to_review_ == 0) review_watched();
    return {datagrams_.data(), end};
}

void Inbox::answer_doorbell() {
    if (doorbell_->rung.load(std::memory_order_relaxed) == 0) return;
    for (std::uint64_t bits = doorbell_->rung.exchange(0); bits != 0; bits &= bits - 1) {
        for (std::size_t id = std::countr_zero(bits); id < inbounds_.bound(); id += doorbell_bits) {
            Inbound* inbound = inbounds_.find(id);
            if (inbound == nullptr) continue;
            if (inbound->phase == Phase::idle && !inbound->ring.is_empty()) call(*inbound);
            if (inbound->phase == Phase::cooling && is_busy(*inbound)) set_watched(*inbound);
        }
    }
}

void Inbox::call(Inbound& inbound) {
    if (inbound.phase != Phase::idle) return;
    inbound.phase = Phase::called;
    called_.push_back(&inbound);
    if (std::exchange(inbound.sleep, sleeps_) != sleeps_) inbound.mark = inbound.ring.taken();
}

Incoming* Inbox::serve_called(Incoming* end) {
    std::size_t served = 0;
    std::size_t next = 0;
    for (; next < called_.size() && served < max_called_per_poll; ++next) {
        Inbound& inbound = *called_[next];
        inbound.ring.release();
        if (!inbound.corrupt && !inbound.ring.is_empty()) {
            end = take(inbound, end);
            if (is_busy(inbound) && watched_.size() < max_watched) {
                set_watched(inbound);
                watched_.push_back(&inbound);
            } else {
                called_[served++] = &inbound;
            }
        } else if (inbound.corrupt || inbound.hung_up) {
            forget(inbound);
        } else {
            inbound.phase = Phase::idle;
        }
    }
    // Those that were served go to the back of the queue.
    called_.erase(called_.begin() + served, called_.begin() + next);
    std::rotate(called_.begin(), called_.begin() + served, called_.end());
    return end;
}

bool Inbox::is_busy(const Inbound& inbound) {
    return inbound.ring.taken() - inbound.mark >= busy_streak && !inbound.hung_up && !inbound.corrupt;
}

void Inbox::set_watched(Inbound& inbound) {
    inbound.phase = Phase::watched;
    inbound.segment->attention.store(Attention::watched, std::memory_order_relaxed);
}

void Inbox::cool(Inbound& inbound, Time now) {
    inbound.mark = inbound.ring.taken();
    if (inbound.phase == Phase::cooling) return;
    inbound.phase = Phase::cooling;
    inbound.since = now;
    inbound.segment->attention.store(Attention::doorbell);
}

void Inbox::review_watched() {
    polls_to_review_ = polls_per_review;
    if (watched_.empty()) return;
    const Time now = std::chrono::steady_clock::now();
    for (Inbound* inbound : watched_) {
        if (inbound->phase != Phase::watched) continue;
        if (std::exchange(inbound->mark, inbound->ring.taken()) != inbound->ring.taken())
            inbound->since = now;
        if (now - inbound->since >= idle_time) cool(*inbound, now);
    }
    unwatch_finished(now);
}

void Inbox::unwatch_finished(Time now) {
    std::erase_if(watched_, [&](Inbound* inbound) {
        const bool is_cold = inbound->phase == Phase::cooling && now - inbound->since >= cooling_time;
        if (!is_cold && !inbound->hung_up && !inbound->corrupt) return false;
        inbound->phase = Phase::idle;
        call(*inbound);  // For one last look.
        return true;
    });
}

Duration Inbox::arm() {
    if (!watched_.empty()) {
        const Time now = std::chrono::steady_clock::now();
        for (Inbound* inbound : watched_) cool(*inbound, now);
        unwatch_finished(now);
    }
    announce_sleep();
    return watched_.empty() ? forever : cooling_time;
}

// Senders wake the receiver once for each number, so every wake that is read calls for a new one.
void Inbox::announce_sleep() {
    doorbell_->sleep.store(++sleeps_, std::memory_order_relaxed);
    // A sender that rings after this sees the number, and the next poll sees one that rang before.
    doorbell_->rung.fetch_or(0);
}

void Inbox::disarm() {
    doorbell_->sleep.store(0, std::memory_order_relaxed);
}

bool Inbox::expedite(std::uint64_t peer) {
    const auto found = by_peer_.find(peer);
    if (found == by_peer_.end()) return false;
    Inbound& inbound = *found->second;
    if (inbound.ring.is_empty() && inbound.ring.held().slots == 0) return false;
    call(inbound);  // The peer may have died between filling a slot and ringing.
    return true;
}

}  // namespace braid::driver::shm
