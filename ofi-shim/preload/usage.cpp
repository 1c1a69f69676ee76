// The outermost launcher sets launch_variable to its process id, followed by any of these words:
//   srun    Ranks go by Slurm's variables, which mean nothing under another launcher.
//   only    The launcher is the whole command of `braid run`, and not one step of a script.
//   remote  The record is held by a process of rank 0, on another host than `braid run`.
#include "ofi-shim/preload/usage.hpp"

#include <cerrno>

#include "ofi-shim/preload/libraries.hpp"
#include "ofi-shim/preload/text.hpp"
#include "ofi-shim/roll_call.hpp"
#include "ofi-shim/run_record.hpp"

namespace braid::ofi {
namespace {

/// The process that registered an exit handler. A forked child inherits the handler.
int watched_process = 0;

bool is_command() {
    return variable(launch_variable).empty() && getpid() == number_in(command_variable);
}

bool launch_is(std::string_view word) {
    return mentions(variable(launch_variable), word);
}

/// The record's size in bytes, or -1 if it is out of reach.
off_t record_size() {
    const int record = open_record();
    if (record < 0) return -1;
    const off_t size = lseek(record, 0, SEEK_END);
    close(record);
    return size;
}

/// `braid run` is not the command's parent, and has no other way to learn of a failure.
void note_status(int status, void*) {
    if (getpid() == watched_process) note(status == 0 ? RunEvent::succeeded : RunEvent::failed);
}

void start_launch(Launcher launcher) {
    const bool is_only = is_command() && record_size() == 0;
    char launch[32];
    std::snprintf(launch, sizeof launch, "%d%s%s", getpid(), launcher == Launcher::srun ? ",srun" : "",
                  is_only ? ",only" : "");
    set_variable(launch_variable, launch);
    note(RunEvent::launched, getpid());
}

bool is_rank_0() {
    const std::string_view rank = launcher_rank();
    return (rank.empty() && launch_is("srun") ? variable("SLURM_PROCID") : rank) == "0";
}

bool has_one_host() {
    if (launch_is("srun")) return variable("SLURM_STEP_NUM_NODES") == "1";
    const auto agree = [](const char* size, const char* local_size) {
        return !variable(size).empty() && variable(size) == variable(local_size);
    };
    return agree("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE") ||
           agree("PMI_SIZE", "MPI_LOCALNRANKS");
}

/// An MPI job is on Braid if its rank 0 is. Another kind of step, such as `srun mkdir`, shows nothing.
bool stands_for_job() {
    return launch_is("only") || has_library("libmpi");
}

/// Runs after all destructors, so leaving by _exit loses no output.
void finish_rank(int status, void*) {
    if (!stands_for_job()) return;
    if (!launch_is("remote")) note(RunEvent::observed);
    if (number_in(record_variable) != getpid()) return;

    const int record = open_record();
    if (record < 0) return;
    const char* complaint = complaint_about(read_usage(record));
    close(record);
    if (complaint == nullptr) return;
    if (variable(required_variable).empty()) return warn(complaint);
    std::fflush(nullptr);
    dprintf(STDERR_FILENO, "braid: %s\n", complaint);
    if (status == 0) _exit(1);
}

/// On another host, only the process that the launcher started holds a record, and so only it reports.
void start_rank() {
    if (launch_is("remote")) {
        if (number_in(record_variable) != getpid()) return;
    } else if (record_size() < 0) {
        if (create_record() < 0) return;
        set_variable(launch_variable, (Text(variable(launch_variable)) << ",remote").view());
    } else if (has_one_host() || stands_for_job()) {
        note(RunEvent::observed);
    }
    on_exit(finish_rank, nullptr);
}

}  // namespace

void watch_usage(const Process& process) {
    if (variable(record_variable).empty()) return;
    // fi_info lists providers and opens none, so it must not draw the "never used Braid" warning.
    if (is_command() && std::string_view(program_invocation_short_name) == "fi_info") note(RunEvent::used);
    // The provider answers too, but MPI may end the job before a slow rank has opened it.
    if (has_library("libmpi")) answer_roll_call(variable(launch_variable), /*has_opened=*/false);

    if (variable(launch_variable).empty() && process.launcher() != Launcher::none)
        start_launch(process.launcher());
    // Some shells run no exit handlers, so launchers note their status too. Intel's mpirun is such a script.
    if (is_command() || number_in(launch_variable) == getpid() || process.launcher() == Launcher::hydra) {
        watched_process = getpid();
        on_exit(note_status, nullptr);
    }
    if (!variable(launch_variable).empty() && is_rank_0() && process.launcher() == Launcher::none)
        start_rank();
}

}  // namespace braid::ofi
