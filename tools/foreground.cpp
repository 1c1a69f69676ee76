#include "tools/foreground.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "tools/descriptor.hpp"
#include "tools/launch.hpp"

namespace braid::tools {
namespace {

sigset_t set_of(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

/// Lets a blocked signal take its default action on this process.
void take_default_action(int signal) {
    const sigset_t set = set_of(signal);
    std::signal(signal, SIG_DFL);
    std::raise(signal);
    sigprocmask(SIG_UNBLOCK, &set, nullptr);
    sigprocmask(SIG_BLOCK, &set, nullptr);
}

/// A signal to the process group reaches the command by itself, and mpirun takes a second one as an order to
/// abort at once. The kernel does not say whom a signal was addressed to. So an idle child stays in the
/// group, with signals blocked: one that is pending there too went to the group.
class GroupSignals {
public:
    GroupSignals() {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
            throw std::system_error(errno, std::generic_category(), "cannot make a socket pair");
        }
        socket_ = Descriptor(ends[0]);
        const Descriptor childs_end(ends[1]);
        child_ = fork_dependent();
        if (child_ == 0) answer(childs_end.get());
    }
    ~GroupSignals() {
        kill(child_, SIGKILL);
        waitpid(child_, nullptr, 0);
    }

    bool went_to_group(int signal) const {
        if (send(socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL) < 0) return false;
        // The group may have been stopped, and only this process continued.
        pollfd reply{socket_.get(), POLLIN, 0};
        while (poll(&reply, 1, 100) == 0) kill(child_, SIGCONT);
        bool pending = false;
        return recv(socket_.get(), &pending, sizeof pending, 0) > 0 && pending;
    }

private:
    [[noreturn]] static void answer(int socket) {
        // Otherwise a signal to every process named braid would look like a signal to the group.
        rename_process("group-signals");
        prctl(PR_SET_DUMPABLE, 0);  // Some versions of pidof read /proc/PID/exe.
        dup2(socket, STDIN_FILENO);
        close_range(STDIN_FILENO + 1, ~0U, 0);
        for (int signal = 0; recv(STDIN_FILENO, &signal, sizeof signal, 0) > 0;) {
            const sigset_t set = set_of(signal);
            const timespec no_wait{};
            const bool pending = sigtimedwait(&set, nullptr, &no_wait) == signal;
            send(STDIN_FILENO, &pending, sizeof pending, MSG_NOSIGNAL);
        }
        _exit(0);
    }

    Descriptor socket_;
    int child_ = -1;
};

/// So that the other end of a pipe sees it close when the command closes it.
void release_input_and_output() {
    const Descriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO}) {
        const bool is_inherited = fcntl(descriptor, F_GETFD) == 0;
        if (is_inherited) dup2(null.get(), descriptor);
    }
}

}  // namespace

int run_in_foreground(const std::function<void()>& become_command) {
    sigset_t all;
    sigset_t blocked_before;
    sigfillset(&all);
    // If it were inherited as ignored, the child's end would go unreported.
    const auto child_action_before = std::signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &all, &blocked_before);
    const int child = fork_dependent();
    if (child == 0) {
        std::signal(SIGCHLD, child_action_before);
        sigprocmask(SIG_SETMASK, &blocked_before, nullptr);
        become_command();
    }
    // Started second: a signal that comes in between is then repeated, and not lost.
    const GroupSignals group;
    release_input_and_output();

    int stop_signal = 0;  // Since the last SIGCONT. A command that was stopped alone is continued alone.
    bool is_stopped = false;
    for (;;) {
        const int signal = sigwaitinfo(&all, nullptr);
        if (signal == SIGCONT) {
            stop_signal = 0;
            kill(child, SIGCONT);
        } else if (signal > 0 && signal != SIGCHLD) {
            if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) stop_signal = signal;
            if (!group.went_to_group(signal) || getpgid(child) != getpgrp()) kill(child, signal);
        }
        for (int status = 0; waitpid(child, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0;) {
            if (WIFEXITED(status) || WIFSIGNALED(status)) return status;
            is_stopped = WIFSTOPPED(status);
        }
        if (is_stopped && stop_signal != 0) take_default_action(std::exchange(stop_signal, 0));
    }
}

void die_by(int signal) {
    prctl(PR_SET_DUMPABLE, 0);
    take_default_action(signal);
    _exit(128 + signal);  // Process 1 of a namespace cannot signal itself.
}

}  // namespace braid::tools
