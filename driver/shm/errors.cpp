#include "driver/shm/errors.hpp"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include <braid/status.hpp>

#include "driver/log.hpp"

namespace braid::driver::shm {
namespace {

constexpr std::string_view sentence = "shm: cannot {}: {}";

const char* remedy(int error) {
    switch (error) {
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS: return "raise ulimit -n";
    case ENOMEM:
    case ENOBUFS: return "free some memory, or raise ulimit -v or vm.max_map_count";
    case EAGAIN: return "raise ulimit -l, or do without mlockall";
    case EFBIG: return "raise ulimit -f to 64 MiB or more";
    case ENOSPC: return "raise fs.epoll.max_user_watches";
    case EPERM:
    case EACCES:
    case ENOSYS: return "allow that in the sandbox, or leave shm out of BRAID_DEVICES";
    default: return "leave shm out of BRAID_DEVICES to do without it";
    }
}

}  // namespace

std::array<char, 128> explain(int error) noexcept {
    std::array<char, 128> text{};
    std::snprintf(text.data(), text.size(), "%s; %s", std::strerror(error), remedy(error));
    return text;
}

void throw_system_error(std::string_view action) {
    const int error = errno;
    throw Error(Status::device_error, fmt::format(sentence, action, explain(error).data()));
}

void log_system_error(std::string_view action, int error) noexcept {
    logf(LogLevel::warn, sentence, action, explain(error).data());
}

}  // namespace braid::driver::shm
