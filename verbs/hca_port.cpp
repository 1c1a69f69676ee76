#include "verbs/hca_port.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "verbs/errors.hpp"
#include "verbs/registrations.hpp"

namespace braid::verbs {
namespace {

constexpr std::uint32_t soft_roce_vendor = 0xff'ffff;
constexpr std::uint8_t hop_limit = 64;

std::string list_gids(std::span<const ibv_gid_entry> entries) {
    std::string text;
    for (const ibv_gid_entry& entry : entries) {
        text += fmt::format("{}{} ({}, {})", text.empty() ? "" : ", ", entry.gid_index, to_string(entry.gid),
                            to_string(network_of(entry)));
    }
    return text;
}

}  // namespace

HcaPort::HcaPort(const Adapter& adapter, const Options& options)
    : context_(Context::share(adapter)), options_(options) {
    if (context_->get()->device->transport_type != IBV_TRANSPORT_IB) {
        throw Error(
            Status::unsupported,
            label() + ": it has no UD queue pairs (iWARP has none); use udp on its network interface");
    }
    choose_port();
    choose_gid();
    if (mtu() < driver::min_mtu) {
        throw Error(
            Status::device_error,
            fmt::format("{}: its MTU is {} and Braid needs {}; raise the MTU of its network interface",
                        label(), mtu(), driver::min_mtu));
    }
    choose_partition();
    choose_traffic_class();
}

void HcaPort::choose_port() {
    const auto is_active = [this](unsigned number) {
        return ibv_query_port(context_->get(), number, &attributes_) == 0 &&
               attributes_.state == IBV_PORT_ACTIVE;
    };
    for (unsigned number = context_->limits().phys_port_cnt; number > 0; --number) {
        if (is_active(number) && (!options_.subnet || !eligible_gids(number).empty())) number_ = number;
    }
    number_ = options_.port.value_or(number_);
    attributes_ = context_->active_port(number_);
}

std::vector<ibv_gid_entry> HcaPort::eligible_gids(unsigned port) const {
    std::vector<ibv_gid_entry> entries(attributes_.gid_tbl_len * context_->limits().phys_port_cnt);
    const ssize_t count = ibv_query_gid_table(context_->get(), entries.data(), entries.size(), 0);
    if (count < 0) fail(label(), "read its GIDs", static_cast<int>(-count));
    entries.resize(count);
    std::erase_if(entries, [&](const ibv_gid_entry& entry) {
        return entry.port_num != port || (options_.subnet && !is_in_subnet(entry.gid, *options_.subnet));
    });
    return entries;
}

void HcaPort::choose_gid() {
    std::vector<ibv_gid_entry> entries = eligible_gids(number_);
    if (entries.empty()) {
        const std::string where = options_.subnet ? " in " + to_string(*options_.subnet) : "";
        throw Error(
            Status::device_error,
            fmt::format("{}: it has no GID{}; give its network interface an address", label(), where));
    }

    if (!options_.gid) {
        gid_ = *most_routable(entries);  // The fallback, if no entry is_working().
        const ibv_gid_entry* best = nullptr;
        while ((best = most_routable(entries)) != nullptr && !is_working(*best)) {
            entries.erase(entries.begin() + (best - entries.data()));
        }
        if (best != nullptr) gid_ = *best;
        return;
    }
    const auto named = std::ranges::find(entries, *options_.gid, &ibv_gid_entry::gid_index);
    if (named == entries.end()) {
        throw Error(Status::invalid_argument, fmt::format("{}: there is no GID {}; the choices are {}",
                                                          label(), *options_.gid, list_gids(entries)));
    }
    gid_ = *named;
}

// A RoCE port also lists the GIDs of interfaces that this process cannot use, such as another container's.
// UCX has the same test, an address handle from the GID to itself (uct_ib_device_test_roce_gid_index).
bool HcaPort::is_working(const ibv_gid_entry& entry) const {
    if (network_of(entry) == Network::infiniband) return true;
    ibv_ah_attr loop{.is_global = 1, .port_num = number_};
    loop.grh.dgid = entry.gid;
    loop.grh.sgid_index = entry.gid_index;
    loop.grh.hop_limit = hop_limit;
    return AddressHandle(ibv_create_ah(context_->domain(), &loop)) != nullptr;
}

void HcaPort::choose_partition() {
    if (options_.partition.value_or(0) >= std::max<unsigned>(attributes_.pkey_tbl_len, 1)) {
        throw Error(Status::invalid_argument,
                    fmt::format("{}: pkey is {}, but it is an index into a table of {}", label(),
                                *options_.partition, attributes_.pkey_tbl_len));
    }
    partition_ = options_.partition.value_or(0);
    if (options_.partition || network() != Network::infiniband) return;
    std::vector<std::uint16_t> keys;
    for (int index = 0; index < attributes_.pkey_tbl_len; ++index) {
        __be16 key = 0;
        keys.push_back(ibv_query_pkey(context_->get(), number_, index, &key) == 0 ? be16toh(key) : 0);
    }
    partition_ = best_partition(keys);
}

void HcaPort::choose_traffic_class() {
    traffic_class_ = options_.traffic_class.value_or(0);
    if (options_.traffic_class || !is_roce_v2(network())) return;
    std::ifstream file(fmt::format("{}/tc/{}/traffic_class", context_->get()->device->ibdev_path, number_));
    std::string setting;
    std::getline(file, setting);
    traffic_class_ = default_traffic_class(setting);
}

bool HcaPort::is_software() const {
    return context_->limits().vendor_id == soft_roce_vendor;
}

const char* HcaPort::rdma_obstacle() const {
    if (options_.rc == 0) return "turned off by rc=0";
    if (context_->limits().max_qp_rd_atom == 0) return "the device cannot read";
    if (!registration_survives_fork())
        return "a fork would break it; use Linux 5.12, or set RDMAV_FORK_SAFE=1";
    return nullptr;
}

UdAddress HcaPort::address(std::uint32_t queue_pair, std::uint32_t qkey) const {
    const std::uint16_t lid = network() == Network::infiniband ? attributes_.lid : 0;
    return {.network = network(), .gid = gid_.gid, .lid = lid, .queue_pair = queue_pair, .qkey = qkey};
}

ibv_ah_attr HcaPort::path_to(const UdAddress& remote, std::uint32_t flow_label) const {
    ibv_ah_attr path{};
    path.port_num = number_;
    path.dlid = remote.lid;
    path.sl = options_.service_level;
    path.is_global = network() != Network::infiniband || (attributes_.flags & IBV_QPF_GRH_REQUIRED) != 0;
    path.grh.dgid = remote.gid;
    path.grh.sgid_index = gid_.gid_index;
    path.grh.hop_limit = hop_limit;
    path.grh.traffic_class = traffic_class_;
    path.grh.flow_label = is_roce_v2(network()) ? flow_label : 0;
    return path;
}

Device HcaPort::describe() const {
    Device device = to_device(context_->adapter());
    device.address = to_string(gid_.gid);
    device.mtu = mtu();
    device.bits_per_second = bits_per_second(attributes_);
    device.detail = fmt::format("{}{}, port {}, GID {}; {} UD paths; ", to_string(network()),
                                is_software() ? " in software" : "", number_, gid_.gid_index, options_.paths);
    const char* obstacle = rdma_obstacle();
    device.detail += obstacle != nullptr ? fmt::format("no RDMA: {}", obstacle)
                                         : fmt::format("RDMA on up to {} RC queue pairs", options_.rc);
    device.reaches_gpus = obstacle == nullptr && context_->registers_gpus();
    return device;
}

}  // namespace braid::verbs
