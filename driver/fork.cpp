#include "driver/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

#include "driver/grow.hpp"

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
    // The entry is allocated first. Closing a socket that was just accepted would lose what it holds.
    std::set<int>::node_type entry;
    const bool has_entry = try_to_grow([&] {
        if (descriptors == nullptr) descriptors = new std::set<int>;
        entry = std::set<int>{-1}.extract(-1);
    });
    if (!has_entry) {
        errno = ENOMEM;
        return;
    }
    fd_ = entry.value() = open();
    if (fd_ >= 0) descriptors->insert(std::move(entry));
}

PrivateDescriptor::~PrivateDescriptor() {
    if (fd_ < 0 || !birthplace_.is_here()) return;
    const std::lock_guard lock(descriptors_lock);
    descriptors->erase(fd_);
    close(fd_);
}

}  // namespace braid::driver
