#include "driver/dpdk/module/ethdev.hpp"

#include <fmt/core.h>
#include <rte_dev.h>
#include <rte_devargs.h>

#include <utility>

#include <braid/status.hpp>

#include "driver/dpdk/module/arguments.hpp"
#include "driver/dpdk/module/eal.hpp"
#include "driver/dpdk/module/interface_guard.hpp"

namespace braid::driver::dpdk {
namespace {

/// What a driver may hold at most: af_xdp's fill, transmit and completion rings.
constexpr unsigned frames_in_driver = 5 * full_ring_length;

const char* remedy_for(Kind kind) {
    switch (kind) {
    case Kind::pci: return "check that DPDK's driver for it is installed, and that no other process has it";
    case Kind::af_packet: return "check that DPDK's af_packet driver is installed";
    case Kind::af_xdp: return "only one process can have an interface's XDP queue; af_packet can be shared";
    case Kind::memif: return "start its server first, and remove a socket file that an earlier one left";
    }
    return "";
}

std::string_view arguments_of(const rte_device* device) {
    const rte_devargs* const given = rte_dev_devargs(device);
    return given != nullptr && given->args != nullptr ? given->args : "";
}

}  // namespace

Ethdev::Ethdev(NicRequest request, LogSink log) : request_(std::move(request)), log_(log) {}

Ethdev::~Ethdev() {
    if (is_open()) std::ignore = pool_.release();
}

void Ethdev::probe() {
    take_logged_errors();
    ring_length_ = choose_ring_length(request_);
    if (ring_length_ < full_ring_length) {
        log_(ring_length_ < full_ring_length / 8 ? LogLevel::warn : LogLevel::info,
             fmt::format("{}: ulimit -l leaves room for rings of {} frames, not {}; raise it for more speed",
                         request_.device, ring_length_, full_ring_length));
    }

    const std::string name = unique_name(request_);
    const std::string arguments = driver_arguments(request_, ring_length_);
    std::uint16_t port = no_port;
    const bool was_probed = rte_eth_dev_get_port_by_name(name.c_str(), &port) == 0;
    if (!was_probed) {
        const char* bus = request_.kind == Kind::pci ? "pci" : "vdev";
        check(rte_eal_hotplug_add(bus, name.c_str(), arguments.c_str()), "probing it");
        check(rte_eth_dev_get_port_by_name(name.c_str(), &port), "finding it");
    }
    take(port, was_probed, arguments);
    if (request_.bifurcated) isolation_ = std::make_unique<Isolation>(id_, request_);
    make_mbufs();
}

void Ethdev::take(std::uint16_t port, bool was_probed, const std::string& arguments) {
    check(rte_eth_dev_info_get(port, &info_), "querying it");
    if (was_probed && !arguments.empty() && arguments != arguments_of(info_.device)) {
        refuse(Status::invalid_argument, "the program's EAL has probed it with other driver arguments",
               "give them to rte_eal_init, and leave out the +pmd options");
    }

    // An owned port is hidden from the host program's RTE_ETH_FOREACH_DEV.
    rte_eth_dev_owner owner{.name = "braid"};
    rte_eth_dev_owner_new(&owner.id);
    if ((was_probed && info_.nb_rx_queues != 0) || rte_eth_dev_owner_set(port, &owner) != 0) {
        refuse(Status::device_error, "the program uses that port itself", "give Braid one of its own");
    }
    id_ = port;
}

void Ethdev::make_mbufs() {
    const bool copies = request_.kind == Kind::af_packet || request_.kind == Kind::memif;
    PoolShape shape{.count = request_.kept_frames + (copies ? 0 : frames_in_driver),
                    .data_room = RTE_PKTMBUF_HEADROOM + slot_size(request_),
                    .numa_node = rte_eth_dev_socket_id(id_),
                    .for_dma = request_.kind == Kind::pci};
    if (isolation_) shape.count += max_arp_frames;
    if (request_.kind == Kind::af_xdp) {
        constexpr unsigned xdp_chunk = 4096;  // With the pool's own header, one cache line.
        shape.data_room = xdp_chunk - RTE_CACHE_LINE_SIZE - sizeof(rte_mbuf);
    }
    pool_ = make_pool(fmt::format("braid{}", id_), shape);
    if (pool_) return;
    const std::size_t mebibytes = (std::size_t{shape.count} * (shape.data_room + sizeof(rte_mbuf)) >> 20) + 1;
    refuse(Status::out_of_memory, fmt::format("there is no room for {} MiB of packet buffers", mebibytes),
           rte_eal_has_hugepages() != 0 ? "reserve more huge pages on the port's NUMA node"
                                        : "open fewer ports in one process");
}

NicTraits Ethdev::start() {
    if (isolation_) isolation_->enable();
    const rte_eth_conf settings = configure();

    std::uint16_t receive_ring = ring_length_;
    std::uint16_t transmit_ring = ring_length_;
    check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_ring, &transmit_ring), "sizing its rings");
    const int node = rte_eth_dev_socket_id(id_);
    check(rte_eth_rx_queue_setup(id_, 0, receive_ring, node, nullptr, pool()), "making its queue");
    check(rte_eth_tx_queue_setup(id_, 0, transmit_ring, node, nullptr), "making its queue");
    start_queues();
    if (isolation_) isolation_->restore_flows();

    rte_ether_addr mac{};
    check(rte_eth_macaddr_get(id_, &mac), "reading its MAC address");
    return {.mac = std::to_array(mac.addr_bytes),
            .computes_checksums = settings.txmode.offloads != 0,
            .queue_length = receive_ring};
}

