// A Nic made of a DPDK ethdev, and the module's entry point.

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <mutex>
#include <thread>

#include <braid/status.hpp>

#include "driver/descriptor.hpp"
#include "driver/dpdk/module/control_thread.hpp"
#include "driver/dpdk/module/descriptors.hpp"
#include "driver/dpdk/module/eal.hpp"
#include "driver/dpdk/module/ethdev.hpp"
#include "driver/dpdk/module/interrupt_lock.hpp"

namespace braid::driver::dpdk {
namespace {

constexpr const char* own_namespace = "/proc/thread-self/ns/net";

bool is_current_namespace(const Descriptor& candidate) {
    struct stat theirs{};
    struct stat ours{};
    return fstat(candidate.get(), &theirs) != 0 || stat(own_namespace, &ours) != 0 ||
           theirs.st_ino == ours.st_ino;
}

rte_mbuf* mbuf_of(const Frame& frame) {
    return static_cast<rte_mbuf*>(frame.mbuf);
}

// "None" means intact data whose checksum was never filled in, as virtio has it between guests of one host.
Frame frame_of(rte_mbuf* mbuf) {
    const std::uint64_t checksum = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
    return {.mbuf = mbuf,
            .data = rte_pktmbuf_mtod(mbuf, std::byte*),
            .size = mbuf->data_len,
            .offloaded = checksum == RTE_MBUF_F_RX_L4_CKSUM_GOOD || checksum == RTE_MBUF_F_RX_L4_CKSUM_NONE};
}

class EthdevNic final : public Nic {
public:
    EthdevNic(const NicRequest& request, LogSink log) : port_(request, log), log_(log) {
        if (request.kind == Kind::memif)
            interrupt_lock_.emplace(lock, [this] { return port_.is_open() && port_.link_is_up(); });
    }

    // af_xdp detaches its program by the interface's index, which is valid only in the port's namespace.
    ~EthdevNic() override {
        control_.reset();
        if (is_current_namespace(namespace_)) {
            close();
            return;
        }
        try {
            run_on_helper_thread([&] {
                if (setns(namespace_.get(), CLONE_NEWNET) == 0) close();
            });
        } catch (const std::exception&) {
            log_(LogLevel::warn, "cannot start a thread to close a DPDK port in its own network namespace");
        }
    }

    /// Throws Error.
    void open() {
        const Kind kind = port_.request().kind;
        const std::vector<int> descriptors =
            opened_by([&] { kind == Kind::pci ? open_pci() : open_virtual(); });
        if (kind == Kind::af_packet) socket_.find(AF_PACKET, descriptors);
        if (kind == Kind::af_xdp) socket_.find(AF_XDP, descriptors);
        state_.traits.socket = socket_.get();
    }

    const NicTraits& traits() const noexcept override { return state_.traits; }

    void claim(const Ipv4& address, std::uint16_t udp_port) override {
        if (port_.isolation() == nullptr) return;
        const std::lock_guard guard(control_->mutex());
        port_.isolation()->claim(address, udp_port);
    }

    void unclaim(std::uint16_t udp_port) noexcept override {
        if (port_.isolation() == nullptr) return;
        const std::lock_guard guard(control_->mutex());
        port_.isolation()->unclaim(udp_port);
    }

    bool allocate(std::span<Frame> frames) noexcept override {
        std::array<rte_mbuf*, max_burst> mbufs;
        if (rte_pktmbuf_alloc_bulk(port_.pool(), mbufs.data(), frames.size()) != 0) return false;
        for (std::size_t i = 0; i < frames.size(); ++i) frames[i] = frame_of(mbufs[i]);
        return true;
    }

    void release(std::span<const Frame> frames) noexcept override {
        for (const Frame& frame : frames) rte_pktmbuf_free(mbuf_of(frame));
    }

