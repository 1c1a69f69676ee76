#include "driver/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

namespace braid::driver {
namespace {

unsigned forks = 0;
std::mutex descriptors_lock;
std::set<int>* descriptors =
    nullptr;  // Never destroyed: the progress thread may run while the process exits.

void enter_child() {
    ++forks;
    if (descriptors != nullptr) {
        for (const int fd : *descriptors) close(fd);
        descriptors->clear();
    }
    descriptors_lock.unlock();
}

// pthread_atfork runs prepare handlers in reverse order of registration. This one is registered first, so its
// lock is taken after those of the layers above, as it is everywhere else.
[[gnu::constructor(101)]] void watch_forks() {
    pthread_atfork([] { descriptors_lock.lock(); }, [] { descriptors_lock.unlock(); }, enter_child);
}

}  // namespace

Birthplace::Birthplace() : forks_(forks) {}

bool Birthplace::is_here() const {
    return forks_ == forks;
}

PrivateDescriptor::PrivateDescriptor(const std::function<int()>& open) {
    const std::lock_guard lock(descriptors_lock);
    fd_ = open();
    if (fd_ < 0) return;
    try {
        if (descriptors == nullptr) descriptors = new std::set<int>;
        descriptors->insert(fd_);
    } catch (const std::bad_alloc&) {
        close(std::exchange(fd_, -1));
        errno = ENOMEM;
    }
}

PrivateDescriptor::~PrivateDescriptor() {
    if (fd_ < 0 || !birthplace_.is_here()) return;
    const std::lock_guard lock(descriptors_lock);
    descriptors->erase(fd_);
    close(fd_);
}

}  // namespace braid::driver
