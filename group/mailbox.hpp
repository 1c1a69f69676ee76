#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace braid::group {

/// How other threads hand work to a progress thread. They may hold it for longer than that thread lives.
class Mailbox {
public:
    using Task = std::function<void()>;

    struct Batch {
        std::vector<Task> tasks;
        bool is_last = false;
    };

    /// `wake` is not called once close() has returned.
    explicit Mailbox(std::function<void()> wake) : wake_(std::move(wake)) {}

    /// A task that it accepts will run. It accepts none once it is closed.
    bool post(Task task) {
        const std::lock_guard lock(mutex_);
        if (is_closed_) return false;
        tasks_.push_back(std::move(task));
        wake_();
        return true;
    }

    void close() {
        const std::lock_guard lock(mutex_);
        if (!std::exchange(is_closed_, true)) wake_();
    }

    Batch take() {
        const std::lock_guard lock(mutex_);
        return {std::exchange(tasks_, {}), is_closed_};
    }

private:
    std::mutex mutex_;
    std::function<void()> wake_;
    std::vector<Task> tasks_;
    bool is_closed_ = false;
};

}  // namespace braid::group
