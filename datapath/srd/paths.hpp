#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "datapath/packet/rail.hpp"
#include "datapath/srd/round_trip.hpp"

namespace braid::srd {

/// Sprays packets over a rail's open paths, avoids those that lose several in a row, and retries them. A rail
/// starts with one open path. It opens others as far as its link's FlowBudget allows.
class Paths {
public:
    explicit Paths(const packet::Rail& rail)
        : budget_(rail.local->flows),
          path_burst_(rail.traits().path_burst),
          all_((1U << rail.traits().paths) - 1),
          open_(budget_ != nullptr ? only(rail.hello_path) : all_),
          current_(rail.hello_path),
          newest_(rail.hello_path) {}

    /// For the next packet of this size.
    std::uint8_t choose(std::uint32_t size, Time now) {
        review(now);
        bulk_bytes_ += size;
        if (failed_ != 0 && now >= next_trial_) return trial(now);
        if (burst_bytes_ + size > path_burst_ || (failed_ & only(current_)) != 0) move_on();
        burst_bytes_ += size;
        return current_;
    }

    /// A batch that starts on a fresh path can leave in whole bursts.
    void start_batch() {
        if (burst_bytes_ > path_burst_ / 4) move_on();
    }

    void avoid(std::uint8_t path) {
        if (current_ == path) move_on();
    }

    /// For an ack or a ping. Those change paths too, or one dead path could lose them all.
    std::uint8_t next(Time now) {
        review(now);
        move_on();
        return current_;
    }

    void on_delivered(std::uint8_t path) { forget_losses(only(path)); }

    void on_lost(std::uint8_t path, Time now) {
        const Set bit = only(path) & open_;
        if (failed_ == 0 && (lost_two_ & bit) != 0) next_trial_ = now + trial_interval;
        failed_ |= lost_two_ & bit;
        lost_two_ |= lost_one_ & bit;
        lost_one_ |= bit;
    }

    /// For each packet sent and each timeout. Silence may mean that all the open paths are dead, at this end
    /// or at the peer's, so both ends then exchange one for another.
    void await_ack(const RoundTrip& round_trip, Time now) {
        const Duration silence = search_.on_question(now);
        if (silence >= packet::PathSearch::least_silence) [[unlikely]]
            on_silence(silence, round_trip, now);
    }

    void on_ack() {
        search_.on_answer();
        peer_should_move_ = false;
    }

    /// Whether the next ping is to ask the peer to move. It is asked once for each move of this end.
    bool take_request_to_move() { return std::exchange(peer_should_move_, false); }
    void on_request_to_move(Time now);

    int failed() const { return std::popcount(failed_); }

private:
    /// A bit for each path.
    using Set = std::uint16_t;
    static_assert(driver::max_paths <= 16);

    static constexpr Duration trial_interval = 2ms;

    static Set only(unsigned path) { return 1U << path; }

    /// The next path of the set, in turn.
    static std::uint8_t following(std::uint8_t path, Set set) {
        const Set later = set & ~((2U << path) - 1);
        return std::countr_zero(later != 0 ? later : set);
    }

    // If all paths have failed, the fault is elsewhere, and they are used in turn.
    void move_on() {
        burst_bytes_ = 0;
        if (open_ != all_) widen();
        const Set working = open_ & ~failed_;
        current_ = following(current_, working != 0 ? working : open_);
    }

    std::uint8_t trial(Time now) {
        next_trial_ = now + trial_interval;
        return tried_ = following(tried_, failed_);
    }

    void forget_losses(Set paths) {
        lost_one_ &= ~paths;
        lost_two_ &= ~paths;
        failed_ &= ~paths;
    }

    void review(Time now) {
        if (now >= period_end_) [[unlikely]]
            start_period(now);
    }

    void start_period(Time now);
    void widen();
    void on_silence(Duration silence, const RoundTrip& round_trip, Time now);
    void replace_current();

    packet::FlowBudget* budget_;
    packet::PathSearch search_;
    packet::PathSearch peers_search_;  ///< Times the peer's requests to move.
    Time latest_request_{};
    Time next_trial_{};
    Time period_end_{};             ///< Of the budget's period in which the open paths were last counted.
    std::uint64_t bulk_bytes_ = 0;  ///< Sent in that period.
    std::uint32_t burst_bytes_ = 0;
    std::uint32_t path_burst_;
    Set all_;
    Set open_;
    // The open paths that have lost at least one, two and three packets in a row.
    Set lost_one_ = 0;
    Set lost_two_ = 0;
    Set failed_ = 0;
    std::uint8_t current_;
    std::uint8_t newest_;  ///< The path that was opened last.
    std::uint8_t tried_ = 0;
    bool peer_should_move_ = false;
};

}  // namespace braid::srd
