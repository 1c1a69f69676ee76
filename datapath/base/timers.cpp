#include "datapath/base/timers.hpp"

#include "datapath/base/grow.hpp"

namespace braid {

bool Timers::reserve(std::size_t count) {
    return count <= heap_.capacity() || try_to_grow([&] { heap_.reserve(2 * count); });
}

void Timers::advance(Timer& timer, Time deadline) {
    timer.deadline_ = deadline;
    if (timer.position_ == Timer::unset) {
        timer.position_ = heap_.size();
        heap_.push_back(&timer);
    }
    sift(timer, timer.position_);
}

void Timers::cancel(Timer& timer) {
    if (timer.position_ == Timer::unset) return;
    Timer* last = heap_.back();
    heap_.pop_back();
    if (last != &timer) sift(*last, timer.position_);
    timer = {};
}

Timer* Timers::pop_expired(Time now) {
    if (earliest() > now) return nullptr;
    Timer* timer = heap_.front();
    cancel(*timer);
    return timer;
}

void Timers::place(Timer& timer, std::size_t position) {
    heap_[position] = &timer;
    timer.position_ = position;
}

void Timers::sift(Timer& timer, std::size_t position) {
    while (position > 0 && timer.deadline_ < heap_[(position - 1) / 2]->deadline_) {
        place(*heap_[(position - 1) / 2], position);
        position = (position - 1) / 2;
    }
    for (std::size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
        if (child + 1 < heap_.size() && heap_[child + 1]->deadline_ < heap_[child]->deadline_) ++child;
        if (timer.deadline_ <= heap_[child]->deadline_) break;
        place(*heap_[child], position);
        position = child;
    }
    place(timer, position);
}

}  // namespace braid
