#include "tools/run.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/random.h>
#include <sys/wait.h>

#include <array>
#include <stdexcept>
#include <system_error>

#include <braid/log.hpp>

#include "ofi-shim/names.hpp"
#include "ofi-shim/roll_call.hpp"
#include "ofi-shim/run_record.hpp"
#include "tools/descriptor.hpp"
#include "tools/foreground.hpp"
#include "tools/preload.hpp"
#include "tools/roll_call.hpp"
#include "tools/watcher.hpp"

namespace braid::tools {
namespace {

using ofi::Usage;

/// Empty unless `braid run` is behind the launcher. A Slurm step of one task is often a shell, which may
/// start a launcher.
std::string_view own_rank() {
    const bool is_slurm_task = ofi::launcher_rank().empty() && ofi::number_in("SLURM_STEP_NUM_TASKS") > 1;
    return is_slurm_task ? ofi::variable("SLURM_PROCID") : ofi::launcher_rank();
}

void set_random_job_key() {
    if (!own_rank().empty() && own_rank() != "0") {
        throw std::runtime_error(
            "--random-job-key would give each rank another key; put braid run in front of the launcher");
    }
    std::array<unsigned char, 16> key{};
    if (getrandom(key.data(), key.size(), 0) < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot make a job key");
    }
    setenv("BRAID_JOB_KEY", fmt::format("{:02x}", fmt::join(key, "")).c_str(), 1);
}

/// Reports the usage to the outer `braid run`, if this one runs under another.
void pass_on(Usage usage, const std::string& outer_record) {
    setenv(ofi::record_variable, outer_record.c_str(), 1);
    if (usage == Usage::used) ofi::note(ofi::RunEvent::used);
    if (usage == Usage::bypassed) ofi::note(ofi::RunEvent::bypassed);
    if (usage == Usage::unknown) ofi::note(ofi::RunEvent::launched, getpid());
}

bool can_reach_record() {
    return Descriptor(ofi::open_record()).get() >= 0;
}

/// Negative if the job could not reach it, as with no /proc.
Descriptor start_record() {
    unsetenv(ofi::launch_variable);
    Descriptor record(ofi::create_record());
    fcntl(record.get(), F_SETFD, FD_CLOEXEC);
    return can_reach_record() ? std::move(record) : Descriptor();
}

/// Whether the last status that the command or a launcher noted is 0.
bool has_succeeded(int record) {
    bool succeeded = false;
    ofi::any_entry(record, [&](ofi::RunEntry entry) {
        if (entry.event == ofi::RunEvent::succeeded) succeeded = true;
        if (entry.event == ofi::RunEvent::failed) succeeded = false;
        return false;
    });
    return succeeded;
}

void say(std::string_view line) {
    if (!line.empty()) dprintf(STDERR_FILENO, "braid: %.*s\n", static_cast<int>(line.size()), line.data());
}

/// For a failed job, missing ranks are reported in preference to "never used Braid".
void report(const RollCall& roll_call, Usage usage, bool succeeded) {
    const std::string missing = succeeded ? "" : roll_call.describe_missing();
    const char* complaint = ofi::complaint_about(usage);
    say(missing.empty() && complaint != nullptr ? complaint : missing);
}

[[noreturn]] void become(const CommandLine& command) {
    setenv(ofi::command_variable, std::to_string(getpid()).c_str(), 1);
    // If the command cannot start, note a launch, which suppresses the "never used Braid" line.
    replace_with(command, [] { ofi::note(ofi::RunEvent::launched, getpid()); });
}

/// Leaves the record and the roll call to a process that reports when this one has ended.
void leave_watcher() {
    const Descriptor record = start_record();
    RollCall roll_call(record.get() >= 0 && own_rank().empty());
    const auto finish = [&] {
        roll_call.stop();
        report(roll_call, ofi::read_usage(record.get()), has_succeeded(record.get()));
    };
    const int watcher =
        record.get() < 0
            ? -1
            : start_watcher({record.get(), roll_call.descriptor()}, [&] { roll_call.start(); }, finish);
    if (watcher < 0) {
        unsetenv(ofi::record_variable);
        if (roll_call.descriptor() >= 0) unsetenv(ofi::roll_call_variable);
        return;
    }
    const std::string_view location = ofi::variable(ofi::record_variable);
    setenv(ofi::record_variable, fmt::format("{}{}", watcher, location.substr(location.find(' '))).c_str(),
           1);
}

int run_and_require_use(const CommandLine& command) {
    setenv(ofi::required_variable, "1", 1);
    const std::string outer_record(ofi::variable(ofi::record_variable));
    const Descriptor record = start_record();
    if (record.get() < 0)
        throw std::runtime_error("--require-use needs /proc, and a limit on open files above 200");
    RollCall roll_call(log_enabled(LogLevel::warn) && own_rank().empty());
    roll_call.start();

    const int ending = run_in_foreground([&] { become(command); });
    roll_call.stop();
    const Usage usage = ofi::read_usage(record.get());
    pass_on(usage, outer_record);
    report(roll_call, WIFSIGNALED(ending) ? Usage::unknown : usage, ending == 0);
    if (WIFSIGNALED(ending)) die_by(WTERMSIG(ending));
    if (ending != 0) return WEXITSTATUS(ending);
    if (usage == Usage::unknown && !roll_call.has_heard_of_use() && log_enabled(LogLevel::warn)) {
        say("cannot tell from here whether the job used Braid: no process reported that it did, but some may "
            "have run on another host or in a container");
    }
    return ofi::complaint_about(usage) != nullptr ? 1 : 0;
}

}  // namespace

int run_preloaded(const RunOptions& options) {
    add_to_preload(find_library("libbraid-preload.so", "ofi-shim", "ofi"));
    if (options.random_job_key) set_random_job_key();
    if (options.require_use) return run_and_require_use(options.command);
    // Under another `braid run`, that one reports.
    if (can_reach_record()) replace_with(options.command);
    if (log_enabled(LogLevel::warn)) leave_watcher();
    become(options.command);
}

}  // namespace braid::tools
