// libbraid-preload.so: sets the variables that steer libfabric and MPI to Braid, and replaces no function.
// It is loaded into every process of a job, so it links the C library alone: linking libfabric or the
// C++ runtime would swap the program's copy for the system's. It runs again in each child.
#include <dlfcn.h>

#include <climits>
#include <cstring>

#include "ofi-shim/preload/forwarding.hpp"
#include "ofi-shim/preload/mpi_settings.hpp"
#include "ofi-shim/preload/nccl.hpp"
#include "ofi-shim/preload/text.hpp"
#include "ofi-shim/preload/usage.hpp"

namespace braid::ofi {
namespace {

bool find_providers(Text& directory) {
    Dl_info self{};
    char path[PATH_MAX];
    if (dladdr(reinterpret_cast<void*>(&find_providers), &self) == 0) return false;
    if (realpath(self.dli_fname, path) == nullptr) return false;
    *std::strrchr(path, '/') = '\0';
    directory << path << "/libfabric";
    return true;
}

/// libfabric registers one name each time it finds the provider on the path. So the path has the provider's
/// directory and then, once for each further name, a directory with only a link to it. Intel's libfabric
/// opens no such link, but takes "+FILE", which libfabric 1.17 does not.
void set_provider_path(std::string_view directory, std::string_view replaced, bool with_braid) {
    Text aliases;
    Text file;
    aliases << directory << "/braid";
    file << "+" << directory << "/libbraid-fi.so";

    Text path;
    const auto add_for_each_name = [&](std::string_view entry) {
        path.add(entry, ":");  // For ofi_rxm.
        for (std::string_view names = replaced; !take_item(names).empty();) path.add(entry, ":");
    };
    if (with_braid) {
        path << directory;
        add_for_each_name(aliases.view());
        add_for_each_name(file.view());
    }
    std::string_view rest = variable("FI_PROVIDER_PATH");
    const bool by_order =
        rest.starts_with('@');  // libfabric's mark for "prefer by order" has to stay in front.
    if (by_order) rest.remove_prefix(1);
    for (auto item = take_item(rest, ":"); !item.empty(); item = take_item(rest, ":")) {
        if (item != directory && item != aliases.view() && item != file.view()) path.add(item, ":");
    }
    if (path.view().empty()) return unset_variable("FI_PROVIDER_PATH");
    set_variable("FI_PROVIDER_PATH", (Text(by_order ? "@" : "") << path.view()).view());
}

/// libfabric lists its own providers first, so by default they are hidden. A user who sets FI_PROVIDER
/// or BRAID_REPLACE has chosen which to keep. Returns the user's filter, if there is one.
std::string_view set_filter(std::string_view replaced) {
    const std::string_view filter = variable("FI_PROVIDER");
    Text only_braid;
    only_braid << own_name << "," << default_replaced;
    if (!filter.empty() && filter != only_braid.view()) return filter;

    if (replaced == default_replaced) {
        set_variable("FI_PROVIDER", only_braid.view());
    } else {
        unset_variable("FI_PROVIDER");
    }
    return {};
}

/// The name under which Braid gets past the user's filter. Empty if it does not.
std::string_view visible_name(std::string_view filter, std::string_view replaced) {
    if (filter.empty() || filter.starts_with('^') || mentions(filter, own_name)) return own_name;
    for (auto name = take_item(replaced); !name.empty(); name = take_item(replaced)) {
        if (mentions(filter, name)) return name;
    }
    return {};
}

/// glibc gives a constructor the arguments of main.
[[gnu::constructor]] void steer_to_braid(int count, char** arguments) {
    Text directory;
    if (!find_providers(directory)) {
        std::fputs("braid: the preload cannot find its own file; name it by an absolute path\n", stderr);
        return;
    }
    if (std::getenv("BRAID_REPLACE") == nullptr) set_variable("BRAID_REPLACE", default_replaced);
    const std::string_view replaced = variable("BRAID_REPLACE");
    const std::string_view provider = visible_name(set_filter(replaced), replaced);
    // Intel's libfabric finds its own providers only if no other directory comes first.
    set_provider_path(directory.view(), replaced, intel_mpi_conflict(provider) == nullptr);

    const Process process({arguments, static_cast<std::size_t>(count)});
    watch_usage(process);
    steer_mpi(process, provider);
    if (!provider.empty() && mentions(replaced, "efa")) steer_nccl();
    forward_variables(process);
}

}  // namespace
}  // namespace braid::ofi
