#include "driver/dpdk/module/xdp_socket.hpp"

#include <dirent.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <memory>

namespace braid::driver::dpdk {
namespace {

/// This process's XDP sockets, by inode.
std::map<ino_t, int> xdp_sockets() {
    std::map<ino_t, int> sockets;
    const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
    while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
        const int fd = entry->d_name[0] == '.' ? -1 : std::atoi(entry->d_name);
        int domain = 0;
        socklen_t length = sizeof domain;
        struct stat status{};
        if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &length) != 0 || domain != AF_XDP) continue;
        if (fstat(fd, &status) == 0) sockets[status.st_ino] = fd;
    }
    return sockets;
}

}  // namespace

XdpSocket::~XdpSocket() {
    struct stat status{};
    if (fstat(fd_, &status) == 0 && S_ISSOCK(status.st_mode) && status.st_ino == inode_) close(fd_);
}

void XdpSocket::watch(const std::function<void()>& open) {
    const std::map<ino_t, int> before = xdp_sockets();
    open();
    std::map<ino_t, int> added = xdp_sockets();
    for (const auto& [inode, fd] : before) added.erase(inode);
    if (added.size() != 1) return;  // Another thread has opened one too. Better to leak than to close that.
    inode_ = added.begin()->first;
    fd_ = added.begin()->second;
}

}  // namespace braid::driver::dpdk
