// libbraid-preload.so: sets the variables that steer libfabric and MPI to Braid, and does nothing else.
// It is loaded into every process of a job, so it links the C library alone: linking libfabric or the
// C++ runtime would swap the program's copy for the system's. It runs again in each child.
#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstring>

#include "ofi-shim/names.hpp"

namespace braid::ofi {
namespace {

/// A variable's next value.
class Text {
public:
    Text() : stream_(open_memstream(&text_, &size_)) {}
    Text(const Text&) = delete;
    Text& operator=(const Text&) = delete;
    ~Text() {
        if (stream_ != nullptr) std::fclose(stream_);
        std::free(text_);
    }

    Text& operator<<(std::string_view part) {
        if (stream_ != nullptr) std::fwrite(part.data(), 1, part.size(), stream_);
        return *this;
    }
    std::string_view view() { return stream_ != nullptr && std::fflush(stream_) == 0 ? text_ : ""; }
    void export_as(const char* name) { setenv(name, view().data(), 1); }

private:
    char* text_ = nullptr;
    std::size_t size_ = 0;
    std::FILE* stream_;
};

/// Read before anything is set: a shell brings its own getenv, which finds nothing from the first setenv
/// until main.
struct Inherited {
    bool has_replaced = std::getenv("BRAID_REPLACE") != nullptr;
    std::string_view replaced = has_replaced ? variable("BRAID_REPLACE") : default_replaced;
    std::string_view path = variable("FI_PROVIDER_PATH");
    std::string_view filter = variable("FI_PROVIDER");
    std::string_view included = variable("OMPI_MCA_opal_common_ofi_provider_include");
};

bool find_providers(Text& directory) {
    Dl_info self{};
    char path[PATH_MAX];
    if (dladdr(reinterpret_cast<void*>(&find_providers), &self) == 0) return false;
    if (realpath(self.dli_fname, path) == nullptr) return false;
    *std::strrchr(path, '/') = '\0';
    directory << path << "/libfabric";
    return true;
}

/// libfabric registers one name each time it comes across the provider. So after the provider's own
/// directory comes one with only a link to it, once for each further name.
void set_provider_path(const Inherited& inherited, std::string_view directory) {
    Text aliases;
    aliases << directory << "/braid";

    Text path;
    std::string_view rest = inherited.path;
    if (rest.starts_with('@')) {  // libfabric's mark for "prefer by order", which has to stay in front
        path << "@";
        rest.remove_prefix(1);
    }
    path << directory << ":" << aliases.view();
    for (std::string_view names = inherited.replaced; !take_item(names).empty();) {
        path << ":" << aliases.view();
    }
    for (auto item = take_item(rest, ":"); !item.empty(); item = take_item(rest, ":")) {
        if (item != directory && item != aliases.view()) path << ":" << item;
    }
    path.export_as("FI_PROVIDER_PATH");
}

/// libfabric lists its own providers first, so by default they are hidden. A user who sets FI_PROVIDER
/// or BRAID_REPLACE has chosen which to keep. Returns the user's filter, if there is one.
std::string_view set_filter(const Inherited& inherited) {
    Text only_braid;
    only_braid << own_name << "," << default_replaced;
    if (!inherited.filter.empty() && inherited.filter != only_braid.view()) return inherited.filter;

    if (inherited.replaced == default_replaced) {
        only_braid.export_as("FI_PROVIDER");
    } else {
        unsetenv("FI_PROVIDER");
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

/// Leaves MPI no other way to move data, so that it runs on Braid or stops.
void steer_mpi(const Inherited& inherited, std::string_view provider) {
    if (inherited.included.empty() || inherited.included == own_name) {
        (Text() << provider).export_as("OMPI_MCA_opal_common_ofi_provider_include");
    }
    constexpr const char* defaults[][2] = {
        {"OMPI_MCA_pml", "cm"},
        {"OMPI_MCA_mtl", "ofi"},
        {"OMPI_MCA_btl", "self,ofi"},
        {"OMPI_MCA_osc", "rdma,sm"},  // Only sm can make the windows of MPI_Win_allocate_shared.
        {"OMPI_MCA_osc_rdma_priority", "101"},
        {"MPIR_CVAR_CH4_NETMOD", "ofi"},
        {"MPIR_CVAR_NOLOCAL", "1"},
    };
    for (const auto& [name, value] : defaults) setenv(name, value, 0);
}

[[gnu::constructor]] void steer_to_braid() {
    const Inherited inherited;
    Text directory;
    if (!find_providers(directory)) {
        std::fputs("braid: the preload cannot find its own file; name it by an absolute path\n", stderr);
        return;
    }
    if (!inherited.has_replaced) (Text() << default_replaced).export_as("BRAID_REPLACE");
    set_provider_path(inherited, directory.view());
    const std::string_view provider = visible_name(set_filter(inherited), inherited.replaced);
    if (!provider.empty()) steer_mpi(inherited, provider);
}

}  // namespace
}  // namespace braid::ofi
