#include "ofi-shim/preload/process.hpp"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "ofi-shim/preload/text.hpp"

namespace braid::ofi {
namespace {

/// By the name of the file that runs, since every MPI has a link called mpiexec.
Launcher identify() {
    char path[PATH_MAX] = {};
    const std::string_view file =
        readlink("/proc/self/exe", path, sizeof path - 1) > 0 ? file_name(path) : "";
    if (file == "orterun") return Launcher::orte;
    if (file == "prte" || file == "prterun" || file == "prun") return Launcher::prrte;
    if (file == "mpiexec.hydra") return Launcher::hydra;
    if (file == "srun") return Launcher::srun;

    constexpr std::string_view others =
        "aprun,bsub,charmrun,flux,jsrun,mpiexec,mpirun,mpirun_rsh,pbsdsh,qrsh,qsub,sbatch,clush,pdsh,rsh,ssh,"
        "apptainer,bwrap,enroot,nsenter,runuser,setpriv,singularity,unshare";
    // A script, such as Intel's mpirun, shows only in the name of the process.
    char name[16] = {};
    prctl(PR_GET_NAME, name);
    return mentions(others, file) || mentions(others, name) ? Launcher::other : Launcher::none;
}

bool is_executable(const char* path) {
    struct stat status{};
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool names_a_program(const char* word) {
    if (is_executable(word)) return true;
    std::string_view path = variable("PATH");
    for (auto folder = take_item(path, ":"); !folder.empty(); folder = take_item(path, ":")) {
        if (is_executable((Text(folder) << "/" << word).c_str())) return true;
    }
    return false;
}

/// The program is the first word that names one, and is not the value of an option.
std::span<char*> options_in(std::span<char*> words) {
    constexpr std::string_view may_name_a_program =
        "bootstrap,bootstrap-exec,launcher,launcher-exec,launch-agent,rmk,J,job-name,p,partition,account,"
        "prolog,epilog,task-prolog,task-epilog,host,hosts,hostfile,machinefile";
    for (std::size_t index = 0; index < words.size(); ++index) {
        const std::string_view word = words[index];
        if (is_mca_option(word)) {
            index += 2;
        } else if (word.starts_with('-')) {
            if (word == name_in(word) && mentions(may_name_a_program, option_name(word))) ++index;
        } else if (names_a_program(words[index])) {
            return words.first(index);
        }
    }
    return words;
}

}  // namespace

Process::Process(std::span<char*> arguments) : launcher_(identify()) {
    if (launcher_ == Launcher::none || launcher_ == Launcher::other || arguments.empty()) return;
    options_ = options_in(arguments.subspan(1));
}

std::string_view option_name(std::string_view word) {
    if (!word.starts_with('-')) return {};
    word.remove_prefix(word.starts_with("--") ? 2 : 1);
    return name_in(word);
}

bool is_mca_option(std::string_view word) {
    return mentions("mca,gmca,omca,gomca,prtemca,pmixmca", option_name(word));
}

void replace_argument(char*& argument, std::string_view text) {
    if (char* copy = strndup(text.data(), text.size())) argument = copy;
}

}  // namespace braid::ofi
