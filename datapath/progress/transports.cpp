#include "datapath/progress/transports.hpp"

#include "driver/opening.hpp"

namespace braid::progress {

using driver::local_transport_mask;

// The coarse clock costs a few nanoseconds, so a pass reads the real one only when a timer is near.
bool Transports::poll_clock(bool thorough) {
    const Time coarse = platform_.coarse_now();
    bool busy = false;
    // Polling a socket is a system call, which a program with only local peers should not pay each pass.
    if (has_idle_links_ && !thorough && std::exchange(idle_links_polled_at_, coarse) != coarse) {
        busy = network_.poll_all();
        if (busy) idle_links_polled_at_ = {};
    }

    const Time next = timers_.earliest();
    if (next == never || (!thorough && next > coarse + Platform::coarse_lag)) return busy;
    const Time now = clock_.now();
    while (Timer* timer = timers_.pop_expired(now)) timer->on_timer(now);
    return busy || next <= now;
}

void Transports::arm() {
    if (local_ != nullptr) local_->arm();
    network_.arm();
}

Time Transports::deadline() {
    return std::min(
        {timers_.earliest(), network_.deadline(), local_ != nullptr ? local_->deadline() : never});
}

const std::vector<int>& Transports::descriptors() {
    descriptors_.clear();
    if (!local_users_.empty()) local_->list_descriptors(descriptors_);
    network_.list_descriptors(descriptors_);
    return descriptors_;
}

std::uint64_t Transports::take_incarnation() {
    const std::uint64_t lowest_shared_bit = ~local_transport_mask + 1;
    if (local_ == nullptr) return latest_incarnation_ = platform_.random() | lowest_shared_bit;
    const std::uint64_t shared_bits = latest_incarnation_ & local_transport_mask;
    do {
        latest_incarnation_ = shared_bits | ((latest_incarnation_ + 1) & ~local_transport_mask);
    } while (local_users_.contains(latest_incarnation_));
    return latest_incarnation_;
}

bool Transports::open_local(const driver::Selection& selection, std::uint64_t incarnation) {
    if (local_ == nullptr) local_ = driver::open_local(selection, incarnation & local_transport_mask);
    return local_ != nullptr && selection.open_local;
}

std::unique_ptr<driver::LocalConnector> Transports::attach_local(const driver::Address& self,
                                                                 driver::Acceptor& acceptor) {
    local_users_.insert(self.incarnation);
    return local_->attach(self, acceptor);
}

void Transports::release(std::uint64_t incarnation) {
    local_users_.erase(incarnation);
}

void Transports::close_unused() {
    if (local_users_.empty()) local_.reset();
    network_.close_unused_links();
    count_links();
}

void Transports::count_links() {
    const std::size_t devices = network_.link_count() + (local_ != nullptr ? 1 : 0);
    const bool may_skip = platform_.spin_time() != Duration::zero();
    skips_idle_links_ = may_skip && (devices > 1 || network_.link_count() == 0);
    has_idle_links_ = skips_idle_links_ && network_.link_count() != 0;
}

}  // namespace braid::progress
