#include "ofi-shim/preload/mpi_settings.hpp"

#include <climits>

#include "ofi-shim/preload/libraries.hpp"
#include "ofi-shim/preload/mca.hpp"
#include "ofi-shim/preload/text.hpp"
#include "ofi-shim/run_record.hpp"

namespace braid::ofi {
namespace {

/// "NAME=VALUE ..." for each variable that the preload has set. A child unsets these and decides again,
/// because a launcher or a script may have changed one of them.
constexpr const char* applied_variable = "BRAIDRUN_APPLIED";
/// The last warning, so that children do not repeat it.
constexpr const char* warned_variable = "BRAIDRUN_WARNED";

constexpr const char* provider_parameters[] = {
    "opal_common_ofi_provider_include",
    "mtl_ofi_provider_include",
    "btl_ofi_provider_include",
};

void take_back_applied() {
    std::string_view rest = variable(applied_variable);
    for (auto item = take_item(rest, " "); !item.empty(); item = take_item(rest, " ")) {
        Text name(name_in(item));
        if ((Text(name.view()) << "=" << variable(name.c_str())).view() == item) unset_variable(name.view());
    }
    unset_variable(applied_variable);
}

/// Whether a list of components, such as "cm,ob1" or "^ucx", allows this one.
bool allows(std::string_view list, std::string_view component) {
    if (!list.starts_with('^')) return list.empty() || mentions(list, component);
    list.remove_prefix(std::min(list.find_first_not_of('^'), list.size()));
    return !mentions(list, component);
}

bool names_braid(std::string_view providers) {
    for (auto name = take_item(providers); !name.empty(); name = take_item(providers)) {
        if (same_name(name, own_name) || mentions(variable("BRAID_REPLACE"), name)) return true;
    }
    return false;
}

bool has_several_hosts() {
    const std::string_view ranks = variable("OMPI_COMM_WORLD_SIZE");
    if (ranks.empty()) return number_in("SLURM_STEP_NUM_NODES") > 1;
    return ranks != variable("OMPI_COMM_WORLD_LOCAL_SIZE");
}

/// OpenCoarrays' compiler wrapper links it statically, which leaves no symbol. So look for one of its
/// messages.
bool has_opencoarrays() {
    return has_library("libcaf") || program_has_text("runtime error on image %d");
}

bool may_ask_for_threads() {
    return refers_to("MPI_Init_thread") || refers_to("mpi_init_thread") || refers_to("MPI11Init_thread") ||
           !variable("OMPI_MPI_THREAD_LEVEL").empty();
}

/// In Open MPI 4.1.1 to 4.1.4, osc/rdma deadlocks at the first access to a dynamic window on another host: it
/// asks for a lock that it holds. osc/pt2pt works, but it makes no window under MPI_THREAD_MULTIPLE.
bool needs_osc_pt2pt() {
    const char* library = find_library("libmpi.so.40");
    char path[PATH_MAX];
    if (library == nullptr || realpath(library, path) == nullptr) return false;
    constexpr std::string_view affected =
        "libmpi.so.40.30.1,libmpi.so.40.30.2,libmpi.so.40.30.3,libmpi.so.40.30.4";
    if (!mentions(affected, file_name(path))) return false;

    if (!has_several_hosts()) return false;
    // All ranks must choose alike, which those of different programs might not.
    if (number_in("OMPI_NUM_APP_CTX") > 1) return false;
    if (!refers_to("MPI_Win_create_dynamic") && !refers_to("mpi_win_create_dynamic")) return false;
    // OpenCoarrays calls MPI_Init_thread, but its programs cannot run without dynamic windows.
    return !may_ask_for_threads() || has_opencoarrays();
}

bool is_open_mpi_rank(const Process& process) {
    return !variable("OMPI_COMM_WORLD_RANK").empty() || (!process.is_mpirun() && has_library("libopen-pal"));
}

/// btl/ofi refuses any name with ofi_rxm, and a filter such as "verbs;ofi_rxm" hides plain "verbs".
void add_to_filter(std::string_view provider) {
    const std::string_view filter = variable("FI_PROVIDER");
    if (!mentions(filter, layer_name)) return;
    std::string_view rest = filter;
    for (auto name = take_item(rest, ", "); !name.empty(); name = take_item(rest, ", ")) {
        if (same_name(name, provider)) return;
    }
    set_variable("FI_PROVIDER", Text(filter).add(provider, ",").view());
}

class Steering {
public:
    Steering(const Process& process, std::string_view provider) : process_(process), provider_(provider) {}

    void apply() {
        if (!provider_.empty()) {
            steer_open_mpi();
            steer_mpich();
            set_variable(applied_variable, applied_.view());
        }
        // Intel MPI would take an empty value for the name of a provider.
        if (variable("I_MPI_OFI_PROVIDER").empty()) unset_variable("I_MPI_OFI_PROVIDER");
        if (const char* name = intel_mpi_conflict(provider_)) describe_variable(name, "Intel MPI");
        report();
    }

private:
    /// What the user has given an Open MPI parameter. Files do not count, because variables override them.
    std::string_view users(std::string_view parameter) const {
        char** const flag = process_.is_mpirun() ? mca_flag(process_, parameter) : nullptr;
        return flag != nullptr ? *flag : variable((Text("OMPI_MCA_") << parameter).c_str());
    }

