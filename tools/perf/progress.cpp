#include "tools/perf/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace braid::tools::perf {
namespace {

constexpr std::size_t bar_width = 20;

std::size_t terminal_width() {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressLine::ProgressLine(std::size_t steps) : steps_(steps) {
    if (isatty(STDERR_FILENO)) ticker_ = std::thread(&ProgressLine::tick, this);
}

ProgressLine::~ProgressLine() {
    if (!ticker_.joinable()) return;
    hide();
    {
        const std::lock_guard lock(mutex_);
        ending_ = true;
    }
    wake_.notify_one();
    ticker_.join();
}

void ProgressLine::show(std::size_t steps_done, std::string activity) {
    if (!ticker_.joinable()) return;
    const std::lock_guard lock(mutex_);
    steps_done_ = steps_done;
    activity_ = std::move(activity);
    draw();
}

void ProgressLine::hide() {
    const std::lock_guard lock(mutex_);
    if (!activity_.empty()) replace_line("");
    activity_.clear();
}

void ProgressLine::tick() {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, std::chrono::seconds(1), [this] { return ending_; })) {
        if (!activity_.empty()) draw();
    }
}

void ProgressLine::draw() {
    const auto seconds = (std::chrono::steady_clock::now() - start_) / std::chrono::seconds(1);
    const std::string bar(steps_done_ * bar_width / steps_, '#');
    replace_line(fmt::format("[{:.<{}}] {}/{}  {}:{:02}  {}", bar, bar_width, steps_done_ + 1, steps_,
                             seconds / 60, seconds % 60, activity_));
}

/// With no escape sequences, so that any terminal will do. A line that wrapped could not be erased.
void ProgressLine::replace_line(std::string text) {
    const std::size_t room = terminal_width() - 1;
    text = text.substr(0, room);
    std::fputs(fmt::format("\r{:<{}}\r", text, std::min(columns_used_, room)).c_str(), stderr);
    columns_used_ = text.size();
}

}  // namespace braid::tools::perf
