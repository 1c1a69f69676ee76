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

constexpr const char* parent_directory = "/dev/shm/";

std::string name_prefix() {
    return "braid-efa-model-" + std::to_string(geteuid()) + "-";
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
    queue_pairs.open(path_ + "/index");
    users.open(path_ + "/users");

    const File file(openat(directory_.fd(), "devices", O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (file && ftruncate(file.fd(), sizeof(Adapters)) == 0) adapters_ = map_as<Adapters>(file.fd());
    if (!adapters_) fail("map " + path_ + "/devices");
}

const std::string& Fabric::sysfs(const Settings& settings) {
    return *sysfs_roots_.insert(build_sysfs(path_, settings)).first;
}

const std::string& Fabric::hwloc_root(const Settings& settings) {
    return *sysfs_roots_.insert(build_hwloc_root(sysfs(settings), settings)).first;
}

void Fabric::wake_users(DeviceId port) const {
    for (std::uint32_t user = 0; user < max_users; ++user) {
        if (const auto owner = users.find(port, user)) wake_through(owner->pid, owner->fd);
    }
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