    void set(std::string_view name, std::string_view value) {
        set_variable(name, value);
        applied_.add(name, " ") << "=" << value;
    }

    void set_default(std::string_view parameter, std::string_view value) {
        if (users(parameter).empty()) set((Text("OMPI_MCA_") << parameter).view(), value);
    }

    /// If btl/ofi is its only transport, ob1 runs on Braid too.
    bool has_only_ofi_btl() const { return users("btl") == "self,ofi" || users("btl") == "ofi,self"; }

    /// The user's parameter that keeps messages off Braid, if any.
    std::string_view message_conflict() const {
        for (const char* parameter : provider_parameters) {
            if (!users(parameter).empty() && !names_braid(users(parameter))) return parameter;
        }
        if (has_only_ofi_btl() && allows(users("pml"), "ob1")) return {};
        if (!allows(users("pml"), "cm")) return "pml";
        return allows(users("mtl"), "ofi") ? "" : "mtl";
    }

    /// Likewise for the windows of one-sided calls.
    std::string_view window_conflict() const {
        if (!allows(users("osc"), "rdma")) return allows(users("osc"), "pt2pt") ? "" : "osc";
        return allows(users("btl"), "ofi") ? "" : "btl";
    }

    void describe(std::string_view parameter, std::string_view consequence) {
        warning_.add("Open MPI's ", "; ") << parameter << " is set to '" << users(parameter) << "', so ";
        warning_ << consequence << "; leave out OMPI_MCA_" << parameter << " and --mca " << parameter;
    }

    void describe_variable(const char* name, std::string_view mpi) {
        warning_.add(name, "; ") << " is '" << variable(name) << "', so " << mpi
                                 << " will not use Braid; unset it";
    }

    /// Leaves Open MPI no other way to move data, so that it runs on Braid or stops.
    void steer_open_mpi() {
        if (const std::string_view parameter = message_conflict(); !parameter.empty()) {
            if (is_open_mpi_rank(process_)) note(RunEvent::bypassed);
            return describe(parameter,
                            "its messages will not go over Braid, and the preload sets nothing for it");
        }
        set_default("pml", "cm");
        set_default("mtl", "ofi");
        // A name that Braid has taken over is replaced too, since Braid may not answer to it on this host.
        for (const char* parameter : provider_parameters) {
            if (parameter != provider_parameters[0] && users(parameter).empty()) continue;
            set((Text("OMPI_MCA_") << parameter).view(), provider_);
        }

        if (const std::string_view parameter = window_conflict(); !parameter.empty()) {
            return describe(parameter, "its one-sided calls may not go over Braid, though its messages do");
        }
        if (is_open_mpi_rank(process_)) add_to_filter(provider_);
        set_default("btl", "self,ofi");
        // Without two-sided mode, ob1 crashes on btl/ofi. A site's override file can select it unseen.
        set_default("btl_ofi_mode", "2");
        // Only sm can make the windows of MPI_Win_allocate_shared. It is named twice so that a child can tell
        // this value from one that a script has exported since.
        set_default("osc", needs_osc_pt2pt() ? "pt2pt,sm,sm" : "rdma,sm,sm");
        set_default("osc_rdma_priority", "101");
    }

    void steer_mpich() {
        constexpr const char* name = "MPIR_CVAR_CH4_NETMOD";
        if (variable(name).empty()) return set(name, "ofi");
        if (!mentions(variable(name), "ofi")) describe_variable(name, "MPICH");
    }

    /// Once for a job, and not in every program of a shell that has the preload.
    void report() {
        if (warning_.view().empty() || warning_.view() == variable(warned_variable)) return;
        const std::string_view rank = launcher_rank();
        const bool starts_mpi =
            process_.launcher() != Launcher::none && process_.launcher() != Launcher::other;
        const bool is_job = starts_mpi || !variable(record_variable).empty() || has_library("libmpi");
        if (rank.empty() ? !is_job : rank != "0") return;
        warn(warning_.view());
        set_variable(warned_variable, warning_.view());
    }

    const Process& process_;
    std::string_view provider_;
    Text applied_;
    Text warning_;
};

}  // namespace

const char* intel_mpi_conflict(std::string_view provider) {
    // Intel's launcher sets the first. Under srun, the user has to set the second.
    if (variable("I_MPI_HYDRA_UUID").empty() && variable("I_MPI_PMI_LIBRARY").empty()) return nullptr;
    const std::string_view chosen = variable("I_MPI_OFI_PROVIDER");
    if (!chosen.empty()) return names_braid(chosen) ? nullptr : "I_MPI_OFI_PROVIDER";
    return provider.empty() ? "FI_PROVIDER" : nullptr;
}

void steer_mpi(const Process& process, std::string_view provider) {
    take_back_applied();
    Steering(process, provider).apply();
}

}  // namespace braid::ofi
