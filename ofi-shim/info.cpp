#include "ofi-shim/info.hpp"

#include <algorithm>
#include <exception>
#include <iterator>
#include <string>
#include <utility>

#include "ofi-shim/attributes.hpp"
#include "ofi-shim/device_list.hpp"
#include "ofi-shim/domain_list.hpp"
#include "ofi-shim/errors.hpp"
#include "ofi-shim/gpu_options.hpp"
#include "ofi-shim/nic.hpp"

namespace braid::ofi {
namespace {

/// A socket address needs a kernel interface. DPDK has none, and other hosts could not reach an RDMA NIC
/// through loopback's address.
bool suits_socket_addresses(const Survey& survey) {
    const std::string kind = kind_of(survey.best());
    if (kind == "udp" || kind == "dpdk") return kind == "udp";
    return std::ranges::any_of(survey.devices, [&](const Device& device) {
        return device.usable && kind_of(device) == "udp" && (device.name != "udp:lo" || kind == "shm");
    });
}

std::uint32_t choose_format(std::uint32_t hint, fi_ep_type type, const Survey& survey) {
    const std::uint32_t usual = survey.traits.address_format;
    if (hint == FI_FORMAT_UNSPEC) {
        if (type == FI_EP_MSG) return FI_SOCKADDR;
        return !AddressFormat(usual).is_socket() || suits_socket_addresses(survey) ? usual
                                                                                   : AddressFormat::native;
    }
    // EFA's addresses are opaque to programs, so Braid's own stand in for them.
    require(hint == usual || hint == AddressFormat::native || hint == FI_ADDR_STR ||
                AddressFormat(hint).is_socket(),
            FI_ENODATA,
            "addr_format is not one of Braid's: its own, FI_SOCKADDR, _IN, _IN6, _IP and FI_ADDR_STR");
    return hint;
}

std::optional<Address> hinted_address(AddressFormat format, const void* encoded, std::size_t length) {
    if (encoded == nullptr) return std::nullopt;
    try {
        const Address address = format.decode(encoded, length);
        return address != Address() ? std::optional(address) : std::nullopt;
    } catch (const Error& error) {
        throw Refusal(FI_ENODATA, std::string("src_addr or dest_addr: ") + error.what());
    }
}

Location wanted_location(const Request& request, const fi_info& hints, AddressFormat format) {
    const bool named = request.node != nullptr || request.service != nullptr;
    const bool names_source = (request.flags & FI_SOURCE) != 0;
    const auto resolved = [&] {
        return resolve(request.node, request.service, request.flags, format.family());
    };

    Location wanted;
    wanted.source =
        named && names_source ? resolved() : hinted_address(format, hints.src_addr, hints.src_addrlen);
    wanted.destination =
        named && !names_source ? resolved() : hinted_address(format, hints.dest_addr, hints.dest_addrlen);
    if (const char* domain = or_open(hints.domain_attr).name) wanted.domain = domain;
    return wanted;
}

void describe_location(const Location& place, fi_info& out) {
    if (AddressFormat(out.addr_format).is_socket()) {
        out.addr_format = socket_of(*place.source).ss_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    }
    const AddressFormat format(out.addr_format);
    const std::string source = format.encode(place.source.value_or(Address()));
    out.src_addr = duplicate<void>(source);
    out.src_addrlen = source.size();
    if (place.destination) {
        const std::string destination = format.encode(*place.destination);
        out.dest_addr = duplicate<void>(destination);
        out.dest_addrlen = destination.size();
    }
    out.domain_attr->name = duplicate<char>(place.domain);
}

/// libfabric's socket providers describe no NIC, and on EC2 aws-ofi-nccl refuses one that is no RDMA device.
/// A program that names no provider may count on one.
bool describes_nic(const Request& request, const ProviderTraits& traits) {
    return traits.nic_kind != "udp" || request.is_beside_own_name;
}

/// aws-ofi-nccl and NIXL take each entry for a NIC, and pair those with GPUs by their PCI addresses. NIXL
/// lists them before it asks for FI_HMEM.
bool pairs_nics_with_gpus(const fi_info& hints) {
    if ((hints.caps & FI_HMEM) != 0) return true;
    return (or_open(hints.domain_attr).mr_mode & FI_MR_HMEM) != 0 && is_cuda_loaded();
}

/// libfabric's efa provider lists efa-direct only for callers that need no more than the NIC itself offers.
bool lists_efa_direct(const fi_info& hints, fi_ep_type type, const Survey& survey) {
    return survey.traits.nic_kind == "efa" && kind_of(survey.best()) == "efa" && type == FI_EP_RDM &&
           or_open(hints.fabric_attr).name == nullptr && (hints.mode & FI_CONTEXT2) != 0 &&
           (hints.caps & (FI_TAGGED | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV)) == 0;
}

/// An entry for each domain, with the attributes of `common`.
std::vector<Info> entries_for_domains(const Request& request, fi_info& common, const Survey& survey,
                                      HostDevices& devices) {
    const fi_info& hints = or_open(request.hints);
    const fi_ep_type type = common.ep_attr->type;
    common.addr_format = choose_format(hints.addr_format, type, survey);
    const AddressFormat format(common.addr_format);
    Location wanted = wanted_location(request, hints, format);
    wanted.needs_source = type == FI_EP_MSG;
    std::vector<Location> domains = list_domains(wanted, format, type, survey);
    // MPI and OpenSHMEM spread their ranks over the entries, one NIC each. Braid has already given each rank
    // its NICs, so they get one entry.
    if (is_parallel_runtime(hints)) domains.resize(1);
    // OpenSHMEM spreads them over the NICs of all names together, and ranks under different names cannot
    // reach each other. So all names describe the same NIC.
    const bool shares_nic = request.is_beside_own_name && is_parallel_runtime(hints) && wanted.domain.empty();
    if (domains.size() > 1 && domains.front().domain == all_rails && pairs_nics_with_gpus(hints))
        domains.erase(domains.begin());

    std::vector<Info> entries;
    for (const Location& domain : domains) {
        Info entry = copy_of(common);
        try {
            if (type == FI_EP_DGRAM) bound_by_mtu(hints, domain.device.mtu, *entry);
        } catch (const Refusal&) {
            if (entries.empty() && &domain == &domains.back()) throw;
            continue;
        }
        describe_location(domain, *entry);
        const Device& nic = shares_nic ? best_of(devices.get()) : domain.device;
        if (describes_nic(request, survey.traits))
            entry->nic = make_nic(nic, !survey.traits.nic_kind.empty());
        entries.push_back(std::move(entry));
    }
    if (lists_efa_direct(hints, type, survey)) {
        for (std::size_t index = 0; index < domains.size(); ++index) {
            entries.push_back(copy_of(*entries[index]));
            std::free(std::exchange(entries.back()->fabric_attr->name, duplicate<char>(efa_direct)));
        }
    }
    return entries;
}

std::vector<fi_ep_type> wanted_types(const Request& request) {
    const fi_ep_type hint = or_open(or_open(request.hints).ep_attr).type;
    if (request.layered) {
        require(hint == FI_EP_UNSPEC || hint == FI_EP_RDM, FI_ENODATA,
                "ep_attr->type is not FI_EP_RDM, which is all that ofi_rxm stands for");
        return {FI_EP_RDM};
    }
    if (hint != FI_EP_UNSPEC) return {hint};
    // NIXL names each NIC after its last entry, and counts on efa to list no datagrams without this mode.
    const bool lacks_prefix = request.hints != nullptr && (request.hints->mode & FI_MSG_PREFIX) == 0;
    if (same_name(request.provider, "efa") && lacks_prefix && is_cuda_loaded()) return {FI_EP_RDM, FI_EP_MSG};
    return {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM};
}

}  // namespace

Info copy_of(const fi_info& info) {
    Info copy(fi_dupinfo(&info));
    if (!copy) throw std::bad_alloc();
    return copy;
}

bool is_parallel_runtime(const fi_info& hints) {
    const auto is_set = [](const char* name) { return !variable(name).empty(); };
    if (!is_set("PMIX_RANK") && !is_set("PMI_RANK") && !is_set("PMI_ID")) return false;
    constexpr std::uint64_t matching = FI_TAGGED | FI_DIRECTED_RECV;
    const bool is_ordered = (or_open(hints.tx_attr).msg_order & FI_ORDER_SAS) != 0;
    return (hints.caps & FI_ATOMIC) != 0 || ((hints.caps & matching) == matching && is_ordered);
}

const std::vector<Device>& HostDevices::get() {
    if (!devices_) devices_ = list_devices();
    return *devices_;
}

std::vector<Info> make_entries(const Request& request, HostDevices& devices) {
    std::vector<Info> entries;
    std::optional<Survey> survey;
    std::exception_ptr first_refusal;
    for (const fi_ep_type type : wanted_types(request)) {
        try {
            const Info common = describe_attributes(request, type);
            if (!survey) survey.emplace(request.provider, Settings::from_environment(), devices.get());
            std::ranges::move(entries_for_domains(request, *common, *survey, devices),
                              std::back_inserter(entries));
        } catch (const Refusal&) {
            if (!first_refusal) first_refusal = std::current_exception();
        }
    }
    if (entries.empty()) std::rethrow_exception(first_refusal);
    return entries;
}

}  // namespace braid::ofi
