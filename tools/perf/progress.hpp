#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace braid::tools::perf {

/// One line on standard error that says what is under way. It does nothing unless that is a terminal.
class ProgressLine {
public:
    explicit ProgressLine(std::size_t steps);
    ~ProgressLine();

    void show(std::size_t steps_done, std::string activity);
    /// Call it before printing anything else.
    void hide();

private:
    void tick();
    void draw();
    void replace_line(std::string text);

    const std::size_t steps_;
    const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
    std::size_t steps_done_ = 0;
    std::string activity_;
    std::size_t columns_used_ = 0;
    bool ending_ = false;
    std::mutex mutex_;
    std::condition_variable wake_;
    /// Moves the clock on once a second, so that the timed loops need not.
    std::thread ticker_;
};

}  // namespace braid::tools::perf
