#include "gpu-model/handover.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

namespace gpu_model {
namespace {

constexpr timeval socket_timeout{.tv_sec = 10};

/// In the abstract namespace, so that a killed process leaves nothing behind.
struct SocketName {
    SocketName() = default;
    explicit SocketName(std::uint64_t owner) {
        const std::string name = "braid-gpu-model-" + to_hex(owner);
        name.copy(address.sun_path + 1, name.size());
        size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
    }
    sockaddr* get() { return reinterpret_cast<sockaddr*>(&address); }

    sockaddr_un address{.sun_family = AF_UNIX};
    socklen_t size = sizeof address;
};

/// One byte, with room for one descriptor.
struct Reply {
    char byte = 0;
    iovec payload{&byte, 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
    msghdr header{
        .msg_iov = &payload, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

File bound_socket(SocketName name) {
    File file(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!file || bind(file.fd(), name.get(), name.size) != 0) fail("make a socket for IPC");
    return file;
}

void answer(int socket, SocketName& asker, const File& memory) {
    Reply reply;
    reply.header.msg_name = asker.get();
    reply.header.msg_namelen = asker.size;
    if (memory) {
        const int fd = memory.fd();
        cmsghdr* rights = CMSG_FIRSTHDR(&reply.header);
        rights->cmsg_len = CMSG_LEN(sizeof fd);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    } else {
        reply.header.msg_controllen = 0;
    }
    sendmsg(socket, &reply.header, MSG_DONTWAIT);
}

File ask_owner(const Export& exported) {
    const File own = bound_socket(SocketName(random_number()));
    setsockopt(own.fd(), SOL_SOCKET, SO_RCVTIMEO, &socket_timeout, sizeof socket_timeout);
    setsockopt(own.fd(), SOL_SOCKET, SO_SNDTIMEO, &socket_timeout, sizeof socket_timeout);
    SocketName owner(exported.owner);
    if (connect(own.fd(), owner.get(), owner.size) != 0) return File();
    if (TEMP_FAILURE_RETRY(send(own.fd(), &exported.key, sizeof exported.key, 0)) < 0) return File();

    Reply reply;
    if (TEMP_FAILURE_RETRY(recvmsg(own.fd(), &reply.header, MSG_CMSG_CLOEXEC)) < 0) return File();
    int fd = -1;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&reply.header)) std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    return File(fd);
}

File open_through_proc(const Export& exported) {
    // Check with O_PATH first: the descriptor may now name another file, which must not be opened.
    const std::string name = "/proc/" + std::to_string(exported.pid) + "/fd/" + std::to_string(exported.fd);
    const File path(open(name.c_str(), O_PATH | O_CLOEXEC));
    struct stat status{};
    if (!path || fstat(path.fd(), &status) != 0) return File();
    if (status.st_dev != exported.file_system || status.st_ino != exported.inode) return File();
    return reopen(path.fd());
}

}  // namespace

File serve_descriptors(std::uint64_t owner, std::function<File(std::uint64_t key)> find) {
    File listener = bound_socket(SocketName(owner));
    start_thread("gpu-model-ipc", [socket = listener.fd(), lookup = std::move(find)] {
        for (;;) {
            SocketName asker;
            std::uint64_t key = 0;
            const ssize_t size = recvfrom(socket, &key, sizeof key, 0, asker.get(), &asker.size);
            if (size < 0 && errno != EINTR) return;
            if (size == sizeof key) answer(socket, asker, lookup(key));
        }
    });
    return listener;
}

File fetch_descriptor(const Export& exported) {
    File file = open_through_proc(exported);
    return file ? std::move(file) : ask_owner(exported);
}

}  // namespace gpu_model
