#include <sys/epoll.h>

#include <mutex>

#include "datapath/progress/waitable.hpp"

namespace braid {

struct WaitSet::State {
    Descriptor epoll{epoll_create1(EPOLL_CLOEXEC)};
    std::mutex mutex;
    struct Member {
        std::shared_ptr<progress::Waitable> waitable;
        int descriptor;
    };
    std::vector<Member> members;
};

WaitSet::WaitSet() : state_(std::make_unique<State>()) {
    if (!state_->epoll) progress::throw_descriptor_error();
}

WaitSet::WaitSet(WaitSet&&) noexcept = default;
WaitSet& WaitSet::operator=(WaitSet&&) noexcept = default;
WaitSet::~WaitSet() = default;

void WaitSet::add(Waitable& member) {
    if (state_ == nullptr) progress::throw_moved_from();
    const int descriptor = member.descriptor();
    const std::lock_guard lock(state_->mutex);
    state_->members.reserve(state_->members.size() + 1);
    epoll_event event{.events = EPOLLIN};
    if (epoll_ctl(state_->epoll.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
        if (errno == EEXIST) return;
        progress::throw_descriptor_error();
    }
    state_->members.push_back({member.state_, descriptor});
}

void WaitSet::remove(Waitable& member) noexcept {
    if (state_ == nullptr || member.state_->domain().lock().is_forked()) return;
    const std::lock_guard lock(state_->mutex);
    const auto found = std::ranges::find(state_->members, member.state_, &State::Member::waitable);
    if (found == state_->members.end()) return;
    epoll_ctl(state_->epoll.get(), EPOLL_CTL_DEL, found->descriptor, nullptr);
    state_->members.erase(found);
}

int WaitSet::descriptor() const noexcept {
    return state_ != nullptr ? state_->epoll.get() : -1;
}

Status WaitSet::prepare_wait() noexcept {
    if (state_ == nullptr) return Status::closed;
    const std::lock_guard lock(state_->mutex);
    Status result = Status::ok;
    for (const State::Member& member : state_->members) {
        const Status status = member.waitable->prepare_wait();
        if (status != Status::ok) result = status;
    }
    return result;
}

Status WaitSet::wait(TimeLimit timeout) noexcept {
    const Time deadline =
        after(std::chrono::steady_clock::now(), std::max<Timeout>(timeout, Timeout::zero()));
    for (;;) {
        const Status status = prepare_wait();
        if (status != Status::ok) return status == Status::again ? Status::ok : status;
        if (std::chrono::steady_clock::now() >= deadline) return Status::timed_out;
        pollfd all{.fd = descriptor(), .events = POLLIN};
        progress::sleep_on({&all, 1}, deadline);
    }
}

}  // namespace braid
