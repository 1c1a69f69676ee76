#include "tests/dpdk/port_model.hpp"

#include <fmt/core.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <rte_flow.h>
#include <rte_timer.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <list>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "tests/dpdk/reset_event.hpp"

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

struct rte_flow {
    std::uint32_t address = 0;
    std::uint32_t address_mask = 0;
    std::uint16_t udp_port = 0;
    std::uint16_t udp_port_mask = 0;
};

namespace braid::test {
namespace {

constexpr std::string_view pci_address = "0000:7f:1f.7";
constexpr const char* backing_port = "net_af_packet_model";
constexpr unsigned wire_mtu = 9000;

PortModel model;

/// The device's registers.
struct {
    bool is_plugged_in = false;
    bool reports_link = false;
    bool has_callbacks = false;
    std::atomic<bool> is_started = false;
    std::atomic<bool> is_isolated = false;
    std::optional<PortModel::Mac> mac{};
    std::uint32_t flags = 0;
    rte_timer watchdog{};
    std::mutex mutex;
    std::list<rte_flow> flows{};
} device;

struct [[gnu::packed]] Headers {
    PortModel::Mac destination;
    PortModel::Mac source;
    std::uint16_t type;
    rte_ipv4_hdr ip;
    rte_udp_hdr udp;
};

bool matches_a_flow(const Headers& frame) {
    if (frame.type != htons(RTE_ETHER_TYPE_IPV4) || frame.ip.next_proto_id != IPPROTO_UDP) return false;
    const std::lock_guard guard(device.mutex);
    return std::ranges::any_of(device.flows, [&](const rte_flow& flow) {
        return ((frame.ip.dst_addr ^ flow.address) & flow.address_mask) == 0 &&
               ((frame.udp.dst_port ^ flow.udp_port) & flow.udp_port_mask) == 0;
    });
}

bool passes(const rte_mbuf* mbuf) {
    return model.has_link && !model.hangs && mbuf->pkt_len <= model.mtu + RTE_ETHER_HDR_LEN;
}

bool is_received(const rte_mbuf* mbuf) {
    const Headers& frame = *rte_pktmbuf_mtod(mbuf, const Headers*);
    const bool is_for_another =
        device.mac && (frame.destination[0] & 1) == 0 && frame.destination != device.mac;
    return passes(mbuf) && !is_for_another && (!device.is_isolated || matches_a_flow(frame));
}

std::uint16_t on_receive(std::uint16_t, std::uint16_t, rte_mbuf** mbufs, std::uint16_t count, std::uint16_t,
                         void*) {
    if (!device.is_started) ++model.bursts_while_stopped;
    std::uint16_t kept = 0;
    for (rte_mbuf* mbuf : std::span(mbufs, count)) {
        mbuf->ol_flags |= model.checksum_flag;
        if (is_received(mbuf)) {
            mbufs[kept++] = mbuf;
        } else {
            rte_pktmbuf_free(mbuf);
        }
    }
    return kept;
}

std::uint16_t on_transmit(std::uint16_t, std::uint16_t, rte_mbuf** mbufs, std::uint16_t count, void*) {
    if (!device.is_started) ++model.bursts_while_stopped;
    if (model.ring_is_full) {
        ++model.refused_bursts;
        return 0;
    }
    // A frame that must not pass is sent as a runt of no known protocol.
    for (rte_mbuf* mbuf : std::span(mbufs, count)) {
        if (passes(mbuf)) continue;
        rte_pktmbuf_mtod(mbuf, Headers*)->type = 0xffff;
        mbuf->data_len = mbuf->pkt_len = RTE_ETHER_MIN_LEN;
    }
    return count;
}

void watch(rte_timer*, void*) {
    if (model.hangs) raise_reset_event();
}

/// Takes and frees mbufs as a driver does in a reset, for long enough to race with the data path.
void churn_pool() {
    rte_mempool* const pool = rte_mempool_lookup("braid0");
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    std::array<rte_mbuf*, 64> mbufs;
    while (std::chrono::steady_clock::now() < end) {
        if (rte_pktmbuf_alloc_bulk(pool, mbufs.data(), mbufs.size()) != 0) std::abort();
        rte_pktmbuf_free_bulk(mbufs.data(), mbufs.size());
    }
}

}  // namespace

PortModel& plug_in(Pmd pmd) {
    const std::string script = fmt::format(
        "cd /sys/bus/pci/devices && mkdir {0} && echo 0x020000 >{0}/class && ln -s /x/{1} {0}/driver && "
        "cd /sys/kernel/mm/hugepages && mkdir 2048kB && echo 512 >2048kB/nr_hugepages",
        pci_address, pmd == Pmd::mlx5 ? "mlx5_core" : "igb_uio");
    const auto cover = [](const char* folder) { return mount("none", folder, "tmpfs", 0, nullptr) == 0; };
    if (unshare(CLONE_NEWNS) != 0 || !cover("/sys/bus/pci/devices") || !cover("/sys/kernel/mm/hugepages") ||
        std::system(script.c_str()) != 0) {
        throw std::runtime_error("cannot make up a PCI device");
    }
    model.pmd = pmd;
    if (pmd == Pmd::mlx5) model.mtu = wire_mtu;
    device.is_plugged_in = true;
    return model;
}

}  // namespace braid::test

