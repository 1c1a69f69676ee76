#pragma once

#include <algorithm>

#include "driver/time.hpp"

namespace braid::verbs {

/// A token bucket for evicting RC connections. With more peers than queue pairs, an all-to-all would
/// otherwise make a connection for each message, which costs more than sending the message as packets.
class EvictionBudget {
public:
    static constexpr int burst = 32;
    static constexpr Duration interval = std::chrono::milliseconds(100);

    bool take(Time now) {
        if (full_at_ > now + (burst - 1) * interval) return false;
        full_at_ = std::max(full_at_, now) + interval;
        return true;
    }

private:
    Time full_at_{};
};

}  // namespace braid::verbs
