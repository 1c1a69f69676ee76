#include "verbs/hca_port.hpp"

#include <fmt/core.h>

#include <algorithm>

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
    if (options_.partition >= std::max<unsigned>(attributes_.pkey_tbl_len, 1)) {
        throw Error(Status::invalid_argument,
                    fmt::format("{}: pkey is {}, but it is an index into a table of {}", label(),
                                options_.partition, attributes_.pkey_tbl_len));
    }
}

void HcaPort::choose_port() {
    const auto is_active = [this](unsigned number) {
        return ibv_query_port(context_->get(), number, &attributes_) == 0 &&
               attributes_.state == IBV_PORT_ACTIVE;
    };
    for (unsigned number = context_->limits().phys_port_cnt; number > 0; --number) {
        if (is_active(number)) number_ = number;
    }
    number_ = options_.port.value_or(number_);
    attributes_ = context_->active_port(number_);
}

void HcaPort::choose_gid() {
    std::vector<ibv_gid_entry> entries(attributes_.gid_tbl_len * context_->limits().phys_port_cnt);
    const ssize_t count = ibv_query_gid_table(context_->get(), entries.data(), entries.size(), 0);
    if (count < 0) fail(label(), "read its GIDs", static_cast<int>(-count));
    entries.resize(count);
    std::erase_if(entries, [this](const ibv_gid_entry& entry) { return entry.port_num != number_; });
    if (entries.empty()) {
        throw Error(Status::device_error, label() + ": it has no GID; give its network interface an address");
    }

    gid_ = *most_routable(entries);
    if (!options_.gid) return;
    const auto named = std::ranges::find(entries, *options_.gid, &ibv_gid_entry::gid_index);
    if (named == entries.end()) {
        throw Error(Status::invalid_argument, fmt::format("{}: there is no GID {}; the choices are {}",
                                                          label(), *options_.gid, list_gids(entries)));
    }
    gid_ = *named;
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

ibv_ah_attr HcaPort::path_to(const UdAddress& remote) const {
    ibv_ah_attr path{};
    path.port_num = number_;
    path.dlid = remote.lid;
    path.sl = options_.service_level;
    path.is_global = network() != Network::infiniband || (attributes_.flags & IBV_QPF_GRH_REQUIRED) != 0;
    path.grh.dgid = remote.gid;
    path.grh.sgid_index = gid_.gid_index;
    path.grh.hop_limit = hop_limit;
    path.grh.traffic_class = options_.traffic_class;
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
    return device;
}

}  // namespace braid::verbs
