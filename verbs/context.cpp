#include "verbs/context.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <span>

#include "driver/per_process.hpp"
#include "driver/sysfs.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {
namespace {

ibv_context* open_adapter(const Adapter& adapter) {
    int count = 0;
    const std::unique_ptr<ibv_device*, Destroyer<ibv_free_device_list>> list(ibv_get_device_list(&count));
    std::string problem = adapter.label() + ": libibverbs has no provider for it; install ibverbs-providers";
    for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
        if (adapter.name != ibv_get_device_name(device)) continue;
        if (ibv_context* context = ibv_open_device(device)) return context;
        const int error = errno;
        problem = explain(adapter.label(), "open the device", error);
    }
    const std::string node_problem = device_node_problem(adapter);
    throw Error(Status::device_error, node_problem.empty() ? problem : node_problem);
}

// With a descriptor that is not valid, the error tells whether the kernel and the driver know the call.
bool takes_dmabuf(ibv_pd* domain) {
    const Registration none(ibv_reg_dmabuf_mr(domain, 0, 0, 0, -1, 0));
    return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
}

// The EFA driver reports its peer-memory support in sysfs. Other NICs use nvidia_peermem, or the older
// nv_peer_mem.
bool finds_peer_memory(const Adapter& adapter) {
    namespace sysfs = driver::sysfs;
    const auto has = [](const std::string& name) {
        return !sysfs::read_attribute(sysfs::path(name)).empty();
    };
    if (adapter.kind == Kind::efa) return has(fmt::format("class/infiniband/{}/device/p2p", adapter.name));
    return !adapter.pci_address.empty() &&
           (has("module/nvidia_peermem/version") || has("kernel/mm/memory_peers/nv_mem/version"));
}

struct OpenContexts {
    std::mutex mutex;
    std::map<std::pair<std::string, std::string>, std::weak_ptr<const Context>> by_name_and_guid;
};

}  // namespace

std::shared_ptr<const Context> Context::share(const Adapter& adapter) {
    auto& open = driver::per_process<OpenContexts>();
    const std::lock_guard lock(open.mutex);
    std::weak_ptr<const Context>& known = open.by_name_and_guid[{adapter.name, adapter.guid}];
    std::shared_ptr<const Context> context = known.lock();
    if (!context) known = context = std::make_shared<const Context>(adapter);
    return context;
}

Context::Context(Adapter adapter)
    : adapter_(std::move(adapter)),
      label_(adapter_.label()),
      context_(open_adapter(adapter_)),
      domain_(require(ibv_alloc_pd(get()), label_, "make a protection domain")),
      address_handles_(domain(), adapter_),
      async_events_(get(), label_),
      takes_dmabuf_(takes_dmabuf(domain())),
      has_peer_memory_(finds_peer_memory(adapter_)) {
    check(ibv_query_device(get(), &limits_), label_, "query the device");
}

ibv_port_attr Context::active_port(unsigned port) const {
    if (port < 1 || port > limits_.phys_port_cnt) {
        throw Error(Status::invalid_argument, fmt::format("{}: there is no port {}; the choices are 1 to {}",
                                                          label_, port, limits_.phys_port_cnt));
    }
    ibv_port_attr attributes{};
    check(ibv_query_port(get(), port, &attributes), label_, "query the port");
    if (attributes.state == IBV_PORT_ACTIVE) return attributes;
    throw Error(Status::device_error, explain_inactive(port, attributes));
}

std::string Context::explain_inactive(unsigned port, const ibv_port_attr& attributes) const {
    const bool is_down = attributes.state == IBV_PORT_DOWN;
    const char* remedy = "check the cable, and bring its network interface up with 'ip link set NAME up'";
    if (attributes.link_layer == IBV_LINK_LAYER_INFINIBAND) {
        remedy = is_down ? "check the cable and the switch" : "start a subnet manager, such as opensm";
    }
    if (adapter_.kind == Kind::efa) remedy = "check that the EFA interface is attached, and see dmesg";
    return fmt::format("{}: port {} is {}; {}", label_, port, is_down ? "down" : "not active", remedy);
}

ibv_gid Context::gid(unsigned port, unsigned index) const {
    ibv_gid gid{};
    check(ibv_query_gid(get(), port, index, &gid), label_, "read its GID");
    return gid;
}

std::uint64_t bits_per_second(const ibv_port_attr& port) {
    // Each field has one bit set. Speeds run from SDR to NDR.
    constexpr std::array<std::uint64_t, 8> lanes = {1, 4, 8, 12, 2};
    constexpr std::array<std::uint64_t, 8> megabits = {2'500,  5'000,  10'000, 10'000,
                                                       14'000, 25'000, 50'000, 100'000};
    if (port.active_width == 0 || port.active_speed == 0) return 0;
    return lanes[std::countr_zero(port.active_width)] * megabits[std::countr_zero(port.active_speed)] *
           1'000'000;
}

std::string to_string(const ibv_gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
    return text.data();
}

}  // namespace braid::verbs
