#include "datapath/progress/free_cores.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <utility>

#include "driver/descriptor.hpp"

namespace braid::progress {
namespace {

using namespace std::chrono_literals;

/// The kernel counts in ticks of 10 ms.
constexpr Duration reading_interval = 100ms;

Duration time_of_own_thread() {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
}

}  // namespace

bool FreeCores::has_one(Time now) {
    const Duration elapsed = now - read_at_;
    if (elapsed < reading_interval) return has_one_;
    cpu_set_t cpus{};
    sched_getaffinity(0, sizeof cpus, &cpus);
    if (read_at_ == Time{}) has_one_ = CPU_COUNT(&cpus) > 1;

    const Duration own_time = time_of_own_thread();
    const Duration spare = read_longest_idle_time(cpus) + own_time - std::exchange(own_time_, own_time);
    // An average over a long pause says little about now.
    if (elapsed < 10 * reading_interval) has_one_ = spare >= elapsed * 3 / 4;
    read_at_ = now;
    return has_one_;
}

// The file has a line of totals, then one for each CPU: "cpu3 USER NICE SYSTEM IDLE ...". See proc_stat(5).
// It is read without a stream, which would allocate.
Duration FreeCores::read_longest_idle_time(const cpu_set_t& cpus) {
    std::array<char, 64 << 10> text;
    const Descriptor file(open("/proc/stat", O_RDONLY | O_CLOEXEC));
    const ssize_t size = read(file.get(), text.data(), text.size() - 1);
    text[std::max<ssize_t>(size, 0)] = '\0';

    std::int64_t longest = 0;
    unsigned cpu = 0;
    std::int64_t idle = 0;
    for (const char* line = std::strchr(text.data(), '\n');
         line != nullptr && std::sscanf(line, " cpu%u %*u %*u %*u %" SCNd64, &cpu, &idle) == 2;
         line = std::strchr(line + 1, '\n')) {
        if (CPU_ISSET(cpu, &cpus)) longest = std::max(longest, idle - std::exchange(idle_ticks_[cpu], idle));
    }
    return longest * (Duration(1s) / sysconf(_SC_CLK_TCK));
}

}  // namespace braid::progress
