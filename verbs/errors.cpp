#include "verbs/errors.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <system_error>

#include <braid/status.hpp>

#include "driver/grow.hpp"

namespace braid::verbs {
namespace {

constexpr const char* exhausted = "the host or the device is out of resources; use fewer domains on it";

std::string remedy(int error) {
    rlimit locked{};
    getrlimit(RLIMIT_MEMLOCK, &locked);
    // The kernel answers ENOMEM above the limit, and EPERM if the limit is zero. Queues count too.
    if ((error == ENOMEM && locked.rlim_cur != RLIM_INFINITY) || (error == EPERM && locked.rlim_cur == 0)) {
        return fmt::format(
            "the memlock limit is {} KiB; raise it with 'ulimit -l unlimited', in "
            "/etc/security/limits.conf, or with docker's '--ulimit memlock=-1'. If that is not it, {}",
            locked.rlim_cur / 1024, exhausted);
    }
    switch (error) {
    case ENOMEM:
    case ENOSPC: return exhausted;
    case EMFILE: return "raise 'ulimit -n'";
    case EPERM:
    case EACCES: return "give this user read and write access to /dev/infiniband/uverbs*";
    case EOPNOTSUPP:
    case EPROTONOSUPPORT:
    case ENOSYS: return "the device or its driver lacks this capability; update them, or set BRAID_DEVICES";
    default: return "see dmesg and ibv_devinfo, or choose another device with BRAID_DEVICES";
    }
}

}  // namespace

std::string explain(std::string_view device, std::string_view action, int error) {
    return fmt::format("{}: cannot {}: {}; {}", device, action, std::generic_category().message(error),
                       remedy(error));
}

void log_failure(LogLevel level, std::string_view device, std::string_view action, int error) noexcept {
    try_to_grow([&] { log(level, explain(device, action, error)); });
}

void fail(std::string_view device, std::string_view action, int error) {
    throw Error(error == ENOMEM ? Status::out_of_memory : Status::device_error,
                explain(device, action, error));
}

}  // namespace braid::verbs
