// A Nic made of a DPDK ethdev.

#include <fcntl.h>
#include <fmt/core.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <bit>
#include <mutex>
#include <thread>

#include <braid/status.hpp>

#include "driver/descriptor.hpp"
#include "driver/dpdk/module/descriptors.hpp"
#include "driver/dpdk/module/eal.hpp"
#include "driver/dpdk/module/interrupt_lock.hpp"
#include "driver/dpdk/module/pool.hpp"

namespace braid::driver::dpdk {
namespace {

constexpr std::uint16_t ring_length = 1024;
/// What a driver may hold at most: af_xdp's fill, transmit and completion rings.
constexpr unsigned frames_in_driver = 5 * ring_length;
constexpr const char* own_namespace = "/proc/thread-self/ns/net";

/// Room for a frame, and for what a driver or a packet socket puts around it.
unsigned slot_size(const NicRequest& request) {
    constexpr unsigned extra = 128;
    return RTE_ALIGN_CEIL(request.mtu + extra, 1024U);
}

std::string driver_arguments(const NicRequest& request, MemifRole role) {
    const unsigned slot = slot_size(request);
    switch (request.kind) {
    case Kind::pci: return "";
    // Only frames that pass the qdisc are shown to the interface's other packet sockets: to other processes.
    case Kind::af_packet:
        return fmt::format("iface={},framesz={},blocksz={},framecnt={},qdisc_bypass=0", request.target, slot,
                           4 * slot, ring_length);
    case Kind::af_xdp: return "iface=" + request.target;
    case Kind::memif:
        return fmt::format("role={},socket={},socket-abstract={},bsize={},rsize={}",
                           role == MemifRole::server ? "server" : "client", request.target,
                           request.target.starts_with('/') ? "no" : "yes", std::bit_ceil(slot),
                           std::countr_zero(ring_length));
    }
    return "";
}

std::string unique_name(const NicRequest& request) {
    static unsigned serial = 0;
    constexpr std::array<const char*, 4> drivers = {"", "af_packet", "af_xdp", "memif"};
    if (request.kind == Kind::pci) return request.target;
    return fmt::format("net_{}_braid{}", drivers[static_cast<std::size_t>(request.kind)], serial++);
}

const char* remedy_for(Kind kind) {
    switch (kind) {
    case Kind::pci: return "check that DPDK's driver for it is installed, and that no other process has it";
    case Kind::af_packet: return "check that DPDK's af_packet driver is installed, and raise ulimit -l";
    case Kind::af_xdp: return "only one process can have an interface's XDP queue; af_packet can be shared";
    case Kind::memif: return "start its server first, and remove a socket file that an earlier one left";
    }
    return "";
}

bool is_current_namespace(const Descriptor& candidate) {
    struct stat theirs{};
    struct stat ours{};
    return fstat(candidate.get(), &theirs) != 0 || stat(own_namespace, &ours) != 0 ||
           theirs.st_ino == ours.st_ino;
}

rte_mbuf* mbuf_of(const Frame& frame) {
    return static_cast<rte_mbuf*>(frame.mbuf);
}

Frame frame_of(rte_mbuf* mbuf) {
    return {.mbuf = mbuf,
            .data = rte_pktmbuf_mtod(mbuf, std::byte*),
            .size = mbuf->data_len,
            .offloaded = (mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD};
}

class Ethdev final : public Nic {
public:
    explicit Ethdev(NicRequest request) : request_(std::move(request)), name_(unique_name(request_)) {
        if (request_.kind == Kind::memif)
            interrupt_lock_.emplace(lock, [this] { return port_ != no_port && link_is_up(); });
    }

    // af_xdp detaches its program by the interface's index, which is valid only in the port's namespace.
    ~Ethdev() override {
        if (is_current_namespace(namespace_)) {
            close();
        } else {
            run_on_helper_thread([&] {
                if (setns(namespace_.get(), CLONE_NEWNET) == 0) close();
            });
        }
        if (port_ != no_port) std::ignore = pool_.release();  // The driver still uses it.
    }

    /// Throws Error.
    void open(MemifRole role) {
        const std::lock_guard guard(lock);
        take_logged_errors();
        const std::vector<int> descriptors = opened_by([&] {
            probe(driver_arguments(request_, role));
            configure();
            check(rte_eth_dev_start(port_), "starting it");
        });
        if (request_.kind == Kind::af_packet) socket_.find(AF_PACKET, descriptors);
        if (request_.kind == Kind::af_xdp) socket_.find(AF_XDP, descriptors);
        traits_.socket = socket_.get();
    }

    const NicTraits& traits() const noexcept override { return traits_; }

    bool allocate(std::span<Frame> frames) noexcept override {
        std::array<rte_mbuf*, max_burst> mbufs;
        if (rte_pktmbuf_alloc_bulk(pool_.get(), mbufs.data(), frames.size()) != 0) return false;
        for (std::size_t i = 0; i < frames.size(); ++i) frames[i] = frame_of(mbufs[i]);
        return true;
    }

    void release(std::span<const Frame> frames) noexcept override {
        for (const Frame& frame : frames) rte_pktmbuf_free(mbuf_of(frame));
    }

    std::size_t transmit(std::span<const Frame> frames) noexcept override {
        std::array<rte_mbuf*, max_burst> mbufs;
        for (std::size_t i = 0; i < frames.size(); ++i) {
            rte_mbuf& mbuf = *(mbufs[i] = mbuf_of(frames[i]));
            mbuf.data_len = mbuf.pkt_len = frames[i].size;
            if (!frames[i].offloaded) continue;
            mbuf.ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
            mbuf.l2_len = sizeof(rte_ether_hdr);
            mbuf.l3_len = sizeof(rte_ipv4_hdr);
        }
        std::uint16_t ready = frames.size();
        if (traits_.computes_checksums) ready = rte_eth_tx_prepare(port_, 0, mbufs.data(), ready);
        const std::size_t sent = rte_eth_tx_burst(port_, 0, mbufs.data(), ready);
        if (sent > 0 || (ready > 0 && link_is_up())) return sent;
        release(frames);
        lost_ += frames.size();
        return frames.size();
    }

    std::size_t receive(std::span<Frame> frames) noexcept override {
        std::array<rte_mbuf*, max_burst> mbufs;
        const std::size_t count = rte_eth_rx_burst(port_, 0, mbufs.data(), frames.size());
        for (std::size_t i = 0; i < count; ++i) frames[i] = frame_of(mbufs[i]);
        return count;
    }

    std::map<std::string, std::uint64_t> counters() const override {
        rte_eth_stats stats{};
        rte_eth_stats_get(port_, &stats);
        return {{"mbufs_in_use", rte_mempool_in_use_count(pool_.get())},
                {"port_missed", stats.imissed + stats.rx_nombuf},
                {"port_receive_errors", stats.ierrors},
                {"send_errors", stats.oerrors + lost_}};
    }

private:
    static constexpr std::uint16_t no_port = RTE_MAX_ETHPORTS;

    [[noreturn]] void refuse(Status status, std::string_view problem, std::string_view remedy) const {
        const std::string logged_errors = take_logged_errors();
        throw Error(status, fmt::format("cannot open {}: {}{}; {}", request_.device, problem,
                                        logged_errors.empty() ? "" : " (" + logged_errors + ')', remedy));
    }

    void check(int result, const char* step) const {
        if (result < 0)
            refuse(Status::device_error, fmt::format("{} failed", step), remedy_for(request_.kind));
    }

    void probe(const std::string& arguments) {
        std::uint16_t port = no_port;
        const bool probed_by_host = rte_eth_dev_get_port_by_name(name_.c_str(), &port) == 0;
        if (!probed_by_host) {
            const char* bus = request_.kind == Kind::pci ? "pci" : "vdev";
            check(rte_eal_hotplug_add(bus, name_.c_str(), arguments.c_str()), "probing it");
            check(rte_eth_dev_get_port_by_name(name_.c_str(), &port), "finding it");
        }
        check(rte_eth_dev_info_get(port, &info_), "querying it");

        // An owned port is hidden from the host program's RTE_ETH_FOREACH_DEV.
        rte_eth_dev_owner owner{.name = "braid"};
        rte_eth_dev_owner_new(&owner.id);
        if ((probed_by_host && info_.nb_rx_queues != 0) || rte_eth_dev_owner_set(port, &owner) != 0) {
            refuse(Status::device_error, "the program uses that port itself", "give Braid one of its own");
        }
        port_ = port;
    }

    void configure() {
        rte_eth_conf settings{};
        // A virtual port has its interface's MTU, whatever it reports, and setting it would change the
        // host's.
        if (request_.kind == Kind::pci) {
            if (request_.mtu > info_.max_mtu) {
                refuse(Status::invalid_argument, "the MTU is too large",
                       fmt::format("use +mtu={}", info_.max_mtu));
            }
            settings.rxmode.mtu = request_.mtu;
        }
        settings.rxmode.offloads = info_.rx_offload_capa & RTE_ETH_RX_OFFLOAD_UDP_CKSUM;
        settings.txmode.offloads = info_.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
        check(rte_eth_dev_configure(port_, 1, 1, &settings), "configuring it");

        std::uint16_t receive_ring = ring_length;
        std::uint16_t transmit_ring = ring_length;
        check(rte_eth_dev_adjust_nb_rx_tx_desc(port_, &receive_ring, &transmit_ring), "sizing its rings");
        const int node = rte_eth_dev_socket_id(port_);
        make_mbufs(node);
        check(rte_eth_rx_queue_setup(port_, 0, receive_ring, node, nullptr, pool_.get()), "making its queue");
        check(rte_eth_tx_queue_setup(port_, 0, transmit_ring, node, nullptr), "making its queue");

        rte_ether_addr mac{};
        check(rte_eth_macaddr_get(port_, &mac), "reading its MAC address");
        traits_ = {.mac = std::to_array(mac.addr_bytes),
                   .computes_checksums = settings.txmode.offloads != 0,
                   .queue_length = receive_ring};
    }

    void make_mbufs(int node) {
        const bool copies = request_.kind == Kind::af_packet || request_.kind == Kind::memif;
        PoolShape shape{.count = request_.kept_frames + (copies ? 0 : frames_in_driver),
                        .data_room = RTE_PKTMBUF_HEADROOM + slot_size(request_),
                        .numa_node = node,
                        .for_dma = request_.kind == Kind::pci};
        if (request_.kind == Kind::af_xdp) {
            constexpr unsigned xdp_chunk = 4096;  // With the pool's own header, one cache line.
            shape.data_room = xdp_chunk - RTE_CACHE_LINE_SIZE - sizeof(rte_mbuf);
        }
        pool_ = make_pool(fmt::format("braid{}", port_), shape);
        if (pool_) return;
        const std::size_t mebibytes =
            (std::size_t{shape.count} * (shape.data_room + sizeof(rte_mbuf)) >> 20) + 1;
        refuse(Status::out_of_memory, fmt::format("there is no room for {} MiB of packet buffers", mebibytes),
               rte_eal_has_hugepages() != 0 ? "reserve more huge pages on the port's NUMA node"
                                            : "open fewer ports in one process");
    }

    bool link_is_up() const {
        rte_eth_link link{};
        return rte_eth_link_get_nowait(port_, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
    }

    void close() {
        if (port_ == no_port) return;
        const std::lock_guard guard(lock);
        rte_eth_dev_stop(port_);
        rte_eth_dev_close(std::exchange(port_, no_port));
        rte_dev_remove(info_.device);
    }

    NicRequest request_;
    std::string name_;
    Descriptor namespace_{::open(own_namespace, O_RDONLY | O_CLOEXEC)};
    std::uint16_t port_ = no_port;
    rte_eth_dev_info info_{};
    Pool pool_;
    DriverSocket socket_;
    NicTraits traits_;
    std::uint64_t lost_ = 0;
    std::optional<InterruptLock> interrupt_lock_;
};

std::unique_ptr<Nic> open_as(const NicRequest& request, MemifRole role) {
    auto nic = std::make_unique<Ethdev>(request);
    nic->open(role);
    return nic;
}

/// The role for each attempt to open a port.
std::vector<MemifRole> attempts_for(const NicRequest& request) {
    // The kernel frees an XDP queue a moment after its last user has closed it.
    if (request.kind == Kind::af_xdp) return std::vector(20, request.role);
    // An end that finds no server becomes the server. If both do at once, one fails to bind and retries as
    // the client.
    if (request.kind == Kind::memif && request.role == MemifRole::either) {
        return {MemifRole::client, MemifRole::server, MemifRole::client};
    }
    return {request.role};
}

std::unique_ptr<Nic> open_nic(const NicRequest& request, LogSink log) {
    start_eal(request, log);
    const std::vector<MemifRole> attempts = attempts_for(request);
    for (const MemifRole role : std::span(attempts).first(attempts.size() - 1)) {
        try {
            return open_as(request, role);
        } catch (const Error& error) {
            log(LogLevel::debug, error.what());
            std::this_thread::sleep_for(std::chrono::milliseconds(25));
        }
    }
    return open_as(request, attempts.back());
}

}  // namespace
}  // namespace braid::driver::dpdk

extern "C" BRAID_API const braid::driver::dpdk::Module braid_dpdk_module = {BRAID_VERSION,
                                                                            braid::driver::dpdk::open_nic};
