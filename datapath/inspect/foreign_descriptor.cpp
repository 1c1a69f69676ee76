#include "datapath/inspect/foreign_descriptor.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>

namespace braid::inspect {
namespace {

/// All zero if it fails. It never asks a file system's server, since a user's FUSE server could stall it.
struct statx status_of(const Descriptor& file) {
    struct statx status{};
    statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_UID, &status);
    return status;
}

/// Every memfd is on one file system of the kernel's, which no user can mount.
bool is_memfd(const struct statx& file) {
    const struct statx own = status_of(Descriptor(memfd_create("braid-reader", MFD_CLOEXEC)));
    return S_ISREG(file.stx_mode) && file.stx_dev_major == own.stx_dev_major &&
           file.stx_dev_minor == own.stx_dev_minor;
}

bool is_pipe(const struct statx& file) {
    return S_ISFIFO(file.stx_mode);
}

Descriptor open_if(bool (*is_of_kind)(const struct statx&), const ForeignDescriptor& file, uid_t owner,
                   int access) {
    const Descriptor pinned(open(file.link.c_str(), O_PATH | O_CLOEXEC));
    const std::string own_link = fmt::format("/proc/self/fd/{}", pinned.get());
    if (!pinned || target_of(own_link) != file.target) return {};
    const struct statx status = status_of(pinned);
    if (!is_of_kind(status) || status.stx_uid != owner) return {};
    // Without O_NONBLOCK, a lease on the file would hold this call up.
    return Descriptor(open(own_link.c_str(), access | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace

std::string target_of(const std::string& link) {
    std::array<char, PATH_MAX> target{};
    const ssize_t length = readlink(link.c_str(), target.data(), target.size());
    return length < 0 ? std::string() : std::string(target.data(), length);
}

Descriptor ForeignDescriptor::open_memory(uid_t owner) const {
    return open_if(is_memfd, *this, owner, O_RDONLY);
}

// Being a reader too rules out SIGPIPE.
Descriptor ForeignDescriptor::open_pipe(uid_t owner) const {
    return open_if(is_pipe, *this, owner, O_RDWR);
}

}  // namespace braid::inspect
