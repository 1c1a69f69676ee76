// The entry point. libfabric calls it each time it finds this file on FI_PROVIDER_PATH, and each call
// registers one name: first "braid", then those that the preload takes over.
#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <iterator>
#include <string>
#include <vector>

#include <braid/log.hpp>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/attributes.hpp"
#include "ofi-shim/device_list.hpp"
#include "ofi-shim/fabric.hpp"
#include "ofi-shim/info.hpp"
#include "ofi-shim/names.hpp"
#include "ofi-shim/roll_call.hpp"
#include "ofi-shim/run_record.hpp"

namespace braid::ofi {
namespace {

/// Of two providers with one name, libfabric keeps the higher version.
constexpr std::uint32_t winning_version = FI_VERSION(0x7fff, 0);

/// Plain data, because libfabric cleans up after static destructors have run.
struct Registration {
    fi_provider provider;
    char name[FI_NAME_MAX];
};
std::array<Registration, max_names> registrations;
std::size_t registered = 0;

/// Whether the program has used Braid, or a log line has said why not.
std::atomic<bool> accounted_for = false;
std::atomic<bool> refusal_reported = false;

std::vector<std::string> provider_names() {
    std::vector<std::string> names{std::string(own_name)};
    const std::string_view replaced = variable("BRAID_REPLACE");
    if (mentions(replaced, "tcp") || mentions(replaced, "verbs")) names.emplace_back(layer_name);
    std::string_view rest = replaced;
    for (auto name = take_item(rest); !name.empty(); name = take_item(rest)) {
        const auto is_same = [&](const std::string& known) { return same_name(known, name); };
        if (std::ranges::none_of(names, is_same)) names.emplace_back(name);
    }
    return names;
}

/// The names by which the program or its user asked for a provider. Empty if any will do, Braid included.
std::string_view requested_names(const fi_info* hints) {
    if (hints != nullptr && hints->fabric_attr != nullptr && hints->fabric_attr->prov_name != nullptr) {
        const std::string_view names = hints->fabric_attr->prov_name;
        if (!names.starts_with('^')) return names;
    }
    const std::string_view filter = variable("FI_PROVIDER");
    return filter.starts_with('^') || mentions(filter, own_name) ? "" : filter;
}

/// Whether the real provider of this name would list itself on this host. Every host has tcp.
bool fits_host(std::string_view provider, HostDevices& devices) {
    if (!mentions("efa,verbs", provider)) return same_name(provider, "tcp");
    return std::ranges::any_of(devices.get(), [&](const Device& device) {
        return device.chosen && same_name(kind_of(device), provider);
    });
}

/// The core providers beneath "ofi_rxm" that the request is for, and that Braid replaces.
std::vector<std::string_view> layered_cores(std::string_view requested, HostDevices& devices) {
    const bool any = requested.empty() || same_name(requested, layer_name);
    const std::string_view replaced = variable("BRAID_REPLACE");
    std::vector<std::string_view> cores;
    for (const std::string_view core : {"verbs", "tcp"}) {
        if (mentions(replaced, core) && (any || mentions(requested, core))) cores.push_back(core);
    }
    if (any && cores.size() > 1 && !fits_host("verbs", devices)) return {"tcp"};
    return cores;
}

/// No other provider can answer a request by name, so the first refusal is logged.
void report_refusal(std::string_view name, bool by_name, const char* reason) {
    const bool warn = by_name && !refusal_reported.exchange(true);
    if (warn) accounted_for = true;
    std::string line = "libfabric request for \"" + std::string(name) + "\" declined: " + reason;
    if (name != own_name) line += "; to use the original provider, leave it out of BRAID_REPLACE";
    log(warn ? LogLevel::warn : LogLevel::info, line);
}

/// Adds the entries of one provider's name, or logs why there are none.
void add_entries(const Request& request, bool by_name, HostDevices& devices, std::vector<Info>& entries) {
    if (request.is_beside_own_name && !fits_host(request.provider, devices)) return;
    try {
        std::ranges::move(make_entries(request, devices), std::back_inserter(entries));
    } catch (const Refusal& refusal) {
        report_refusal(request.provider, by_name, refusal.what());
    }
}

std::vector<Info> entries_under(std::string_view name, Request request, HostDevices& devices) {
    const std::string_view requested = requested_names(request.hints);
    std::vector<Info> entries;
    request.layered = name == layer_name;
    const auto providers = request.layered ? layered_cores(requested, devices) : std::vector{name};
    // A request for "tcp" also reaches ofi_rxm. Only the core provider then warns of a refusal.
    const bool by_name = request.layered ? mentions(requested, layer_name) : !requested.empty();
    for (const std::string_view provider : providers) {
        request.provider = provider;
        add_entries(request, by_name, devices, entries);
    }
    return entries;
}

/// For a request that names no provider, libfabric asks the names that it knows first, and Braid's own last.
/// The devices are listed for the first and kept until the last.
thread_local HostDevices devices_of_unnamed_request;

std::vector<Info> entries_beside_own_name(std::string_view name, Request request) {
    // A list of exclusions may include Braid's own name, and the kept devices would then never be cleared.
    const bool excludes_names = or_open(or_open(request.hints).fabric_attr).prov_name != nullptr;
    HostDevices unshared;
    HostDevices& devices = excludes_names ? unshared : devices_of_unnamed_request;
    try {
        devices.get();
    } catch (const Error&) {
        return {};  // Braid's own name reports it.
    }
    request.is_beside_own_name = true;
    try {
        return entries_under(name, request, devices);
    } catch (const Error& error) {
        // It is only a warning, since this provider's variables do not count under Braid's own name.
        report_refusal(name, true, error.what());
        return {};
    }
}

int answer(std::string_view name, const Request& request, fi_info** info) {
    if ((request.flags & abi::core_providers_only) != 0) return -FI_ENODATA;

    const bool is_unnamed = requested_names(request.hints).empty();
    std::vector<Info> entries;
    if (name != own_name && is_unnamed && mentions(variable("FI_PROVIDER"), own_name)) {
        entries = entries_beside_own_name(name, request);
    } else {
        HostDevices devices = std::exchange(devices_of_unnamed_request, {});
        entries = entries_under(name, request, devices);
    }
    if (entries.empty()) return -FI_ENODATA;
    for (Info& entry : entries) {
        *info = entry.release();
        info = &(*info)->next;
    }
    if (!is_unnamed || !variable("FI_PROVIDER").empty()) accounted_for = true;
    return 0;
}

/// libfabric does not say which of the providers it is calling, so each has a function of its own.
template <std::size_t Index>
int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** info) noexcept {
    try {
        return answer(registrations[Index].name, {version, node, service, flags, hints}, info);
    } catch (...) {
        accounted_for = true;
        return report_exception();
    }
}

template <std::size_t... Index>
constexpr auto get_info_functions(std::index_sequence<Index...>) {
    return std::array{&get_info<Index>...};
}

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) noexcept {
    accounted_for = true;
    try {
        *fabric = new Fabric(attributes->prov_name, context);  // libfabric refuses a null name.
        note(RunEvent::used);
        answer_roll_call(variable(launch_variable), /*has_opened=*/true);
        return 0;
    } catch (...) {
        return report_exception();
    }
}

