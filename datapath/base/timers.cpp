#include "datapath/base/timers.hpp"

#include "driver/grow.hpp"

namespace braid {

bool Timers::enroll() {
    const auto grow = [&] { heap_.reserve(enrolled_ + enrolled_ / 4 + 16); };
    if (enrolled_ == heap_.capacity() && !try_to_grow(grow)) return false;
    ++enrolled_;
    return true;
}

void Timers::advance(Timer& timer, Time deadline) {
    timer.deadline_ = deadline;
    if (timer.position_ == Timer::unset) {
        timer.position_ = heap_.size();
        heap_.emplace_back();
    }
    sift({deadline, &timer}, timer.position_);
}

void Timers::cancel(Timer& timer) {
    if (timer.position_ == Timer::unset) return;
    const Entry last = heap_.back();
    heap_.pop_back();
    if (last.timer != &timer) sift(last, timer.position_);
    timer.deadline_ = never;
    timer.position_ = Timer::unset;
}

Timer* Timers::pop_expired(Time now) {
    if (earliest() > now) return nullptr;
    Timer* timer = heap_.front().timer;
    cancel(*timer);
    return timer;
}

void Timers::place(Entry entry, std::size_t position) {
    heap_[position] = entry;
    entry.timer->position_ = position;
}

void Timers::sift(Entry entry, std::size_t position) {
    while (position > 0 && entry.deadline < heap_[(position - 1) / 2].deadline) {
        place(heap_[(position - 1) / 2], position);
        position = (position - 1) / 2;
    }
    for (std::size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
        if (child + 1 < heap_.size() && heap_[child + 1].deadline < heap_[child].deadline) ++child;
        if (entry.deadline <= heap_[child].deadline) break;
        place(heap_[child], position);
        position = child;
    }
    place(entry, position);
}

}  // namespace braid
