#include "datapath/progress/free_cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <limits>

#include "driver/grow.hpp"

namespace braid::progress {
namespace {

using namespace std::chrono_literals;

/// The kernel counts in ticks of 10 ms.
constexpr Duration reading_interval = 100ms;

/// The file has a line of totals, then one for each CPU: "cpu3 USER NICE SYSTEM IDLE ...". See proc_stat(5).
Duration idle_time_of(const cpu_set_t& cpus) {
    std::ifstream file("/proc/stat");
    std::int64_t total = 0;
    while (file.ignore(std::numeric_limits<std::streamsize>::max(), '\n') && file.peek() == 'c') {
        unsigned cpu = 0;
        std::int64_t busy = 0;
        std::int64_t idle = 0;
        file.ignore(3) >> cpu >> busy >> busy >> busy >> idle;
        if (CPU_ISSET(cpu, &cpus)) total += idle;
    }
    return total * (Duration(1s) / sysconf(_SC_CLK_TCK));
}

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

    const Duration before = spare_time_;
    try_to_grow([&] { spare_time_ = idle_time_of(cpus) + time_of_own_thread(); });
    // An average over a long pause says little about now.
    if (elapsed < 10 * reading_interval) has_one_ = spare_time_ - before >= elapsed * 3 / 4;
    read_at_ = now;
    return has_one_;
}

}  // namespace braid::progress
