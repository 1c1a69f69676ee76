// Starts the hosts of a test, watches them, and brings their results into the test.
#include <fcntl.h>
#include <gtest/gtest-spi.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <memory>

#include "tests/support/hosts.hpp"
#include "tests/support/memory_hooks.hpp"
#include "tests/support/pattern.hpp"
#include "tests/support/stage.hpp"

// Null unless the program is linked with AddressSanitizer.
extern "C" [[gnu::weak]] void __lsan_do_leak_check();

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using testing::TestPartResult;

constexpr int gave_up = 99;  // The exit code of a host that has reported why it stops.
constexpr int max_reports = 20;

/// In the report file, each is followed by its text.
struct Report {
    TestPartResult::Type type;
    std::size_t text_size;
};

class Reporter : public testing::ScopedFakeTestPartResultReporter {
public:
    Reporter(int file, int host)
        : ScopedFakeTestPartResultReporter(INTERCEPT_ALL_THREADS, nullptr), file_(file), host_(host) {}

    void ReportTestPartResult(const TestPartResult& result) override {
        if (result.passed()) return;
        std::string text = "host " + std::to_string(host_);
        if (result.file_name() != nullptr) {
            text += std::string(" at ") + result.file_name() + ":" + std::to_string(result.line_number());
        }
        text += std::string(": ") + result.message();
        const Report report{.type = result.type(), .text_size = text.size()};
        text.insert(0, reinterpret_cast<const char*>(&report), sizeof report);
        if (::write(file_, text.data(), text.size()) < 0) std::abort();
        if (!result.nonfatally_failed() || ++reports_ == max_reports) ::_exit(gave_up);
    }

private:
    int file_;
    int host_;
    std::atomic<int> reports_ = 0;
};

std::string position(const HostState& host) {
    return std::string(host.file) + ":" + std::to_string(host.line);
}

[[noreturn]] void be_host(Stage& stage, int index, int place, int report_file, const Body& body) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    stage.records.keep_only(index);
    stage.barriers.keep_only(index);
    Reporter reporter(report_file, index);
    try {
        enter_rig(place);
        Host host(stage, index);
        if (memory_hooks != nullptr) memory_hooks->host_starts(host);
        body(host);
    } catch (const std::exception& error) {
        GTEST_MESSAGE_AT_(nullptr, 0, "", TestPartResult::kFatalFailure)
            << "exception after " << position(stage.hosts[index]) << ": " << error.what();
    }
    // A host runs no exit handlers, which is where LeakSanitizer would look.
    if (__lsan_do_leak_check != nullptr) __lsan_do_leak_check();
    Host::exit();
}

/// Notes a change in the host's state. False if it ended in a way that makes going on pointless.
bool reap(HostState& host, int index) {
    int status = 0;
    if (host.ended || ::waitpid(host.pid, &status, WNOHANG | WUNTRACED) <= 0) return true;
    if (WIFSTOPPED(status)) {
        host.stopped = true;
        return true;
    }
    host.ended = true;
    if (WIFSIGNALED(status)) {
        if (WTERMSIG(status) == SIGKILL && host.expects_kill) return true;
        ADD_FAILURE() << "host " << index << " died (" << ::strsignal(WTERMSIG(status)) << ") after "
                      << position(host);
        return false;
    }
    const int code = WEXITSTATUS(status);
    if (code != 0 && code != gave_up) ADD_FAILURE() << "host " << index << " exited with " << code;
    return code == 0;
}

/// Returns false if time ran out. SIGCHLD is blocked.
bool watch(std::span<HostState> hosts, Clock::time_point deadline, const sigset_t& child_signal) {
    while (Clock::now() < deadline) {
        for (int index = 0; index < std::ssize(hosts); ++index) {
            if (!reap(hosts[index], index)) return true;
        }
        if (std::ranges::all_of(hosts, [](const HostState& host) { return host.ended.load(); })) return true;
        const timespec slice{.tv_sec = 0, .tv_nsec = std::chrono::nanoseconds(100ms).count()};
        ::sigtimedwait(&child_signal, nullptr, &slice);
    }
    return false;
}

/// Kills the hosts that are left, and says where they were.
std::string end_all(std::span<HostState> hosts) {
    std::string positions;
    for (int index = 0; index < std::ssize(hosts); ++index) {
        if (hosts[index].ended || hosts[index].pid == 0) continue;
        positions += "\n  host " + std::to_string(index) + " was at or after " + position(hosts[index]);
        ::kill(hosts[index].pid, SIGSTOP);  // Or it might report the death of those killed before it.
    }
    for (HostState& host : hosts) {
        if (host.ended || host.pid == 0) continue;
        ::kill(host.pid, SIGKILL);
        ::waitpid(host.pid, nullptr, 0);
    }
    return positions;
}

/// Returns whether any report was a failure.
bool replay_reports(int file) {
    bool failed = false;
    Report report{};
    ::lseek(file, 0, SEEK_SET);
    while (::read(file, &report, sizeof report) == sizeof report) {
        std::string text(report.text_size, '\0');
        if (::read(file, text.data(), text.size()) < 0) break;
        if (report.type == TestPartResult::kSkip) {
            GTEST_MESSAGE_(text.c_str(), TestPartResult::kSkip);
            break;  // The other hosts' later reports are only consequences.
        }
        ADD_FAILURE() << text;
        failed = true;
    }
    return failed;
}

}  // namespace

void run_hosts(const std::vector<Body>& bodies, const HostOptions& options) {
    const int count = static_cast<int>(bodies.size());
    const Mapping shared(count * sizeof(HostState), Mapping::Sharing::across_fork);
    // The harness's own state must stay in host memory.
    if (memory_hooks != nullptr) memory_hooks->unmapped(shared.bytes());
    const std::span hosts(reinterpret_cast<HostState*>(shared.data()), count);
    std::uninitialized_default_construct(hosts.begin(), hosts.end());
    Stage stage{.hosts = hosts, .records = Mesh(count), .barriers = Mesh(count)};
    const Descriptor reports(::memfd_create("reports", MFD_CLOEXEC));
    ASSERT_TRUE(reports && ::fcntl(reports.get(), F_SETFL, O_APPEND) == 0) << std::strerror(errno);

    sigset_t child_signal;
    sigset_t old_mask;
    ::sigemptyset(&child_signal);
    ::sigaddset(&child_signal, SIGCHLD);
    ::pthread_sigmask(SIG_BLOCK, &child_signal, &old_mask);
    std::fflush(nullptr);
    for (int index = 0; index < count; ++index) {
        const pid_t pid = ::fork();
        if (pid < 0) {
            end_all(hosts);
            FAIL() << "fork: " << std::strerror(errno);
        }
        if (pid == 0) {
            ::pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
            const int place = index < std::ssize(options.places) ? options.places[index] : index;
            be_host(stage, index, place, reports.get(), bodies[index]);
        }
        hosts[index].pid = pid;
    }
    stage.records.keep_only(-1);
    stage.barriers.keep_only(-1);

    const bool in_time = watch(hosts, Clock::now() + scaled(options.limit), child_signal);
    const std::string positions = end_all(hosts);
    ::pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
    const bool failed = replay_reports(reports.get());
    if (!in_time) ADD_FAILURE() << "the time limit passed:" << positions;
    if (in_time && failed && !positions.empty()) std::printf("Meanwhile:%s\n", positions.c_str());
}

void run_hosts(int count, const Body& body, const HostOptions& options) {
    run_hosts(std::vector<Body>(count, body), options);
}

}  // namespace braid::test
