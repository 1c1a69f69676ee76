#include "efa-model/system.hpp"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>

namespace efa_model {

void fail(const std::string& action) {
    throw std::system_error(errno, std::generic_category(), "cannot " + action);
}

void complain(const std::string& message) {
    dprintf(STDERR_FILENO, "efa-model: %s\n", message.c_str());
}

void File::reset(int fd) {
    if (fd_ >= 0) close(fd_);
    fd_ = fd;
}

int reopen(int pid, int fd, int flags) {
    const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(fd);
    return open(path.c_str(), flags | O_CLOEXEC);
}

void wake_through(int pid, int fd) {
    const File pipe(reopen(pid, fd, O_RDWR | O_NONBLOCK));
    [[maybe_unused]] const ssize_t written = write(pipe.fd(), "", 1);
}

int open_pipe(int flags) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) fail("make a pipe");
    const File reader(ends[0]);
    const File writer(ends[1]);
    const int fd = reopen(getpid(), reader.fd(), O_RDWR | flags);
    if (fd < 0) fail("open a pipe through /proc");
    return fd;
}

void* map_shared(int fd, std::size_t size) {
    struct stat status{};
    if (fstat(fd, &status) != 0 || static_cast<std::size_t>(status.st_size) != size) return nullptr;
    void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED) return nullptr;
    // Device memory is large and sparse.
    madvise(address, size, MADV_DONTDUMP);
    return address;
}

void unmap(void* address, std::size_t size) {
    munmap(address, size);
}

int start_thread(pthread_t& thread, void* (*body)(void*), void* argument) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(&thread, nullptr, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return error;
}

bool under_valgrind() {
    const char* preloaded = std::getenv("LD_PRELOAD");
    return preloaded && std::strstr(preloaded, "vgpreload");
}

std::size_t page_size() {
    return static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::size_t whole_pages(std::size_t bytes) {
    return (bytes + page_size() - 1) / page_size() * page_size();
}

}  // namespace efa_model
