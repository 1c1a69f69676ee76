#include "tools/run.hpp"

#include <fmt/format.h>
#include <sys/random.h>
#include <sys/wait.h>

#include <array>
#include <optional>
#include <stdexcept>
#include <system_error>

#include <braid/log.hpp>

#include "ofi-shim/names.hpp"
#include "ofi-shim/run_record.hpp"
#include "tools/descriptor.hpp"
#include "tools/foreground.hpp"
#include "tools/roll_call.hpp"

namespace braid::tools {
namespace {

using ofi::Usage;

void set_random_job_key() {
    if (const std::string_view rank = ofi::launcher_rank(); !rank.empty() && rank != "0") {
        throw std::runtime_error(
            "--random-job-key would give each rank another key; put braid run in front of the launcher");
    }
    std::array<unsigned char, 16> key{};
    if (getrandom(key.data(), key.size(), 0) < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot make a job key");
    }
    setenv("BRAID_JOB_KEY", fmt::format("{:02x}", fmt::join(key, "")).c_str(), 1);
}

/// To the `braid run` that this one runs under, if any.
void pass_on(Usage usage, const std::string& outer_record) {
    setenv(ofi::record_variable, outer_record.c_str(), 1);
    if (usage == Usage::used) ofi::note(ofi::RunEvent::used);
    if (usage == Usage::bypassed) ofi::note(ofi::RunEvent::bypassed);
    if (usage == Usage::unknown) ofi::note(ofi::RunEvent::launched, getpid());
}

}  // namespace

int run_preloaded(const RunOptions& options) {
    add_to_preload(find_library("libbraid-preload.so", "ofi-shim", "ofi"));
    if (options.random_job_key) set_random_job_key();
    if (options.require_use) setenv(ofi::required_variable, "1", 1);
    unsetenv(ofi::launch_variable);
    const std::string outer_record(ofi::variable(ofi::record_variable));
    const Descriptor record(ofi::create_record());
    if (record.get() < 0)
        throw std::system_error(errno, std::generic_category(), "cannot make a memory file");
    // With no /proc, the job has no way to say that it used Braid.
    const bool is_reachable = Descriptor(ofi::open_record()).get() >= 0;
    if (options.require_use && !is_reachable) throw std::runtime_error("--require-use needs /proc");

    std::optional<RollCall> roll_call;
    if (ofi::launcher_rank().empty()) roll_call.emplace();

    const int ending = run_in_foreground(options.command);
    const std::string missing = roll_call && ending != 0 ? roll_call->finish() : "";
    if (!missing.empty() && log_enabled(LogLevel::warn)) fmt::print(stderr, "braid: {}\n", missing);
    const Usage usage = is_reachable ? ofi::read_usage(record.get()) : Usage::unknown;
    pass_on(usage, outer_record);
    if (WIFSIGNALED(ending)) die_by(WTERMSIG(ending));

    const int status = WEXITSTATUS(ending);
    const bool never_started = status == 126 || status == 127;
    const char* complaint = ofi::complaint_about(usage);
    if (complaint == nullptr || never_started || !missing.empty()) return status;
    if (options.require_use || log_enabled(LogLevel::warn)) fmt::print(stderr, "braid: {}\n", complaint);
    return options.require_use && status == 0 ? 1 : status;
}

}  // namespace braid::tools