    std::size_t transmit(std::span<const Frame> frames) noexcept override {
        if (!state_.is_started) return lose(frames);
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
        if (state_.traits.computes_checksums) ready = rte_eth_tx_prepare(port_.id(), 0, mbufs.data(), ready);
        const std::size_t sent = rte_eth_tx_burst(port_.id(), 0, mbufs.data(), ready);
        return sent > 0 || (ready > 0 && link_is_up()) ? sent : lose(frames);
    }

    std::size_t receive(std::span<Frame> frames) noexcept override {
        if (!state_.is_started) return 0;
        std::array<rte_mbuf*, max_burst> mbufs;
        const std::size_t count = state_.arp_frames.empty()
                                      ? rte_eth_rx_burst(port_.id(), 0, mbufs.data(), frames.size())
                                      : take_arp_frames(std::span(mbufs).first(frames.size()));
        for (std::size_t i = 0; i < count; ++i) {
            // Some NICs fill only part of a buffer, such as 8 KiB, and chain another. The first buffer has
            // room for the whole frame.
            rte_pktmbuf_linearize(mbufs[i]);
            frames[i] = frame_of(mbufs[i]);
        }
        return count;
    }

    std::map<std::string, std::uint64_t> counters() const override {
        if (state_.is_started) {
            const auto guard =
                control_ ? std::unique_lock(control_->mutex()) : std::unique_lock<std::mutex>();
            rte_eth_stats_get(port_.id(), &stats_);
        }
        return {{"mbufs_in_use", rte_mempool_in_use_count(port_.pool())},
                {"port_missed", stats_.imissed + stats_.rx_nombuf},
                {"port_receive_errors", stats_.ierrors},
                {"port_resets", state_.resets},
                {"send_errors", stats_.oerrors + lost_}};
    }

private:
    void open_pci() {
        port_.probe();
        control_ = std::make_unique<ControlThread>(port_, state_, lock, log_);
    }

    void open_virtual() {
        const std::lock_guard guard(lock);
        port_.probe();
        state_.traits = port_.start();
        state_.is_started = true;
    }

    void close() {
        const std::lock_guard guard(lock);
        port_.close();
    }

    /// Asking a virtual port is cheap.
    bool link_is_up() const { return control_ ? state_.link_is_up : port_.link_is_up(); }

    std::size_t lose(std::span<const Frame> frames) {
        release(frames);
        lost_ += frames.size();
        return frames.size();
    }

    std::size_t take_arp_frames(std::span<rte_mbuf*> mbufs) {
        std::vector<rte_mbuf*>& waiting = state_.arp_frames;
        const std::size_t count = std::min(mbufs.size(), waiting.size());
        std::copy_n(waiting.begin(), count, mbufs.begin());
        waiting.erase(waiting.begin(), waiting.begin() + count);
        return count;
    }

    Descriptor namespace_{::open(own_namespace, O_RDONLY | O_CLOEXEC)};
    Ethdev port_;
    LogSink log_;
    DriverSocket socket_;
    PortState state_;
    mutable rte_eth_stats stats_{};  ///< As last read. A port that is being reset cannot be asked.
    std::uint64_t lost_ = 0;
    std::unique_ptr<ControlThread> control_;  ///< Of a PCI port.
    std::optional<InterruptLock> interrupt_lock_;
};

std::unique_ptr<Nic> open_as(NicRequest request, MemifRole role, LogSink log) {
    request.role = role;
    auto nic = std::make_unique<EthdevNic>(request, log);
    nic->open();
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
            return open_as(request, role, log);
        } catch (const Error& error) {
            log(LogLevel::debug, error.what());
            std::this_thread::sleep_for(std::chrono::milliseconds(25));
        }
    }
    return open_as(request, attempts.back(), log);
}

}  // namespace
}  // namespace braid::driver::dpdk

extern "C" BRAID_API const braid::driver::dpdk::Module braid_dpdk_module = {BRAID_VERSION,
                                                                            braid::driver::dpdk::open_nic};
