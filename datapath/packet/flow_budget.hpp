// Each path that a rail sends on is a flow, which firewalls track until it has been idle for 30 s. Their
// tables are small, so a rail gets one flow, and the rails of a link share a fixed number of others.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driver/time.hpp"

namespace braid::packet {

/// Counts the extra flows of a link. One that is used in a period is tracked until the end of the next.
class FlowBudget {
public:
    /// Linux's nf_conntrack_udp_timeout.
    static constexpr Duration period = std::chrono::seconds(30);
    static constexpr std::uint32_t for_spraying = 64;
    /// The flows beyond `for_spraying` are reserved for replacing failed paths.
    static constexpr std::uint32_t in_all = 96;
    static constexpr std::uint32_t few_rails = 8;

    /// `rails` counts those on the link.
    explicit FlowBudget(const std::uint32_t& rails) : rails_(rails) {}
    FlowBudget(const FlowBudget&) = delete;
    FlowBudget& operator=(const FlowBudget&) = delete;

    /// Whether the link has so few rails that each may use every path.
    bool is_ample() const { return rails_ <= few_rails; }

    /// Moves on to the period of `now`, and returns its end.
    Time advance(Time now) {
        if (now < end_) return end_;
        previous_ = now < end_ + period ? current_ : 0;
        current_ = 0;
        return end_ = now - now.time_since_epoch() % period + period;
    }

    /// Counts one more flow. False if the count is at the limit.
    bool take(std::uint32_t limit) {
        if (!is_ample() && previous_ + current_ >= limit) return false;
        ++current_;
        return true;
    }

    /// For flows of the previous period that are still in use.
    void renew(std::uint32_t flows) {
        previous_ -= std::min(previous_, flows);
        current_ += flows;
    }

private:
    const std::uint32_t& rails_;
    Time end_{};
    std::uint32_t previous_ = 0;
    std::uint32_t current_ = 0;
};

/// Decides when an end that gets no answer tries another path.
class PathSearch {
public:
    /// A peer that computes answers within 10 ms, from its progress thread.
    static constexpr Duration least_silence = std::chrono::milliseconds(20);
    /// After this long, a new path is tried even if the budget is spent.
    static constexpr Duration long_silence = std::chrono::seconds(1);

    void on_answer() { since_ = never; }

    /// Call for each packet that needs an answer. Returns how long the present path has gone without one.
    Duration on_question(Time now) {
        since_ = std::min(since_, now);
        return now - since_;
    }

    /// Returns whether the caller may move to another path now, and if so restarts the wait.
    bool try_move(FlowBudget& budget, Time now) {
        budget.advance(now);
        if (now - since_ < long_silence && !budget.take(FlowBudget::in_all)) return false;
        since_ = now;
        return true;
    }

private:
    Time since_ = never;
};

}  // namespace braid::packet
