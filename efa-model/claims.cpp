#include "efa-model/claims.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace efa_model {
namespace {

constexpr off_t numbers_on_a_device = std::max(max_queue_pairs, max_users);

// The length of a lock tells its owner's descriptor and stamp.
constexpr off_t descriptor_range = 1 << 16;
constexpr off_t stamp_range = 1 << 20;
constexpr off_t lock_stride = 2 * descriptor_range * stamp_range;
static_assert(numbers_on_a_device * max_hosts * max_devices <= INT64_MAX / lock_stride);

struct flock lock_on(DeviceId port, std::uint32_t number, short type, off_t length = lock_stride) {
    const off_t start = (port.index() * numbers_on_a_device + number) * lock_stride;
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
}

}  // namespace

Owner Owner::of(const File& file) {
    struct stat status{};
    fstat(file.fd(), &status);
    return {getpid(), file.fd(), static_cast<std::uint32_t>(status.st_ino % stamp_range)};
}

void Claims::open(const std::string& path) {
    file_.reset(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!file_) fail("open " + path);
}

std::optional<std::uint32_t> Claims::claim_lowest(DeviceId port, std::uint32_t limit, const Owner& owner) {
    for (std::uint32_t number = 0; number < limit; ++number) {
        if (claim(port, number, owner)) return number;
    }
    return std::nullopt;
}

bool Claims::claim(DeviceId port, std::uint32_t number, const Owner& owner) {
    require(owner.fd < descriptor_range, EMFILE);
    // The kernel would grant a lock that this process holds already.
    if (find(port, number)) return false;
    struct flock lock = lock_on(port, number, F_WRLCK, 1 + owner.stamp * descriptor_range + owner.fd);
    return fcntl(file_.fd(), F_SETLK, &lock) == 0;
}

void Claims::release(DeviceId port, std::uint32_t number) {
    struct flock lock = lock_on(port, number, F_UNLCK);
    fcntl(file_.fd(), F_SETLK, &lock);
}

std::optional<Owner> Claims::find(DeviceId port, std::uint32_t number) const {
    if (number >= numbers_on_a_device) return std::nullopt;
    // Unlike F_GETLK, this also sees our own process's locks.
    struct flock lock = lock_on(port, number, F_WRLCK);
    if (fcntl(file_.fd(), F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
    const off_t code = lock.l_len - 1;
    return Owner{lock.l_pid, static_cast<int>(code % descriptor_range),
                 static_cast<std::uint32_t>(code / descriptor_range)};
}

}  // namespace efa_model
