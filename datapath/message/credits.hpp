// Receiver credits bound what unexpected messages can occupy. There are two kinds, bytes and messages, and
// each is a running total: the receiver says how much may have been sent in all.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "datapath/wire/serial.hpp"

namespace braid::message {

/// What a sender may use before it has heard from the receiver.
inline constexpr std::uint32_t initial_byte_credit = 64 << 10;
inline constexpr std::uint32_t initial_message_credit = 1024;

/// The sender's side. Any credit left admits one more message, so none is too large to ever fit.
class Allowance {
public:
    explicit Allowance(std::uint32_t initial) : limit_(wire::first_serial + initial), left_(initial) {}

    bool is_left() const { return left_ > 0; }
    void spend(std::uint32_t amount) { left_ -= amount; }
    std::uint32_t spent() const { return limit_ - left_ - wire::first_serial; }

    /// The receiver has said that no more will come soon.
    bool is_denied() const { return denied_; }

    void update(wire::Serial limit, bool denied) {
        if (wire::precedes(limit, limit_)) return;
        denied_ = denied || (limit == limit_ && denied_);
        left_ += limit - limit_;
        limit_ = limit;
    }

private:
    wire::Serial limit_;
    std::int32_t left_;
    bool denied_ = false;
};

/// What an endpoint can hold of one kind, for all peers together.
struct Budget {
    std::size_t capacity = 0;
    std::uint32_t min_window = 0;  ///< The initial credit.
    std::uint32_t max_window = 0;
    std::size_t held = 0;
    std::size_t promised = 0;  ///< Windows beyond the initial credit.

    bool is_full() const { return held + min_window > capacity; }
};

/// The receiver's side, for one peer.
class Grant {
public:
    explicit Grant(std::uint32_t initial) : window_(initial) { set_limit(used_ + initial); }

    wire::Serial limit() const { return limit_; }
    bool is_denied() const { return denied_; }
    std::size_t held() const { return held_; }
    std::uint32_t charged() const { return used_ - wire::first_serial; }

    void charge(std::uint32_t amount) { used_ += amount; }
    bool is_low(std::uint32_t further = 0) const { return wire::precedes(low_mark_, used_ + further); }
    /// Whether the sender is further over its limit than one message can explain.
    bool is_overdrawn(const Budget& budget) const {
        return wire::distance(limit_, used_) > static_cast<std::int32_t>(budget.min_window);
    }
    void hold(std::uint32_t amount, Budget& budget) {
        held_ += amount;
        budget.held += amount;
    }
    void release(std::uint32_t amount, Budget& budget) {
        held_ -= amount;
        budget.held -= amount;
    }

    /// Raises or denies a limit that is running low. True if the sender should be told.
    bool review(Budget& budget) { return is_low() && refill(budget); }

    /// For a new connection. What is held stays held.
    void restart(Budget& budget) {
        set_window(budget.min_window, budget);
        used_ = wire::first_serial;
        set_limit(used_ + window_);
        denied_ = false;
    }

private:
    // A peer that holds little is served even when the budget is full, so one flood stalls nobody else.
    bool refill(Budget& budget) {
        if (budget.is_full() && held_ >= budget.min_window / 2) return !std::exchange(denied_, true);

        const std::size_t room = budget.capacity - std::min(budget.capacity, budget.held + budget.promised);
        const std::size_t wanted = std::min<std::size_t>({room / 8, 2 * window_, budget.max_window});
        set_window(std::max<std::size_t>(wanted, budget.min_window), budget);
        // The limit always rises, which is how the sender tells a new grant from an old denial.
        set_limit(wire::precedes(limit_, used_ + window_) ? used_ + window_ : limit_ + 1);
        denied_ = false;
        return true;
    }

    void set_limit(wire::Serial limit) {
        limit_ = limit;
        low_mark_ = limit - window_ / 2;
    }

    void set_window(std::uint32_t window, Budget& budget) {
        budget.promised = budget.promised + window - window_;
        window_ = window;
    }

    wire::Serial used_ = wire::first_serial;
    wire::Serial limit_ = 0;
    wire::Serial low_mark_ = 0;
    std::uint32_t window_;
    bool denied_ = false;
    std::size_t held_ = 0;
};

}  // namespace braid::message
