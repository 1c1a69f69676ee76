// How a rail opens and closes paths.
#include "datapath/srd/paths.hpp"

namespace braid::srd {
namespace {

using packet::FlowBudget;
using packet::PathSearch;

/// On a link with many rails, a rail earns one more path with so many bytes in a period. So the budget goes
/// to the busy rails, and they share it.
constexpr std::uint64_t bytes_per_path = 128 << 10;

}  // namespace

// A rail keeps its extra paths only if it sent `bytes_per_path` for each in the period that has ended.
void Paths::start_period(Time now) {
    if (budget_ == nullptr) {
        period_end_ = never;
        return;
    }
    const Time previous_end = std::exchange(period_end_, budget_->advance(now));
    const unsigned extra = std::popcount(open_) - 1;
    const bool has_earned = std::exchange(bulk_bytes_, 0) >= extra * bytes_per_path || budget_->is_ample();
    if (has_earned && period_end_ == previous_end + FlowBudget::period) return budget_->renew(extra);

    const Set working = open_ & ~failed_;
    if (working != 0 && (working & only(current_)) == 0) current_ = following(current_, working);
    open_ = only(current_);
    forget_losses(~open_);
}

void Paths::widen() {
    const bool has_earned = bulk_bytes_ >= std::popcount(open_) * bytes_per_path || budget_->is_ample();
    if (!has_earned || !budget_->take(FlowBudget::for_spraying)) return;
    newest_ = following(newest_, all_ & ~open_);
    open_ |= only(newest_);
}

void Paths::on_silence(Duration silence, const RoundTrip& round_trip, Time now) {
    if (budget_ == nullptr || silence < 2 * round_trip.probe_delay() || !search_.try_move(*budget_, now))
        return;
    replace_current();
    peer_should_move_ = true;
}

// The requests that have piled up while this end was not running count as one. A peer that goes on asking
// gets its move even if the budget is spent.
void Paths::on_request_to_move(Time now) {
    const Duration pause = now - std::exchange(latest_request_, now);
    if (budget_ == nullptr || pause < PathSearch::least_silence / 2) return;
    if (pause > 2 * PathSearch::long_silence) peers_search_.on_answer();
    peers_search_.on_question(now);
    if (peers_search_.try_move(*budget_, now)) replace_current();
}

void Paths::replace_current() {
    if (open_ == all_) return;
    newest_ = following(newest_, all_ & ~open_);
    open_ ^= only(current_) | only(newest_);
    forget_losses(only(current_));
    current_ = newest_;
}

}  // namespace braid::srd
