#include "efa-model/pins.hpp"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>

namespace efa_model {
namespace {

/// The most that the kernel allows.
constexpr std::uint32_t table_slots = 1 << 14;
/// The kernel's PROC_USER_INIT_INO.
constexpr ino_t first_user_namespace = 0xeffffffd;

template <class T>
Mapped<T> map_part(const File& ring, off_t part) {
    void* address = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd(), part);
    return Mapped<T>(address == MAP_FAILED ? nullptr : static_cast<T*>(address));
}

int copy_descriptor(int pid, int fd) {
    const File process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
    return process ? static_cast<int>(syscall(SYS_pidfd_getfd, process.fd(), fd, 0)) : -1;
}

}  // namespace

std::unique_ptr<PinTable> PinTable::create() {
    auto table = std::make_unique<PinTable>();
    // When a ring is closed, the kernel interrupts the thread that made it. That must not be the program's.
    const auto set_up = [](void* argument) -> void* {
        auto& self = *static_cast<PinTable*>(argument);
        self.ring_.reset(static_cast<int>(syscall(SYS_io_uring_setup, 1, &self.layout_)));
        return nullptr;
    };
    pthread_t thread{};
    if (start_thread(thread, set_up, table.get()) == 0) pthread_join(thread, nullptr);
    if (!table->map()) return nullptr;

    const int fd = table->ring_.fd();
    io_uring_rsrc_register empty{.nr = table_slots, .flags = IORING_RSRC_REGISTER_SPARSE};
    if (syscall(SYS_io_uring_register, fd, IORING_REGISTER_BUFFERS2, &empty, sizeof empty) != 0)
        return nullptr;
    const bool can_be_borrowed{File(copy_descriptor(getpid(), fd))};
    return can_be_borrowed ? std::move(table) : nullptr;
}

std::unique_ptr<PinTable> PinTable::borrow(int pid, const Handle& handle) {
    auto table = std::make_unique<PinTable>();
    table->ring_.reset(copy_descriptor(pid, handle.fd));
    table->layout_ = handle.layout;
    return table->map() ? std::move(table) : nullptr;
}

bool PinTable::map() {
    if (!ring_) return false;
    queues_ = map_part<Page>(ring_, IORING_OFF_SQ_RING);
    request_ = map_part<io_uring_sqe>(ring_, IORING_OFF_SQES);
    return queues_ && request_;
}

bool PinTable::pin(std::uint32_t slot, std::uint64_t address, std::uint64_t length) {
    const iovec range{reinterpret_cast<void*>(address), length};
    io_uring_rsrc_update2 update{.offset = slot, .data = reinterpret_cast<std::uintptr_t>(&range), .nr = 1};
    return syscall(SYS_io_uring_register, ring_.fd(), IORING_REGISTER_BUFFERS_UPDATE, &update,
                   sizeof update) == 1;
}

void PinTable::unpin_all() {
    syscall(SYS_io_uring_register, ring_.fd(), IORING_UNREGISTER_BUFFERS, nullptr, 0);
}

bool PinTable::transfer(std::uint8_t opcode, int pipe, std::uint32_t slot, std::uint64_t address,
                        std::uint32_t length) {
    const auto word = [&](std::size_t offset) {
        return std::atomic_ref(queues_->words[offset / sizeof(std::uint32_t)]);
    };
    const io_sqring_offsets& requests = layout_.sq_off;
    const io_cqring_offsets& results = layout_.cq_off;

    *request_ = {};
    request_->opcode = opcode;
    request_->fd = pipe;
    request_->addr = address;
    request_->len = length;
    request_->buf_index = slot;

    // Both queues' positions are reset from the kernel's own, since their last user may have been killed
    // halfway.
    const std::uint32_t position = word(results.tail);
    word(results.head) = position;
    word(requests.tail) = word(requests.head) + 1;
    while (word(results.tail) == position) {
        const std::uint32_t unsubmitted = word(requests.tail) - word(requests.head);
        const long entered =
            syscall(SYS_io_uring_enter, ring_.fd(), unsubmitted, 1, IORING_ENTER_GETEVENTS, nullptr, 0);
        if (entered < 0 && errno != EINTR) return false;
    }
    const std::size_t result = results.cqes + position % layout_.cq_entries * sizeof(io_uring_cqe);
    const auto moved = static_cast<std::int32_t>(word(result + offsetof(io_uring_cqe, res)));
    errno = moved < 0 ? -moved : EIO;
    return moved == static_cast<std::int32_t>(length);
}

bool can_pin_without_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY) return true;

    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3]{};
    syscall(SYS_capget, &header, capabilities);
    struct stat user_namespace{};
    stat("/proc/self/ns/user", &user_namespace);
    return (capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) &&
           user_namespace.st_ino == first_user_namespace;
}

}  // namespace efa_model
