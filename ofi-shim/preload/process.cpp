#include "ofi-shim/preload/process.hpp"

#include <sys/prctl.h>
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

/// How many of the following words belong to an option, as far as is known. Those that take a number are left
/// out.
std::size_t count_values(Launcher launcher, std::string_view word, std::string_view next) {
    constexpr std::string_view of_srun =
        "account,acctg-freq,bb,bbf,begin,chdir,cluster-constraint,clusters,comment,constraint,container,"
        "container-image,container-mounts,container-name,container-workdir,cpu-bind,cpu-freq,deadline,"
        "dependency,distribution,epilog,error,exclude,export,gpu-bind,gpu-freq,gpus,gpus-per-node,"
        "gpus-per-socket,gpus-per-task,gres,gres-flags,het-group,hint,input,job-name,licenses,mail-type,"
        "mail-user,mem,mem-bind,mem-per-cpu,mem-per-gpu,mpi,network,nodefile,nodelist,nodes,open-mode,output,"
        "partition,prefer,profile,prolog,qos,reservation,signal,switches,task-epilog,task-prolog,time,"
        "time-min,tmp,tres-bind,tres-per-task,wckey";
    constexpr std::string_view of_mpirun =
        "add-host,add-hostfile,am,app,bind-to,binding,bootstrap,bootstrap-exec,bootstrap-exec-args,"
        "configfile,"
        "cpu-list,cpu-set,default-hostfile,demux,display,envexcl,envlist,errfile-pattern,genvexcl,genvlist,"
        "gpath,gwdir,host,hostfile,hosts,iface,launch-agent,launcher,launcher-exec,localhost,machine,"
        "machinefile,map-by,membind,ompi-server,outfile-pattern,output,output-filename,path,personality,ppr,"
        "prefix,preload-files,prepend-pattern,rank-by,rankfile,report-pid,report-uri,rf,rmk,runtime-options,"
        "stdin,tmpdir,tune,wd,wdir,xterm";
    const bool is_srun = launcher == Launcher::srun;
    const std::string_view name = option_name(word);
    if (is_mca_option(word)) return 2;
    if (name == "env" || name == "genv") return next == name_in(next) ? 2 : 1;
    const std::string_view letters = is_srun ? "ABCDFGJLMNdeimopqtwx" : "Hfx";
    if (name.size() == 1) return letters.find(name) != std::string_view::npos ? 1 : 0;
    return mentions(is_srun ? of_srun : of_mpirun, name) ? 1 : 0;
}

/// The options end at the first word that may be the program, so that its arguments are never changed.
std::span<char*> options_in(Launcher launcher, std::span<char*> words) {
    for (std::size_t index = 0; index < words.size(); ++index) {
        const std::string_view word = words[index];
        const bool is_number = word.find_first_not_of("0123456789") == std::string_view::npos;
        if (is_number) continue;
        if (option_name(word).empty()) return words.first(index);
        if (word == name_in(word) && index + 1 < words.size())
            index += count_values(launcher, word, words[index + 1]);
    }
    return words;
}

}  // namespace

Process::Process(std::span<char*> arguments) : launcher_(identify()) {
    if (launcher_ == Launcher::none || launcher_ == Launcher::other || arguments.empty()) return;
    options_ = options_in(launcher_, arguments.subspan(1));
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
