#include "datapath/message/deadlines.hpp"

#include <algorithm>

#include "driver/grow.hpp"

namespace braid::message {
namespace {

constexpr Duration retry_interval = std::chrono::milliseconds(1);

}  // namespace

Deadlines::Deadlines(BatchClock& clock, Timers& timers, Listener& listener)
    : clock_(clock), timers_(timers), listener_(listener) {
    if (!timers.enroll()) throw std::bad_alloc();
}

bool Deadlines::make_room() {
    std::erase_if(heap_, [&](const Entry& entry) { return !listener_.is_under_way(entry.id); });
    std::ranges::make_heap(heap_, std::greater{}, &Entry::deadline);
    try_to_grow([&] { heap_.reserve(2 * heap_.size() + 16); });
    return heap_.size() < heap_.capacity();
}

void Deadlines::add(std::uint64_t id, Time deadline, Status cause) {
    // Operations mostly end in the order of their deadlines, so popping ended ones here usually avoids the
    // sweep in make_room().
    while (!heap_.empty() && !listener_.is_under_way(heap_.front().id)) pop();
    heap_.push_back({deadline, id, cause});
    std::ranges::push_heap(heap_, std::greater{}, &Entry::deadline);
    timers_.fire_by(*this, deadline);
}

void Deadlines::retry_soon(std::uint64_t id, Status cause) {
    add(id, clock_.now() + retry_interval, cause);
}

Deadlines::Entry Deadlines::pop() {
    std::ranges::pop_heap(heap_, std::greater{}, &Entry::deadline);
    const Entry earliest = heap_.back();
    heap_.pop_back();
    return earliest;
}

void Deadlines::on_timer(Time now) noexcept {
    while (!heap_.empty()) {
        const bool is_under_way = listener_.is_under_way(heap_.front().id);
        if (is_under_way && heap_.front().deadline > now)
            return timers_.fire_by(*this, heap_.front().deadline);
        const Entry entry = pop();
        if (is_under_way) listener_.on_deadline(entry.id, entry.cause);
    }
}

}  // namespace braid::message
