#include "driver/dpdk/link.hpp"

#include <fmt/core.h>

#include <list>
#include <mutex>

#include "driver/dpdk/ethernet_port.hpp"
#include "driver/dpdk/loader.hpp"
#include "driver/dpdk/waker.hpp"
#include "driver/kernel.hpp"
#include "driver/per_process.hpp"
#include "driver/slots.hpp"
#include "driver/udp/socket.hpp"

namespace braid::driver::dpdk {
namespace {

using namespace std::chrono_literals;

std::uint32_t datagram_size(const PortConfig& config) {
    return config.nic.mtu - ip::header_size(4);
}

Duration jitter_of(Kind kind) {
    if (kind == Kind::memif) return 10ms;  // There is no switch to congest: all delay is the hosts'.
    return kind == Kind::pci ? 200us : 400us;
}

/// Interfaces and memif sockets are named per network namespace.
ino_t scope_of(const NicRequest& nic) {
    return nic.kind != Kind::pci ? network_namespace() : 0;
}

std::uint8_t lone_sends_of(Kind kind) {
    const bool send_is_system_call = kind == Kind::af_packet || kind == Kind::af_xdp;
    return send_is_system_call ? 8 : 32;
}

/// A counted reference to one of the process's open Ethernet ports. The last one closes it.
class PortShare {
public:
    explicit PortShare(const PortConfig& config) {
        const ino_t scope = scope_of(config.nic);
        const Module& module = load_module();
        const std::lock_guard guard(registry().mutex);
        std::list<Entry>& ports = registry().ports;
        entry_ = std::ranges::find_if(ports, [&](const Entry& open) {
            return open.scope == scope && open.config.nic.device == config.nic.device;
        });
        if (entry_ == ports.end()) {
            auto port =
                std::make_unique<EthernetPort>(module.open(config.nic, log), to_ipv4(config.address.host),
                                               datagram_size(config), config.nic.kind != Kind::memif);
            entry_ = ports.insert(ports.end(), {config, scope, getpid(), std::move(port)});
        } else if (entry_->config != config) {
            throw Error(Status::invalid_argument,
                        fmt::format("{} is open in this process with other options; give all its endpoints "
                                    "the same ip, gateway, mtu, role, link_wait and pmd options",
                                    config.nic.device));
        }
        ++entry_->shares;
    }

    PortShare(const PortShare&) = delete;
    PortShare& operator=(const PortShare&) = delete;

    ~PortShare() {
        if (inherited()) return;
        const std::lock_guard guard(registry().mutex);
        if (--entry_->shares == 0) registry().ports.erase(entry_);
    }

    /// DPDK's memory stays shared across a fork, so a child must leave the port alone.
    bool inherited() const { return entry_->process != getpid(); }
    EthernetPort& port() const { return *entry_->port; }

private:
    struct Entry {
        PortConfig config;
        ino_t scope;
        pid_t process;
        std::unique_ptr<EthernetPort> port;
        std::size_t shares = 0;
    };

    struct Registry {
        std::mutex mutex;
        std::list<Entry> ports;
    };

    static Registry& registry() { return per_process<Registry>(); }

    std::list<Entry>::iterator entry_;
};

class DpdkLink final : public Link {
public:
    DpdkLink(const PortConfig& config, const LinkOptions& options, std::uint16_t udp_port)
        : address_(config.address),
          gateway_(config.gateway),
          first_port_(reserve(udp_port)),
          share_(config),
          port_(share_.port()),
          waker_(port_.nic_traits().socket),
          queue_(first_port_, waker_.wakeup()) {
        const std::uint32_t depth =
            std::min<std::uint32_t>(port_.nic_traits().queue_length, LinkQueue::capacity);
        traits_ = {.device = config.nic.device,
                   .locator = ip::make_locator(address_.host, first_port_),
                   .mtu = datagram_size(config),
                   .paths = options.paths,
                   .lone_sends = lone_sends_of(config.nic.kind),
                   .jitter = jitter_of(config.nic.kind),
                   .max_window = depth / 2 * datagram_size(config),
                   .checks_payload = options.checks_payload};
        port_.bind(first_port_, queue_);
    }

