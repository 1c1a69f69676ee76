#include "driver/socket_watcher.hpp"

#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace braid::driver {

/// An AIO context is the address of its completion ring, which starts like `struct aio_ring` in fs/aio.c.
struct SocketWatcher::Context {
    std::uint32_t id;
    std::uint32_t capacity;
    std::atomic<std::uint32_t> head;
    std::atomic<std::uint32_t> tail;
    std::uint32_t magic;
    std::uint32_t compatible_features;
    std::uint32_t incompatible_features;
};

namespace {

using Context = SocketWatcher::Context;

constexpr std::uint32_t ring_magic = 0xa10a10a1;

// Destroying a context takes tens of milliseconds, so they are kept for the next transport.
std::array<std::atomic<Context*>, 1024> spares;

// They do not work in a forked child.
[[gnu::constructor]] void forget_spares_at_fork() {
    pthread_atfork(nullptr, nullptr, [] { std::fill(spares.begin(), spares.end(), nullptr); });
}

Context* obtain_context() {
    for (auto& spare : spares) {
        if (Context* context = spare.exchange(nullptr)) return context;
    }
    Context* context = nullptr;
    if (syscall(SYS_io_setup, 1, &context) != 0) return nullptr;
    if (context->magic == ring_magic && context->incompatible_features == 0) return context;
    syscall(SYS_io_destroy, context);
    return nullptr;
}

bool keep_context(Context* context) {
    for (auto& spare : spares) {
        Context* none = nullptr;
        if (spare.compare_exchange_strong(none, context)) return true;
    }
    return false;
}

}  // namespace

SocketWatcher::~SocketWatcher() {
    if (context_ == nullptr || !birthplace_.is_here()) return;
    io_event event{};
    timespec timeout{.tv_sec = 1};
    if (!has_fired()) syscall(SYS_io_cancel, context_, &request_, &event);  // It then completes.
    const bool is_idle = !works_ || syscall(SYS_io_getevents, context_, 1, 1, &event, &timeout) == 1;
    if (!is_idle || !keep_context(context_)) syscall(SYS_io_destroy, context_);
}

void SocketWatcher::watch(int fd) {
    if (context_ == nullptr) context_ = obtain_context();
    if (context_ != nullptr) {
        head_ = context_->tail.load();
        context_->head.store(head_);
        request_ = {};
        request_.aio_lio_opcode = IOCB_CMD_POLL;
        request_.aio_fildes = fd;
        request_.aio_buf = POLLIN;
        iocb* requests = &request_;
        works_ = syscall(SYS_io_submit, context_, 1, &requests) == 1;
    }
    tail_ = works_ ? &context_->tail : &always_fired;
    if (!works_) head_ = 0;
}

}  // namespace braid::driver
