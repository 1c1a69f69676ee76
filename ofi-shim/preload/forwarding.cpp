#include "ofi-shim/preload/forwarding.hpp"

#include <unistd.h>

#include "ofi-shim/preload/mca.hpp"
#include "ofi-shim/preload/text.hpp"

namespace braid::ofi {
namespace {

constexpr std::string_view assignment_prefix = "BRAIDRUN_ASSIGN_";

/// Whether LD_PRELOAD has the preload without its folder, as `braid run` gives it if that has a space.
bool needs_search_path() {
    std::string_view rest = variable("LD_PRELOAD");
    for (auto item = take_item(rest, ": "); !item.empty(); item = take_item(rest, ": ")) {
        if (item == "libbraid-preload.so") return true;
    }
    return false;
}

bool is_forwarded(std::string_view name) {
    // A launcher may put the name in a command for a remote shell.
    constexpr std::string_view plain = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    if (name.find_first_not_of(plain) != std::string_view::npos) return false;
    if (name.starts_with("BRAID_") || name.starts_with("BRAIDRUN_"))
        return !name.starts_with(assignment_prefix);
    return name == "LD_PRELOAD" || name == "FI_PROVIDER" ||
           (name == "LD_LIBRARY_PATH" && needs_search_path());
}

/// Appends the variables that a launcher's list lacks, with commas. Its items are "NAME" or "NAME=VALUE".
void add_missing_names(std::string_view list, std::string_view separator, Text& names) {
    const auto is_listed = [&](std::string_view name) {
        std::string_view rest = list;
        for (auto item = take_item(rest, separator); !item.empty(); item = take_item(rest, separator)) {
            if (name_in(item) == name) return true;
        }
        return false;
    };
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view name = name_in(*entry);
        if (is_forwarded(name) && !is_listed(name)) names.add(name, ",");
    }
}

/// Open MPI takes a listed variable's value for "NAME=VALUE" if it has an equals sign, as BRAID_DEVICES may.
/// So in place of such a variable, this lists another that holds the whole assignment.
void extend_env_list(std::string_view users, std::string_view separator, Text& list) {
    Text names;
    add_missing_names(users, separator, names);
    std::string_view rest = names.view();
    for (auto name = take_item(rest); !name.empty(); name = take_item(rest)) {
        const std::string_view value = variable(Text(name).c_str());
        Text listed(value == name_in(value) ? "" : assignment_prefix);
        listed << name;
        if (listed.view() != name) set_variable(listed.view(), (Text(name) << "=" << value).view());
        list.add(listed.view(), separator);
    }
    list.add(users, separator);
}

/// Extends the user's mca_base_env_list where mpirun will look for it.
void set_env_list(const Process& mpirun, std::string_view users, std::string_view separator) {
    Text list;
    extend_env_list(users, separator, list);
    char** const flag = mca_flag(mpirun, "mca_base_env_list");
    if (flag != nullptr) return replace_argument(*flag, list.view());
    set_variable("OMPI_MCA_mca_base_env_list", list.view());
}

/// Open MPI 5's list does not reach the processes of MPI_Comm_spawn. What PMIx collects does, but that would
/// override the user's own values.
void forward_to_spawned(const Process& mpirun, std::string_view users) {
    Text chosen(users);
    const std::span<char*> options = mpirun.options();
    for (std::size_t index = 0; index + 1 < options.size(); ++index) {
        const std::string_view value = options[index + 1];
        if (option_name(options[index]) == "x" && value != name_in(value)) chosen.add(value, ";");
    }
    constexpr const char* name = "PMIX_MCA_pmdl_ompi_include_envars";
    Text collected(variable(name).empty() ? "OMPI_*,OPAL_*" : variable(name));
    add_missing_names(chosen.view(), ";", collected);
    set_variable(name, collected.view());
}

/// Open MPI 5 takes neither the list nor its separator from a parameter file.
void forward_by_prrte(const Process& mpirun) {
    char** const flag = mca_flag(mpirun, "mca_base_env_list");
    const std::string_view users = flag != nullptr ? *flag : variable("OMPI_MCA_mca_base_env_list");
    forward_to_spawned(mpirun, users);
    set_env_list(mpirun, users, ";");
}

/// Appends the value that mpirun will give a parameter, and returns whether there is one.
bool read_parameter(const Process& mpirun, std::string_view name, Text& value) {
    char** const flag = mca_flag(mpirun, name);
    const char* given = flag != nullptr ? *flag : std::getenv((Text("OMPI_MCA_") << name).c_str());
    if (given == nullptr) return read_mca_files(mpirun, name, value);
    value << given;
    return true;
}

/// Open MPI 4 refuses mca_base_env_list together with -x. So that list is extended only if the user has one.
/// Otherwise the variables join those of the -x lines in files, which go with -x on the command line.
void forward_by_orte(const Process& mpirun) {
    Text users;
    if (!read_parameter(mpirun, "mca_base_env_list", users)) {
        Text list;
        read_mca_exports(mpirun, users);
        extend_env_list(users.view(), ";", list);
        return set_variable("OMPI_MCA_mca_base_env_list_internal", list.view());
    }
    Text separator;
    if (!read_parameter(mpirun, "mca_base_env_list_delimiter", separator)) separator << ";";
    set_env_list(mpirun, users.view(), separator.view());
}

/// A list as srun's --export and Hydra's -genvlist take it.
void extend_export_list(std::string_view users, Text& list) {
    if (!mentions(users, "all")) add_missing_names(users, ",", list);
    if (!same_name(users, "none") && !same_name(users, "nil")) list.add(users, ",");
}

/// Extends the list in each "--OPTION=LIST" and "--OPTION LIST".
void extend_options(std::span<char*> options, std::string_view names) {
    for (std::size_t index = 0; index < options.size(); ++index) {
        if (!mentions(names, option_name(options[index]))) continue;
        std::string_view users = options[index];
        Text argument;
        if (const std::string_view option = name_in(users); option != users) {
            argument << option << "=";
            users.remove_prefix(option.size() + 1);
        } else if (++index < options.size()) {
            users = options[index];
        } else {
            return;
        }
        Text list;
        extend_export_list(users, list);
        replace_argument(options[index], (argument << list.view()).view());
    }
}

/// Hydra passes every variable on, unless it is told not to.
void forward_by_hydra(const Process& mpiexec) {
    extend_options(mpiexec.options(), "genvlist,envlist");
    Text names;
    add_missing_names("", ",", names);
    for (char*& option : mpiexec.options()) {
        if (option_name(option) == "genvnone")
            replace_argument(option, (Text("-genvlist=") << names.view()).view());
        if (option_name(option) == "envnone")
            replace_argument(option, (Text("-envlist=") << names.view()).view());
    }
}

/// srun also passes every variable on by default. `sbatch --export=NONE` turns that off through a variable.
void forward_by_srun(const Process& srun) {
    extend_options(srun.options(), "export");
    for (const char* name : {"SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"}) {
        if (variable(name).empty()) continue;
        Text list;
        extend_export_list(variable(name), list);
        set_variable(name, list.view());
    }
}

}  // namespace

void forward_variables(const Process& process) {
    switch (process.launcher()) {
    case Launcher::orte: return forward_by_orte(process);
    case Launcher::prrte: return forward_by_prrte(process);
    case Launcher::hydra: return forward_by_hydra(process);
    case Launcher::srun: return forward_by_srun(process);
    case Launcher::none:
    case Launcher::other: return;
    }
}

}  // namespace braid::ofi
