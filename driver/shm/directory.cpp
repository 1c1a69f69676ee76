#include "driver/shm/directory.hpp"

#include <fcntl.h>

#include "driver/transport.hpp"

namespace braid::driver::shm {
namespace {

// An offset has 63 bits. The lower half of the file is for endpoints, and the upper half for transports.
constexpr std::uint64_t half = std::uint64_t{1} << 62;

std::int64_t endpoint_offset(std::uint64_t incarnation) {
    return static_cast<std::int64_t>(incarnation % half);
}

std::int64_t starved_offset(std::uint64_t transport) {
    return static_cast<std::int64_t>(half + transport % half);
}

}  // namespace

Directory::Directory(std::uint64_t transport)
    : transport_(transport), file_([] { return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC); }) {
    set_lock(endpoint_offset(transport), ~local_transport_mask + 1, true);
}

void Directory::set_open(std::uint64_t incarnation, bool is_open) {
    set_lock(endpoint_offset(incarnation), 1, !is_open);
}

void Directory::set_listener_starved(bool is_starved) {
    is_listener_starved_ = is_starved;
    publish_starved();
}

void Directory::set_connections_starved(bool is_starved) {
    are_connections_starved_ = is_starved;
    publish_starved();
}

void Directory::publish_starved() {
    set_lock(starved_offset(transport_), 1, is_listener_starved_ || are_connections_starved_);
}

bool Directory::seems_closed(std::uint64_t incarnation) const {
    return is_locked(endpoint_offset(incarnation));
}

bool Directory::seems_starved(std::uint64_t transport) const {
    return is_locked(starved_offset(transport));
}

void Directory::set_lock(std::int64_t start, std::int64_t length, bool is_locked) {
    flock range{.l_type = F_UNLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    if (is_locked) range.l_type = F_RDLCK;
    if (file_ && fcntl(file_.get(), F_OFD_SETLK, &range) != 0)
        file_ = {};  // No hints rather than wrong ones.
}

bool Directory::is_locked(std::int64_t offset) const {
    flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
    return file_ && fcntl(file_.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

}  // namespace braid::driver::shm