using namespace braid::test;

extern "C" {

// A bifurcated port's interface names it as its bus.
int ioctl(int fd, unsigned long command, ...) noexcept {
    va_list rest;
    va_start(rest, command);
    void* const argument = va_arg(rest, void*);
    va_end(rest);
    const int result = syscall(SYS_ioctl, fd, command, argument);
    if (result != 0 || command != SIOCETHTOOL || model.pmd != Pmd::mlx5) return result;
    const ifreq& request = *static_cast<ifreq*>(argument);
    auto* const driver = reinterpret_cast<ethtool_drvinfo*>(request.ifr_data);
    if (driver->cmd == ETHTOOL_GDRVINFO && std::string_view(request.ifr_name) == "wire0") {
        pci_address.copy(driver->bus_info, sizeof driver->bus_info);
    }
    return result;
}

int rte_eal_init(int count, char** given) {
    if (!device.is_plugged_in) std::abort();
    const std::span words(given, count);
    model.allowed_at_start = *std::next(std::ranges::find(words, std::string_view("--allow")));
    std::vector<std::string> arguments = {"model", "--no-pci",    "--no-huge",
                                          "-m256", "--no-shconf", "--no-telemetry"};
    arguments.push_back(fmt::format("--lcores=0@{}", sched_getcpu()));
    std::vector<char*> pointers(arguments.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
    return REAL(rte_eal_init)(static_cast<int>(pointers.size()), pointers.data());
}

int rte_eal_hotplug_add(const char*, const char*, const char* arguments) {
    model.driver_arguments = arguments;
    device.flags = model.has_link_events ? RTE_ETH_DEV_INTR_LSC : 0;
    device.has_callbacks = false;
    if (model.pmd == Pmd::ena) rte_timer_subsystem_init();
    return REAL(rte_eal_hotplug_add)("vdev", backing_port,
                                     "iface=wire0,framesz=9216,blocksz=36864,framecnt=256");
}

int rte_eth_dev_get_port_by_name(const char* name, std::uint16_t* port) {
    return REAL(rte_eth_dev_get_port_by_name)(name == pci_address ? backing_port : name, port);
}

int rte_eth_dev_info_get(std::uint16_t port, rte_eth_dev_info* info) {
    constexpr std::array<const char*, 3> names = {"net_ena", "mlx5_pci", "net_ice"};
    const int result = REAL(rte_eth_dev_info_get)(port, info);
    info->driver_name = names[static_cast<std::size_t>(model.pmd)];
    info->dev_flags = &device.flags;
    return result;
}

int rte_eth_dev_configure(std::uint16_t port, std::uint16_t rx_queues, std::uint16_t tx_queues,
                          const rte_eth_conf* settings) {
    if (settings->intr_conf.lsc != 0 && !model.has_link_events) return -EINVAL;
    device.reports_link = model.pmd != Pmd::ena || settings->intr_conf.lsc != 0;
    if (model.pmd != Pmd::ena) model.mtu = settings->rxmode.mtu == 0 ? RTE_ETHER_MTU : settings->rxmode.mtu;
    const rte_eth_conf plain{};
    return REAL(rte_eth_dev_configure)(port, rx_queues, tx_queues, &plain);
}

int rte_eth_dev_set_mtu(std::uint16_t, std::uint16_t mtu) {
    if (mtu > wire_mtu) return -EINVAL;
    model.mtu = mtu;
    return 0;
}

int rte_eth_macaddr_get(std::uint16_t port, rte_ether_addr* mac) {
    if (!device.mac) return REAL(rte_eth_macaddr_get)(port, mac);
    std::ranges::copy(*device.mac, mac->addr_bytes);
    return 0;
}

int rte_eth_dev_start(std::uint16_t port) {
    if (!std::exchange(device.has_callbacks, true)) {
        rte_eth_add_rx_callback(port, 0, on_receive, nullptr);
        rte_eth_add_tx_callback(port, 0, on_transmit, nullptr);
    }
    if (model.pmd == Pmd::ena) {
        rte_timer_reset(&device.watchdog, rte_get_timer_hz() / 10, PERIODICAL, rte_lcore_id(), watch,
                        nullptr);
    }
    device.is_started = true;
    return REAL(rte_eth_dev_start)(port);
}

int rte_eth_dev_stop(std::uint16_t port) {
    if (model.pmd == Pmd::ena) rte_timer_stop_sync(&device.watchdog);
    device.is_started = false;
    return REAL(rte_eth_dev_stop)(port);
}

int rte_eth_dev_reset(std::uint16_t port) {
    if (model.pmd == Pmd::mlx5) return -ENOTSUP;
    device.is_started = false;
    churn_pool();
    rte_eth_dev_stop(port);
    if (model.failing_resets-- > 0) return -EIO;
    model.hangs = false;
    model.mtu = RTE_ETHER_MTU;
    device.mac = model.mac_after_reset;
    return 0;
}

int rte_eth_link_get_nowait(std::uint16_t, rte_eth_link* link) {
    ++model.link_queries;
    if (gettid() == getpid()) ++model.link_queries_by_the_program;
    link->link_status = model.has_link && device.reports_link ? RTE_ETH_LINK_UP : RTE_ETH_LINK_DOWN;
    return 0;
}

int rte_flow_isolate(std::uint16_t, int enable, rte_flow_error* error) {
    if (!model.can_isolate || device.is_started) {
        return rte_flow_error_set(error, ENOTSUP, RTE_FLOW_ERROR_TYPE_UNSPECIFIED, nullptr, "not now");
    }
    device.is_isolated = enable != 0;
    return 0;
}

rte_flow* rte_flow_create(std::uint16_t, const rte_flow_attr* attributes, const rte_flow_item* item,
                          const rte_flow_action* actions, rte_flow_error* error) {
    const std::lock_guard guard(device.mutex);
    const bool is_valid =
        device.is_started && attributes->ingress != 0 && actions->type == RTE_FLOW_ACTION_TYPE_QUEUE;
    if (!is_valid || device.flows.size() == model.max_flows) {
        rte_flow_error_set(error, ENOSPC, RTE_FLOW_ERROR_TYPE_UNSPECIFIED, nullptr, "no room");
        return nullptr;
    }
    rte_flow& flow = device.flows.emplace_back();
    for (; item->type != RTE_FLOW_ITEM_TYPE_END; ++item) {
        if (item->type == RTE_FLOW_ITEM_TYPE_IPV4) {
            flow.address = static_cast<const rte_flow_item_ipv4*>(item->spec)->hdr.dst_addr;
            flow.address_mask = static_cast<const rte_flow_item_ipv4*>(item->mask)->hdr.dst_addr;
        } else if (item->type == RTE_FLOW_ITEM_TYPE_UDP) {
            flow.udp_port = static_cast<const rte_flow_item_udp*>(item->spec)->hdr.dst_port;
            flow.udp_port_mask = static_cast<const rte_flow_item_udp*>(item->mask)->hdr.dst_port;
        }
    }
    ++model.flows;
    return &flow;
}

int rte_flow_destroy(std::uint16_t, rte_flow* flow, rte_flow_error*) {
    const std::lock_guard guard(device.mutex);
    if (device.flows.remove_if([&](const rte_flow& known) { return &known == flow; }) != 1) std::abort();
    --model.flows;
    return 0;
}

}  // extern "C"