void Ethdev::start_queues() {
    int result = 0;
    const auto start = [&] { result = rte_eth_dev_start(id_); };
    if (request_.kind != Kind::af_packet && request_.kind != Kind::af_xdp) {
        start();
    } else if (!with_interfaces_guarded(start) && result == -EPERM) {
        refuse(Status::device_error, "starting it failed",
               "allow seccomp filters, or give the program CAP_NET_ADMIN");
    }
    check(result, "starting it");
}

// Setting the MTU of a port that the kernel also has would change the kernel's. So a virtual port is given
// none, and a bifurcated one is given the kernel's own, because mlx5 applies rxmode.mtu in any case.
rte_eth_conf Ethdev::configure() {
    rte_eth_conf settings{};
    const bool owns_mtu = request_.kind == Kind::pci && !request_.bifurcated;
    if (owns_mtu && request_.mtu > info_.max_mtu) {
        refuse(Status::invalid_argument, "the MTU is too large", fmt::format("use +mtu={}", info_.max_mtu));
    }
    if (owns_mtu) settings.rxmode.mtu = request_.mtu;
    if (request_.bifurcated) settings.rxmode.mtu = request_.bifurcated->mtu;
    settings.rxmode.offloads = info_.rx_offload_capa & RTE_ETH_RX_OFFLOAD_UDP_CKSUM;
    settings.txmode.offloads = info_.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    settings.intr_conf.lsc = has_link_events();
    check(rte_eth_dev_configure(id_, 1, 1, &settings), "configuring it");

    // ENA ignores rxmode.mtu.
    const int result = owns_mtu ? rte_eth_dev_set_mtu(id_, request_.mtu) : 0;
    if (result < 0 && result != -ENOTSUP) {
        refuse(Status::invalid_argument, fmt::format("it refuses an MTU of {}", request_.mtu),
               "give it another with +mtu");
    }
    return settings;
}

void Ethdev::reset() {
    was_reset_ = true;
    take_logged_errors();
    if (isolation_) isolation_->remove_flows();
    const int result = rte_eth_dev_reset(id_);
    check(result == -ENOTSUP ? rte_eth_dev_stop(id_) : result, "resetting it");
}

void Ethdev::stop() noexcept {
    if (isolation_) isolation_->remove_flows();
    rte_eth_dev_stop(id_);
}

void Ethdev::close() noexcept {
    if (!is_open()) return;
    stop();
    rte_eth_dev_close(std::exchange(id_, no_port));
    rte_dev_remove(info_.device);
}

bool Ethdev::link_is_up() const noexcept {
    // ENA learns of its link only from events, and without them reports it down for ever.
    if (is_ena() && !has_link_events()) return true;
    rte_eth_link link{};
    return rte_eth_link_get_nowait(id_, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}

// No other network driver of DPDK uses rte_timer.
bool Ethdev::has_timers() const noexcept {
    return is_ena();
}

// With events on, DPDK returns the last state that an interrupt brought, and under UIO none may come. So
// other ports are asked instead. ENA cannot be asked, and a bifurcated port gets its events from the kernel.
bool Ethdev::has_link_events() const noexcept {
    return (is_ena() || request_.bifurcated) && (*info_.dev_flags & RTE_ETH_DEV_INTR_LSC) != 0;
}

bool Ethdev::is_ena() const noexcept {
    return std::string_view(info_.driver_name) == "net_ena";
}

void Ethdev::refuse(Status status, std::string_view problem, std::string_view remedy) const {
    const std::string logged_errors = take_logged_errors();
    throw Error(status,
                fmt::format("cannot {} {}: {}{}; {}", was_reset_ ? "restart" : "open", request_.device,
                            problem, logged_errors.empty() ? "" : " (" + logged_errors + ')', remedy));
}

void Ethdev::check(int result, const char* step) const {
    if (result >= 0) return;
    const std::string problem = fmt::format("{} failed", step);
    if (was_reset_) refuse(Status::device_error, problem, "see dmesg, and the host of a virtual function");
    const char* also = request_.driver_arguments.empty() ? "" : "check the +pmd options; ";
    refuse(Status::device_error, problem, fmt::format("{}{}", also, remedy_for(request_.kind)));
}

}  // namespace braid::driver::dpdk
