#include "efa-model/fabric.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "efa-model/sysfs.hpp"

namespace efa_model {
namespace {

constexpr Gid first_gid = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x0e, 0xfa, 0, 0xff, 0xfe, 0, 0, 0};
constexpr const char* parent_directory = "/dev/shm/";

// The length of a queue pair's lock tells its owner's descriptor and stamp.
constexpr off_t descriptor_range = 1 << 20;
constexpr off_t stamp_range = 1 << 20;
constexpr off_t lock_stride = 2 * descriptor_range * stamp_range;

std::string name_prefix() {
    return "braid-efa-model-" + std::to_string(geteuid()) + "-";
}

off_t index_of(DeviceId port) {
    return port.host * max_devices + port.device;
}

struct flock lock_on(DeviceId port, std::uint32_t queue_pair, short type, off_t length = lock_stride) {
    const off_t start = (index_of(port) * max_queue_pairs + queue_pair) * lock_stride;
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
}

int open_directory(const std::string& path) {
    return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool is_ours_alone(const struct stat& status) {
    return status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

void remove_if_unused(const std::string& path) {
    const File directory(open_directory(path));
    struct stat status{};
    if (!directory || flock(directory.fd(), LOCK_EX | LOCK_NB) != 0) return;
    if (fstat(directory.fd(), &status) != 0 || status.st_nlink == 0 || !is_ours_alone(status)) return;
    const auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) { return remove(entry); };
    nftw(path.c_str(), remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

}  // namespace

Gid DeviceId::gid() const {
    Gid gid = first_gid;
    gid[13] = host >> 8;
    gid[14] = host & 0xff;
    gid[15] = device;
    return gid;
}

std::optional<DeviceId> DeviceId::from_gid(const Gid& gid) {
    const DeviceId port{static_cast<std::uint16_t>(gid[13] << 8 | gid[14]), gid[15]};
    if (port.host < max_hosts && port.device < max_devices && port.gid() == gid) return port;
    return std::nullopt;
}

std::uint32_t Owner::stamp_of(const File& memory) {
    struct stat status{};
    fstat(memory.fd(), &status);
    return status.st_ino % stamp_range;
}

Fabric::Fabric(const std::string& name) : path_(parent_directory + name_prefix() + name) {
    sweep();
    // Another process's sweep may remove the directory until we hold its lock.
    struct stat status{};
    while (status.st_nlink == 0) {
        if (mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST) fail("make " + path_);
        directory_.reset(open_directory(path_));
        if (!directory_ && errno == ENOENT) continue;
        if (!directory_ || fstat(directory_.fd(), &status) != 0) fail("open " + path_);
        if (!is_ours_alone(status)) {
            throw std::runtime_error(path_ + " is open to other users; remove it or set EFA_MODEL_FABRIC");
        }
        if (TEMP_FAILURE_RETRY(flock(directory_.fd(), LOCK_SH)) != 0) fail("lock " + path_);
        fstat(directory_.fd(), &status);
    }
    index_.reset(openat(directory_.fd(), "index", O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!index_) fail("open " + path_ + "/index");
}

const std::string& Fabric::sysfs(const Settings& settings) {
    const std::string name = "/sys-" + std::to_string(settings.host) + "-" + std::to_string(settings.devices);
    build_sysfs(path_ + name, settings);
    return *sysfs_roots_.insert(path_ + name).first;
}

std::optional<std::uint32_t> Fabric::claim(DeviceId port, std::uint32_t limit, const Owner& owner) {
    const off_t length = 1 + owner.stamp * descriptor_range + owner.memory_fd;
    for (std::uint32_t number = 0; number < limit; ++number) {
        // The kernel would grant a lock that this process holds already.
        if (find(port, number)) continue;
        struct flock lock = lock_on(port, number, F_WRLCK, length);
        if (fcntl(index_.fd(), F_SETLK, &lock) == 0) return number;
    }
    return std::nullopt;
}

void Fabric::release(DeviceId port, std::uint32_t queue_pair) {
    struct flock lock = lock_on(port, queue_pair, F_UNLCK);
    fcntl(index_.fd(), F_SETLK, &lock);
}

std::optional<Owner> Fabric::find(DeviceId port, std::uint32_t queue_pair) const {
    if (queue_pair >= max_queue_pairs) return std::nullopt;
    // Unlike F_GETLK, this also sees our own process's locks.
    struct flock lock = lock_on(port, queue_pair, F_WRLCK);
    if (fcntl(index_.fd(), F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
    const off_t code = lock.l_len - 1;
    return Owner{lock.l_pid, static_cast<int>(code % descriptor_range),
                 static_cast<std::uint32_t>(code / descriptor_range)};
}

void Fabric::switch_on(DeviceId port) {
    const char on = 1;
    if (pwrite(index_.fd(), &on, 1, index_of(port)) != 1) fail("write " + path_ + "/index");
}

bool Fabric::is_on(DeviceId port) const {
    char on = 0;
    return pread(index_.fd(), &on, 1, index_of(port)) == 1 && on;
}

void Fabric::sweep() {
    DIR* parent = opendir(parent_directory);
    if (!parent) return;
    const std::string prefix = name_prefix();
    while (const dirent* entry = readdir(parent)) {
        const std::string name = entry->d_name;
        if (name.starts_with(prefix)) remove_if_unused(parent_directory + name);
    }
    closedir(parent);
}

}  // namespace efa_model
