#include "ofi-shim/domain.hpp"

#include <cstring>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/address_vector.hpp"
#include "ofi-shim/completion_queue.hpp"
#include "ofi-shim/counter.hpp"
#include "ofi-shim/endpoint.hpp"
#include "ofi-shim/location.hpp"
#include "ofi-shim/memory_region.hpp"
#include "ofi-shim/poll_set.hpp"
#include "ofi-shim/scalable_endpoint.hpp"
#include "ofi-shim/shared_context.hpp"
#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

const fi_domain_attr& attributes_of(const fi_info& info) {
    require(info.domain_attr != nullptr, FI_EINVAL, "fi_domain needs an fi_info from fi_getinfo");
    return *info.domain_attr;
}

int effective_mr_mode(int mode) {
    return mode == abi::mr_basic ? FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY : mode;
}

/// FI_THREAD_DOMAIN does without locks. But programs that use RMA count on registering memory from any
/// thread even then, as Open MPI does, unless they have promised otherwise.
Threading threading_for(const fi_info& info) {
    const fi_domain_attr& attributes = *info.domain_attr;
    const bool registers = (info.caps & (FI_RMA | FI_ATOMIC)) != 0;
    const bool unified = static_cast<int>(attributes.control_progress) == abi::progress_control_unified ||
                         static_cast<int>(attributes.data_progress) == abi::progress_control_unified;
    const bool serialised = attributes.threading == FI_THREAD_DOMAIN && (unified || !registers);
    return serialised ? Threading::single : Threading::safe;
}

int open_poll_set(Domain& domain, fi_poll_attr* attributes, fid_poll** handle) {
    return open<PollSet>(domain, attributes, handle, nullptr);
}

fi_ops_domain domain_ops{
    .size = sizeof(fi_ops_domain),
    .av_open = call<&open<AddressVector, Domain, fi_av_attr>>,
    .cq_open = call<&open<CompletionQueue, Domain, fi_cq_attr>>,
    .endpoint = call<&open<Endpoint, Domain, fi_info>>,
    .scalable_ep = call<&open<ScalableEndpoint, Domain, fi_info>>,
    .cntr_open = call<&open<Counter, Domain, fi_cntr_attr>>,
    .poll_open = call<&open_poll_set>,
    .stx_ctx = call<&open_shared_transmit_context>,
    .srx_ctx = call<&open_shared_receive_context>,
    .query_atomic = call<&query_atomic>,
    .query_collective = unsupported,
    .endpoint2 = unsupported,
};

}  // namespace

std::optional<Address> default_listen_for(const fi_info& info) {
    if (const std::optional<Address> listen = listen_address(info)) return without_port(*listen);
    const AddressFormat format(info.addr_format);
    if (!format.is_socket()) return std::nullopt;
    return resolve(nullptr, nullptr, FI_SOURCE, format.family());
}

Settings settings_for(const Fabric& fabric, const fi_info& info) {
    const fi_domain_attr& attributes = attributes_of(info);
    Settings settings{.threading = threading_for(info)};
    // A program that waits on an event queue polls no domain.
    if (info.ep_attr != nullptr && info.ep_attr->type == FI_EP_MSG) settings.progress = Progress::automatic;
    settings.prompt_progress = attributes.data_progress == FI_PROGRESS_AUTO;
    // Regions are one-sided unasked here, which must not slow a program's small accesses.
    settings.thresholds.attach = settings.thresholds.attach.value_or(8 << 10);
    if (attributes.auth_key != nullptr && attributes.auth_key_size > 0) {
        settings.job_key.assign(reinterpret_cast<const char*>(attributes.auth_key), attributes.auth_key_size);
    }
    const Location place{.source = default_listen_for(info),
                         .domain = attributes.name != nullptr ? attributes.name : ""};
    settings.devices = devices_for(place, fabric.provider, settings);
    return settings;
}

Domain::Domain(Fabric& parent, const fi_info& info, void* context)
    : Object(FI_CLASS_DOMAIN, context),
      fabric(parent),
      format(info.addr_format),
      av_type(attributes_of(info).av_type),
      mr_mode(effective_mr_mode(info.domain_attr->mr_mode)),
      default_listen(default_listen_for(info)),
      settings(settings_for(parent, info)),
      core(settings),
      shards(settings),
      gpu(settings, core, shards) {
    ops = &domain_ops;
    mr = &registration_ops;
    adopt_modes(info);
}

void Domain::adopt_modes(const fi_info& info) {
    if ((info.caps & FI_HMEM) != 0) gpu.enable();
    if ((info.caps & (FI_RMA | FI_ATOMIC)) == 0 || info.domain_attr == nullptr) return;
    if (!is_mr_mode_fixed_.exchange(true)) mr_mode = effective_mr_mode(info.domain_attr->mr_mode);
}

int Domain::bind(struct fid* other, std::uint64_t flags) {
    require(other->fclass == FI_CLASS_EQ, FI_EINVAL, "only an event queue can be bound to a domain");
    events = Use(object_of<EventQueue>(other));
    if ((flags & abi::async_registration) != 0) registration_events = Use(object_of<EventQueue>(other));
    return 0;
}

/// A raw key is the eight bytes of the plain one.
int Domain::control(int command, void* argument) {
    if (command == FI_UNMAP_KEY) return 0;
    if (command != FI_MAP_RAW_MR) return -FI_ENOSYS;
    const auto& map = *static_cast<struct fi_mr_map_raw*>(argument);
    require(map.key_size == sizeof *map.key, FI_EINVAL, "a raw key of Braid's has 8 bytes");
    std::memcpy(map.key, map.raw_key, sizeof *map.key);
    return 0;
}

}  // namespace braid::ofi
