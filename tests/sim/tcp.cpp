#include "tests/sim/tcp.hpp"

#include <cmath>

namespace braid::sim {
namespace {

// RFC 9438, section 4.
constexpr double beta = 0.7;
constexpr double cubic_c = 0.4;
constexpr double alpha = 3 * (1 - beta) / (1 + beta);

constexpr Duration min_timeout = 200ms;

}  // namespace

TcpFlow::TcpFlow(Fabric& fabric, Station from, Station to)
    : fabric_(fabric), world_(fabric.world()), from_(from), to_(to), smoothed_(fabric.options().round_trip) {
    fill_window();
}

void TcpFlow::fill_window() {
    const auto room = [&] { return static_cast<int>(window_) - static_cast<int>(in_flight_.size()); };
    if (room() >= 2 || window_ < 6 || resends_due_ > 0) {
        while (room() > 0) send();
    }
    set_timer();
}

void TcpFlow::send() {
    const bool is_resend = resends_due_ > 0;
    resends_due_ -= is_resend ? 1 : 0;
    in_flight_.push_back({sent_, world_.now(), is_resend});
    fabric_.send_foreign(from_, to_, [self = std::weak_ptr(self_), number = sent_++] {
        if (const auto flow = self.lock()) (*flow)->acknowledge(number);
    });
}

// Jitter keeps the flow from locking onto the phase of the queue.
void TcpFlow::acknowledge(std::uint64_t number) {
    const Duration way_back = fabric_.options().round_trip / 2 + world_.random().up_to(20us);
    last_ack_at_ = std::max(last_ack_at_, world_.now() + way_back);
    world_.at(last_ack_at_, [this, number] { on_ack(number); }, self_);
}

void TcpFlow::on_ack(std::uint64_t number) {
    ++delivered_;
    if (in_flight_.empty() || number < in_flight_.front().number) return;
    for (; in_flight_.front().number < number; in_flight_.pop_front()) {
        ++resends_due_;
        if (in_flight_.front().number >= recovered_at_) reduce();
    }
    const Duration sample = world_.now() - in_flight_.front().sent_at;
    smoothed_ += (sample - smoothed_) / 8;
    shortest_ = std::min(shortest_, sample);
    // HyStart ends the first slow start when the delay rises.
    const bool has_queue = smoothed_ > shortest_ + std::clamp<Duration>(shortest_ / 8, 4ms, 16ms);
    if (last_maximum_ == 0 && window_ >= 16 && has_queue) last_maximum_ = reno_window_ = threshold_ = window_;
    in_flight_.pop_front();
    timeouts_ = 0;
    if (number >= recovered_at_) grow();
    fill_window();
}

void TcpFlow::grow() {
    if (window_ < threshold_) {
        window_ += 1;
        epoch_ = world_.now();
        return;
    }
    const double elapsed = std::chrono::duration<double>(world_.now() + smoothed_ - epoch_).count();
    const double plateau = std::cbrt(std::max(last_maximum_ - threshold_, 0.0) / cubic_c);
    const double cubic = cubic_c * std::pow(elapsed - plateau, 3) + last_maximum_;
    reno_window_ += (reno_window_ < last_maximum_ ? alpha : 1) / window_;
    // Until its first loss, Linux grows by at least a twentieth in each round trip.
    const double least = recovered_at_ == 0 ? 1.05 * window_ : window_;
    window_ = std::max(reno_window_, window_ + (std::clamp(cubic, least, 1.5 * window_) - window_) / window_);
}

void TcpFlow::reduce() {
    last_maximum_ = window_ < last_maximum_ ? window_ * (1 + beta) / 2 : window_;
    window_ = reno_window_ = threshold_ = std::max(window_ * beta, 2.0);
    epoch_ = world_.now();
    recovered_at_ = sent_;
}

// No probe is sent during a recovery, or for a lone segment, whose ack the receiver may be delaying.
void TcpFlow::set_timer() {
    if (timeouts_ == 0 && (in_flight_.size() < 2 || in_flight_.front().is_resend)) timeouts_ = 1;
    const Duration timeout = (min_timeout + smoothed_) * (1 << std::clamp(timeouts_ - 1, 0, 8));
    timer_at_ = world_.now() + (timeouts_ == 0 ? 2 * smoothed_ + 2ms : timeout);
    if (timer_at_ >= wake_at_) return;
    wake_at_ = timer_at_;
    world_.at(wake_at_, [this] { on_timer(); }, self_);
}

void TcpFlow::on_timer() {
    if (world_.now() != wake_at_) return;
    wake_at_ = timer_at_;
    if (world_.now() < timer_at_) return world_.at(wake_at_, [this] { on_timer(); }, self_);

    wake_at_ = never;
    if (timeouts_++ == 0) {
        send();
        return set_timer();
    }
    if (timeouts_ == 2) reduce();
    resends_due_ += in_flight_.size();
    in_flight_.clear();
    recovered_at_ = sent_;
    window_ = 1;
    fill_window();
}

}  // namespace braid::sim
