#include "driver/dpdk/module/descriptors.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <set>

namespace braid::driver::dpdk {
namespace {

ino_t inode_of(int fd) {
    struct stat status{};
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

/// With their inodes, because another thread may close one meanwhile and so free its number.
std::set<std::pair<int, ino_t>> open_descriptors() {
    std::set<std::pair<int, ino_t>> all;
    const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
    if (!folder) return all;
    while (const dirent* entry = readdir(folder.get())) {
        const int fd = std::atoi(entry->d_name);
        if (entry->d_name[0] != '.' && fd != dirfd(folder.get())) all.emplace(fd, inode_of(fd));
    }
    return all;
}

int domain_of(int fd) {
    int domain = AF_UNSPEC;
    socklen_t length = sizeof domain;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &length);
    return domain;
}

}  // namespace

std::vector<int> opened_by(const std::function<void()>& work) {
    const auto before = open_descriptors();
    work();
    std::vector<int> added;
    for (const auto& [fd, inode] : open_descriptors()) {
        if (before.contains({fd, inode})) continue;
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        added.push_back(fd);
    }
    return added;
}

DriverSocket::~DriverSocket() {
    if (domain_of(fd_) != AF_UNSPEC && inode_of(fd_) == inode_) close(fd_);
}

void DriverSocket::find(int domain, const std::vector<int>& candidates) {
    if (std::ranges::count(candidates, domain, domain_of) != 1) return;
    fd_ = *std::ranges::find(candidates, domain, domain_of);
    inode_ = inode_of(fd_);
}

}  // namespace braid::driver::dpdk
