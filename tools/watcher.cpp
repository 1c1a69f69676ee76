#include "tools/watcher.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>

#include "tools/descriptor.hpp"
#include "tools/launch.hpp"

namespace braid::tools {
namespace {

bool adopts_orphans() {
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return is_subreaper != 0 || getpid() == 1;
}

void close_all_but(std::vector<int> kept) {
    std::ranges::sort(kept);
    int first = 0;
    for (const int descriptor : kept) {
        if (descriptor > first) close_range(first, descriptor - 1, 0);
        first = descriptor + 1;
    }
    close_range(first, ~0U, 0);
}

}  // namespace

int start_watcher(std::vector<int> kept, const std::function<void()>& begin,
                  const std::function<void()>& finish) {
    const Descriptor watched(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
    int ends[2];
    if (adopts_orphans() || watched.get() < 0 || pipe2(ends, O_CLOEXEC) != 0) return -1;
    const Descriptor reading(ends[0]);
    Descriptor writing(ends[1]);

    const int child = fork();
    if (child == 0) {
        if (fork() != 0) _exit(0);
        setsid();
        rename_process("braid-watcher");
        const int own_id = getpid();
        if (write(writing.get(), &own_id, sizeof own_id) != sizeof own_id) _exit(1);
        kept.insert(kept.end(), {STDERR_FILENO, watched.get()});
        close_all_but(kept);
        begin();
        pollfd end{watched.get(), POLLIN, 0};
        while (poll(&end, 1, -1) < 0 && errno == EINTR) {
        }
        finish();
        _exit(0);
    }
    writing = Descriptor();
    if (child > 0) waitpid(child, nullptr, 0);
    int watcher = -1;
    return read(reading.get(), &watcher, sizeof watcher) == sizeof watcher ? watcher : -1;
}

}  // namespace braid::tools
