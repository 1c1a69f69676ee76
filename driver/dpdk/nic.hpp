// What libbraid asks of the module libbraid-dpdk.so: bursts of Ethernet frames.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <braid/log.hpp>
#include <braid/types.hpp>

#include "driver/dpdk/frames.hpp"
#include "driver/dpdk/port_lock.hpp"

namespace braid::driver::dpdk {

/// No call on a Nic takes more frames.
inline constexpr std::size_t max_burst = 32;

enum class Kind : std::uint8_t { pci, af_packet, af_xdp, memif };
enum class MemifRole : std::uint8_t { either, server, client };

/// The kernel's side of a bifurcated PCI port, such as mlx5, which the kernel and DPDK drive at the same
/// time.
struct KernelInterface {
    unsigned index = 0;
    std::uint32_t mtu = 0;

    bool operator==(const KernelInterface&) const = default;
};

struct NicRequest {
    std::string device{};  ///< As in Device::name.
    Kind kind = Kind::pci;
    std::string target{};  ///< The PCI address, the interface or the memif socket.
    MemifRole role = MemifRole::either;
    std::uint32_t mtu = 0;                                  ///< Of IP packets.
    std::uint32_t kept_frames = 0;                          ///< The most that the caller holds at a time.
    std::map<std::string, std::string> driver_arguments{};  ///< The user's, for the poll-mode driver.
    std::chrono::seconds link_wait{};  ///< For a PCI port's link to come up. Zero: it may stay down.
    std::optional<KernelInterface> bifurcated{};

    bool operator==(const NicRequest&) const = default;
};

struct NicTraits {
    ip::Mac mac{};  ///< A reset may change it. The rest is constant.
    bool computes_checksums = false;
    std::uint32_t queue_length = 0;  ///< Frames that can wait to be received.
    int socket = -1;  ///< Readable while a frame waits. Only af_packet and af_xdp ports have one.
};

/// A packet buffer of the port. It has no initialisers, because bursts of them live on the stack.
struct Frame {
    void* mbuf;
    std::byte* data;
    std::uint32_t size;
    /// On receive: the port has verified the UDP checksum. On send: the port is to complete the checksum.
    bool offloaded;

    Bytes bytes() const { return {data, size}; }
};

/// A started port with one queue each way. Calls are made with `lock` held.
class Nic {
public:
    virtual ~Nic() = default;

    virtual const NicTraits& traits() const noexcept = 0;

    /// A bifurcated port receives ARP, and UDP for the addresses and ports that are claimed; all else goes to
    /// the kernel. These two are slow, and are called without the lock. claim() throws Error.
    virtual void claim(const Ipv4& /*address*/, std::uint16_t /*udp_port*/) {}
    virtual void unclaim(std::uint16_t /*udp_port*/) noexcept {}

    /// Fills in all the frames or none. Each has room for the MTU and an Ethernet header.
    virtual bool allocate(std::span<Frame> frames) noexcept = 0;
    virtual void release(std::span<const Frame> frames) noexcept = 0;

    /// Takes frames from the front, and returns how many. It loses them all while the link is down or the
    /// port is being reset.
    virtual std::size_t transmit(std::span<const Frame> frames) noexcept = 0;
    virtual std::size_t receive(std::span<Frame> frames) noexcept = 0;

    virtual std::map<std::string, std::uint64_t> counters() const = 0;

    PortLock lock;
};

using LogSink = void (*)(LogLevel level, std::string_view line) noexcept;

/// The module's one export. Opening and closing are serialised by the caller.
struct Module {
    const char* version;
    /// Throws Error.
    std::unique_ptr<Nic> (*open)(const NicRequest& request, LogSink log);
};

inline constexpr const char* module_symbol = "braid_dpdk_module";

}  // namespace braid::driver::dpdk
