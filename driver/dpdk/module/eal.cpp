#include "driver/dpdk/module/eal.hpp"

#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <mutex>
#include <utility>
#include <vector>

#include <braid/status.hpp>

#include "driver/dpdk/module/arguments.hpp"
#include "driver/dpdk/module/descriptors.hpp"
#include "driver/grow.hpp"

namespace braid::driver::dpdk {
namespace {

struct Eal {
    pid_t process = 0;  ///< The process that first used the EAL.
    bool ours = false;
    bool has_pci = false;
    std::string failure;  ///< The EAL cannot be started twice, not even after failing.
    LogSink log = nullptr;
    std::mutex mutex;  ///< Guards `logged_errors`, which DPDK's own threads add to.
    std::string logged_errors;
};

/// Never destroyed: DPDK's threads run until the process is gone.
Eal& eal() {
    static auto* const instance = new Eal;
    return *instance;
}

ssize_t hear_log(void* /*cookie*/, const char* text, std::size_t size) {
    constexpr std::size_t max_complaints = 400;
    std::string_view line(text, size);
    while (line.ends_with('\n') || line.ends_with('.')) line.remove_suffix(1);
    eal().log(LogLevel::debug, line);

    const std::lock_guard guard(eal().mutex);
    std::string& logged_errors = eal().logged_errors;
    if (rte_log_cur_msg_loglevel() <= static_cast<int>(RTE_LOG_ERR) &&
        logged_errors.size() < max_complaints) {
        try_to_grow([&] { logged_errors.append(logged_errors.empty() ? "" : "; ").append(line); });
    }
    return static_cast<ssize_t>(size);
}

// Nothing is probed but the port that was asked for, and no file outlives the process (the EAL
// still makes its empty runtime folder).
std::vector<std::string> arguments_for(const NicRequest& request) {
    std::vector<std::string> arguments = {program_invocation_short_name, "--no-telemetry",
                                          fmt::format("--lcores=0@{}", sched_getcpu())};
    if (request.kind == Kind::pci) {
        arguments.insert(arguments.end(),
                         {"--in-memory", "--allow", request.target + ',' + driver_arguments(request)});
    } else {
        arguments.insert(arguments.end(), {"--no-pci", "--no-shconf", "--no-huge", "-m", "384"});
    }
    return arguments;
}

void initialise(const NicRequest& request) {
    rte_openlog_stream(fopencookie(nullptr, "w", {.write = hear_log}));
    std::vector<std::string> arguments = arguments_for(request);
    std::vector<char*> pointers(arguments.size() + 1);
    for (std::size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();

    // rte_eal_init pins the thread that calls it.
    run_on_helper_thread([&] {
        // Only now, so that a shortage before this leaves the EAL to the next open.
        eal().process = getpid();
        if (rte_eal_init(static_cast<int>(arguments.size()), pointers.data()) >= 0) return;
        eal().failure =
            fmt::format("DPDK did not start: {} ({}); {}", rte_strerror(rte_errno), take_logged_errors(),
                        request.kind == Kind::pci
                            ? "check that huge pages are free, that ulimit -l is high enough, that no other "
                              "process has the port, and any +pmd options"
                            : "check the free memory and ulimit -v");
    });
}

}  // namespace

void start_eal(const NicRequest& request, LogSink log) {
    Eal& state = eal();
    if (state.process == 0) {
        state.log = log;
        state.ours = rte_lcore_count() == 0;
        state.has_pci = request.kind == Kind::pci;
        if (state.ours) opened_by([&] { initialise(request); });
        state.process = getpid();
    }
    const auto refuse = [&](std::string_view why) {
        throw Error(Status::device_error, fmt::format("cannot open {}: {}", request.device, why));
    };
    if (state.process != getpid()) refuse("DPDK was started before a fork; fork first, or exec afterwards");
    if (!state.failure.empty()) refuse(state.failure);
    if (state.ours && request.kind == Kind::pci && !state.has_pci) {
        refuse("DPDK was started for a virtual port, without huge pages; open the PCI port first");
    }
}

std::string take_logged_errors() {
    const std::lock_guard guard(eal().mutex);
    return std::exchange(eal().logged_errors, {});
}

void block_signals() {
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGBUS);  // How the EAL learns that a huge page is unavailable.
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
}

void run_on_helper_thread(const std::function<void()>& work) {
    std::async(std::launch::async, [&] {
        block_signals();
        work();
    }).get();
}

}  // namespace braid::driver::dpdk
