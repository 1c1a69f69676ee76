// The creator holds the name as an abstract socket, on which it never accepts. Connecting to it only
// tells others which process that is, and they open its memfd through /proc.
#include "ofi-shim/shared_addresses.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "ofi-shim/errors.hpp"

namespace braid::ofi {
namespace {

/// Pages that are never touched cost nothing.
constexpr std::size_t capacity = 1 << 20;
/// What a socket's name has room for, behind the prefix and any user's number.
constexpr std::size_t max_name_size = 80;

/// Calls bind or connect.
bool use_name(decltype(&connect) action, int socket, const std::string& label) {
    sockaddr_un name{.sun_family = AF_UNIX};
    label.copy(name.sun_path + 1, label.size());
    return action(socket, reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0;
}

int open_socket() {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int open_memory_of(pid_t creator, const std::string& label) {
    const std::string wanted = "/memfd:" + label + " (deleted)";
    DIR* directory = opendir(("/proc/" + std::to_string(creator) + "/fd").c_str());
    if (directory == nullptr) return -1;

    int memory = -1;
    for (const dirent* entry = nullptr; memory < 0 && (entry = readdir(directory)) != nullptr;) {
        char target[256];
        const ssize_t length = readlinkat(dirfd(directory), entry->d_name, target, sizeof target);
        if (length > 0 && std::string_view(target, length) == wanted) {
            memory = openat(dirfd(directory), entry->d_name, O_RDWR | O_CLOEXEC);
        }
    }
    closedir(directory);
    return memory;
}

}  // namespace

struct SharedAddresses::Segment {
    std::atomic<std::size_t> count;
    fi_addr_t handles[capacity];
    Address addresses[capacity];
};

void SharedAddresses::Unmap::operator()(Segment* segment) const noexcept {
    munmap(segment, sizeof *segment);
}

void SharedAddresses::Descriptor::reset(int replacement) noexcept {
    if (number >= 0) close(number);
    number = replacement;
}

SharedAddresses::SharedAddresses(const std::string& name, bool read_only) : read_only_(read_only) {
    require(name.size() <= max_name_size, FI_EINVAL, "an address vector's name has 80 characters at most");
    const std::string label = "braid-av-" + std::to_string(geteuid()) + "-" + name;
    // A rival creator may be between its bind and its listen.
    for (int attempt = 0; !attach(label); ++attempt) {
        require(!read_only, FI_ENOENT, "no process of this user has an address vector of that name");
        if (create(label)) break;
        require(attempt < 1000, FI_EACCES, "the address vector of that name cannot be opened");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }

    const int protection = read_only ? PROT_READ : PROT_READ | PROT_WRITE;
    void* mapped = mmap(nullptr, sizeof(Segment), protection, MAP_SHARED, memory_.number, 0);
    require(mapped != MAP_FAILED, FI_ENOMEM, "a shared address vector cannot be mapped");
    segment_.reset(static_cast<Segment*>(mapped));
}

bool SharedAddresses::create(const std::string& label) {
    socket_.reset(open_socket());
    if (!use_name(bind, socket_.number, label)) return false;
    memory_.reset(memfd_create(label.c_str(), MFD_CLOEXEC));
    require(ftruncate(memory_.number, sizeof(Segment)) == 0 && listen(socket_.number, SOMAXCONN) == 0,
            FI_ENOMEM, "a shared address vector cannot be created");
    return true;
}

bool SharedAddresses::attach(const std::string& label) {
    socket_.reset(open_socket());
    ucred creator{};
    socklen_t length = sizeof creator;
    if (!use_name(connect, socket_.number, label)) return false;
    if (getsockopt(socket_.number, SOL_SOCKET, SO_PEERCRED, &creator, &length) != 0) return false;
    require(creator.uid == geteuid(), FI_EACCES, "another user holds that address vector's name");
    socket_.reset(-1);
    memory_.reset(open_memory_of(creator.pid, label));
    return memory_.number >= 0;
}

fi_addr_t SharedAddresses::append(const Address& address) {
    require(!read_only_, FI_EACCES, "the address vector was opened with FI_READ");
    // The kernel drops this lock if its holder dies.
    while (flock(memory_.number, LOCK_EX) != 0) {
        require(errno == EINTR, FI_EIO, "a shared address vector cannot be locked");
    }
    const std::size_t index = segment_->count;
    if (index < capacity) {
        segment_->handles[index] = index;
        segment_->addresses[index] = address;
        segment_->count = index + 1;
    }
    flock(memory_.number, LOCK_UN);
    require(index < capacity, FI_ENOSPC, "a shared address vector holds 1,048,576 addresses at most");
    return index;
}

std::span<const Address> SharedAddresses::addresses() const noexcept {
    return {segment_->addresses, segment_->count};
}

void* SharedAddresses::handles() const noexcept {
    return segment_->handles;
}

}  // namespace braid::ofi