    ~DpdkLink() override {
        if (share_.inherited()) return;
        for (const auto& [udp_port, socket] : reservations_) port_.unbind(udp_port);
        port_.detach(queue_);
    }

    const Traits& traits() const noexcept override { return traits_; }

    Locator open_port(const std::optional<Locator>& listen) override {
        const std::uint16_t udp_port = reserve(ip::port_of(listen.value_or(Locator{})));
        try {
            port_.bind(udp_port, queue_);
        } catch (...) {
            reservations_.erase(udp_port);
            throw;
        }
        return ip::make_locator(address_.host, udp_port);
    }

    void close_port(const Locator& own) noexcept override {
        const auto reservation = reservations_.find(ip::port_of(own));
        if (reservation == reservations_.end() || share_.inherited()) return;
        port_.unbind(reservation->first);
        reservations_.erase(reservation);
    }

    int affinity(const Locator& remote) const noexcept override {
        const ip::Host host = ip::host_of(remote);
        const bool routable = address_.contains(host) || (gateway_ && !host.is_loopback());
        return routable ? ip::affinity(address_, remote) : 0;
    }

    Status connect(const Locator& remote, std::uint32_t /*owner*/, Route& route) noexcept override {
        if (affinity(remote) == 0) return Status::unreachable;
        const ip::Host host = ip::host_of(remote);
        Neighbour* const next_hop =
            port_.neighbour(queue_, to_ipv4(address_.contains(host) ? host : *gateway_));
        if (next_hop == nullptr) return Status::out_of_memory;
        const Status status = routes_.add({next_hop, to_ipv4(host), ip::port_of(remote)}, route);
        if (status != Status::ok) port_.release(queue_, *next_hop);
        return status;
    }

    void disconnect(Route route) noexcept override {
        port_.release(queue_, *routes_[route].next_hop);
        routes_.remove(route);
    }

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        const std::size_t taken = port_.send(queue_, routes_[route], batch);
        busy_ = true;
        refused_ = taken < batch.size();
        return taken;
    }

    Events poll() noexcept override {
        const std::span<const Incoming> received = port_.poll(queue_);
        if (!received.empty()) busy_ = true;
        return {.received = received};
    }

    Duration arm() noexcept override {
        if (waker_.descriptor() < 0) return waker_.sleep_time(std::exchange(busy_, false));
        waker_.clear_error();
        const Duration for_arp = port_.arm(queue_);
        return std::exchange(refused_, false) ? 100us : for_arp;  // Nothing tells when the ring has room.
    }

    int descriptor() const noexcept override { return waker_.descriptor(); }

    std::map<std::string, std::uint64_t> counters() const override { return port_.counters(); }

private:
    /// Zero means any port. Throws Error.
    std::uint16_t reserve(std::uint16_t wanted) {
        udp::Socket socket = udp::reserve({ip::make_locator(address_.host, wanted), 0});
        const std::uint16_t udp_port = udp::port_of(socket);
        reservations_.emplace(udp_port, std::move(socket));
        return udp_port;
    }

    ip::Subnet address_;
    std::optional<ip::Host> gateway_;
    /// The kernel hands out the UDP ports, so that processes on one interface never take the same. It also
    /// sees af_packet's traffic, which it would otherwise answer with "port unreachable".
    std::unordered_map<std::uint16_t, udp::Socket> reservations_;
    std::uint16_t first_port_;
    PortShare share_;
    EthernetPort& port_;
    Waker waker_;
    LinkQueue queue_;
    Traits traits_;
    Slots<Destination> routes_;
    bool busy_ = false;  ///< Since the last arm().
    bool refused_ = false;
};

}  // namespace

std::unique_ptr<Link> open_link(const PortConfig& config, const LinkOptions& options,
                                std::uint16_t udp_port) {
    return std::make_unique<DpdkLink>(config, options, udp_port);
}

}  // namespace braid::driver::dpdk