/// libfabric may be unloaded and loaded again, while this library stays.
void clean_up() noexcept {
    if (--registered > 0 || std::getenv("BRAID_REPLACE") == nullptr || accounted_for.exchange(true)) return;
    log(LogLevel::warn,
        "this process used libfabric but not Braid: check FI_PROVIDER and BRAID_REPLACE, or set "
        "BRAID_LOG=info to see each request that was declined");
}

std::uint32_t own_version() {
    const std::string text = version();
    return FI_VERSION(std::stoul(text), std::stoul(text.substr(text.find('.') + 1)));
}

fi_provider* register_next_name() {
    const std::vector<std::string> names = provider_names();
    if (registered >= names.size()) return nullptr;
    require(registered < max_names, FI_EINVAL, "BRAID_REPLACE has too many names: 14 is the most");

    Registration& registration = registrations[registered];
    copy_text(names[registered], registration.name, sizeof registration.name);
    registration.provider = {
        .version = registered == 0 ? own_version() : winning_version,
        .fi_version = fi_version(),  // Or callers that are newer than the headers would skip Braid.
        .name = registration.name,
        .getinfo = get_info_functions(std::make_index_sequence<max_names>())[registered],
        .fabric = open_fabric,
        .cleanup = clean_up,
    };
    ++registered;
    return &registration.provider;
}

}  // namespace
}  // namespace braid::ofi

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() noexcept {
    try {
        return braid::ofi::register_next_name();
    } catch (...) {
        braid::ofi::report_exception();
        return nullptr;
    }
}
