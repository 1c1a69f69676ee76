#include "gpu-model/system.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <system_error>
#include <thread>

namespace gpu_model {
namespace {

class BlockedSignals {
public:
    BlockedSignals() {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

}  // namespace

void fail(const std::string& action) {
    throw std::system_error(errno, std::generic_category(), "cannot " + action);
}

void complain(const std::string& message) {
    dprintf(STDERR_FILENO, "gpu-model: %s\n", message.c_str());
}

File::~File() {
    if (fd_ >= 0) close(fd_);
}

File reopen(int fd) {
    return File(open(("/proc/self/fd/" + std::to_string(fd)).c_str(), O_RDWR | O_CLOEXEC));
}

void start_thread(const char* name, std::function<void()> body) {
    const BlockedSignals inherited;
    std::thread thread(std::move(body));
    pthread_setname_np(thread.native_handle(), name);
    thread.detach();
}

std::uint64_t random_number() {
    std::uint64_t number = 0;
    if (getrandom(&number, sizeof number, 0) != sizeof number) fail("get a random number");
    return number;
}

std::size_t page_size() {
    return static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::string to_hex(Address address) {
    char text[24];
    std::snprintf(text, sizeof text, "%#" PRIx64, address);
    return text;
}

}  // namespace gpu_model
