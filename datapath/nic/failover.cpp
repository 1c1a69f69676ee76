// Which rails of a connection work. A rail is down once its NIC reports that nothing answers, or once it
// completes nothing while the peer answers on another. Its packets then move to the other rails, and the
// receiver drops any that arrive twice. A pong on the rail brings it back.

#include <algorithm>
#include <bit>

#include "datapath/nic/sender.hpp"

namespace braid::nic {
namespace {

using namespace std::chrono_literals;
using packet::contains;
using packet::only;
using wire::precedes;

/// Far above a round trip under load, since a needless move sends a window twice.
constexpr Duration watch_interval = 20ms;
constexpr int strikes_until_down = 3;

/// A ping on a dead rail holds a send entry until the NIC gives up, so they become rarer: up to 640 ms.
constexpr int max_retry_doublings = 5;

}  // namespace

/// Pings a rail that is likely to work.
void Sender::ping_one() {
    pings_due |= std::bit_floor(working_rails());
}

void Sender::ping_all() {
    pings_due |= all_rails() & ~failed;
}

void Sender::start_watch() {
    next_watch_ = resources_.clock.now() + watch_interval;
}

// A quiet rail gets a strike only if a pong has come meanwhile. A NIC may hold a send for as long as the
// receiver has no buffer, and a peer that computes, or is short of memory, has none.
void Sender::watch(Time now) {
    const bool has_peer_answered = std::exchange(has_peer_answered_, false);
    for (std::size_t i = 0; i < states_.size(); ++i) {
        RailState& rail = states_[i];
        if (is_down(i)) retry(i);
        if (!std::exchange(rail.is_quiet, rail.in_flight != 0) || rail.in_flight == 0) {
            rail.strikes = 0;
            continue;
        }
        if (asked_at_ == never) ping_all();
        if (has_peer_answered && rail.strikes < strikes_until_down) ++rail.strikes;
        if (rail.strikes == strikes_until_down && working_rails() != only(i)) take_down(i);
    }
    next_watch_ = queue.records().empty() ? never : now + watch_interval;
}

/// Another rail must be working.
void Sender::take_down(std::size_t index) {
    for (packet::Record& record : queue.records()) {
        if (!record.in_flight() || record.rail != index) continue;
        queue.resend_later(record);
        moved_until_ = queue.first_fresh();
    }
    states_[index] = {.suspected_at = next_stamp_};
    down_ |= only(index);
    retries_ = 0;
    next_retry_ = {};
    retry(index);
}

void Sender::bring_up(std::size_t index) {
    down_ &= ~only(index);
    if (contains(data_rails_, index)) states_[index].window = rails_[index].traits().max_window;
}

bool Sender::was_down_at(std::size_t index, wire::Serial ping) const {
    return !precedes(ping, states_[index].suspected_at);
}

bool Sender::fail(std::size_t index) {
    failed |= only(index);
    const packet::RailSet left = data_rails_ & ~failed;
    if (left == 0) return false;
    // A rail that is only down is better than none.
    if ((left & ~down_) == 0) bring_up(std::countr_zero(left));
    take_down(index);
    return true;
}

void Sender::suspect(std::size_t index) {
    if (contains(suspects, index)) return;
    suspects |= only(index);
    states_[index].suspected_at = next_stamp_;
    retries_ = 0;
    next_retry_ = {};
    retry(index);
}

// The working rails are pinged too, because any ping that stays unanswered is repeated.
void Sender::retry(std::size_t index) {
    const Time now = resources_.clock.now();
    const bool is_hopeless = contains(failed, index) && retries_ != 0;
    if (now < next_retry_ || is_hopeless) return;
    next_retry_ = now + watch_interval * (1 << std::min<int>(retries_, max_retry_doublings));
    if (retries_ <= max_retry_doublings) ++retries_;
    ping_all();
}

void Sender::on_pong(const wire::Ack& pong) {
    const std::size_t index = pong.echo_attempt;
    if (index >= states_.size() || contains(failed, index)) return;
    has_peer_answered_ = !pong.has(wire::Ack::pushing_back);
    states_[index].is_quiet = false;
    const bool is_suspect = contains(down_ | suspects, index);
    if (!is_suspect || precedes(pong.echo_sequence, states_[index].suspected_at)) return;
    suspects &= ~only(index);
    bring_up(index);
}

}  // namespace braid::nic
