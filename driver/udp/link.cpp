#include "driver/udp/link.hpp"

#include <algorithm>

#include "driver/log.hpp"
#include "driver/udp/port_group.hpp"
#include "driver/udp/receiver.hpp"
#include "driver/udp/sender.hpp"

namespace braid::driver::udp {
namespace {

using namespace std::chrono_literals;

std::vector<ip::Host> addresses_of_this_host() {
    std::vector<ip::Host> hosts;
    for (const ip::Interface& interface : ip::interfaces()) {
        for (const ip::Subnet& own : interface.addresses) hosts.push_back(own.host);
    }
    return hosts;
}

class UdpLink final : public Link {
public:
    UdpLink(const Config& config, Offloads offloads)
        : address_(config.address),
          interface_index_(config.interface_index),
          ports_(config.ports),
          receiver_(config.device, offloads.coalescing),
          first_port_(config.sharing ? join_group(config.listen, *config.sharing) : open_port(config.listen)),
          sender_(
              source_sockets({ip::make_locator(address_.host, 0), interface_index_}, ports_, config.paths),
              receiver_.ports(), offloads.segmentation),
          traits_{.device = config.device.name,
                  .locator = first_port_,
                  .mtu = config.device.mtu,
                  .paths = sender_.paths(),
                  .path_burst = Sender::largest_gso_batch(config.device.mtu),
                  .has_gso = offloads.segmentation,
                  .lone_sends = 8,
                  .jitter = 400us,
                  .max_window = receiver_.capacity(),
                  .checks_payload = config.checks_payload} {
        if (address_.host.is_loopback()) within_reach_ = addresses_of_this_host();
        logf(LogLevel::info, "{} receives on {} into a queue of {} KiB (net.core.rmem_max limits it)",
             traits_.device, to_string(traits_.locator), traits_.max_window / 1024);
    }

    const Traits& traits() const noexcept override { return traits_; }

    Locator open_port(const std::optional<Locator>& listen) override {
        const SocketAddress wanted = receiving_address(listen.value_or(Locator{}));
        return receive_on(bind_to_receive(new_socket(wanted), wanted, ports_), wanted);
    }

    void close_port(const Locator& own) noexcept override { receiver_.close_port(ip::port_of(own)); }

    PortMembership* membership() noexcept override { return membership_.get(); }

    int affinity(const Locator& remote) const noexcept override {
        const ip::Host host = ip::host_of(remote);
        const bool confined = address_.host.is_loopback() && !host.is_loopback();
        if (confined && std::ranges::count(within_reach_, host) == 0) return 0;
        return ip::affinity(address_, remote);
    }

    Status connect(const Locator& remote, std::uint32_t /*owner*/, Route& route) noexcept override {
        if (affinity(remote) == 0) return Status::unreachable;
        return sender_.add_route(SocketAddress(remote, interface_index_), route);
    }

    void disconnect(Route route) noexcept override { sender_.remove_route(route); }

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        const std::size_t taken = sender_.send(route, batch);
        if (taken < batch.size()) refused_ = true;
        return taken;
    }

    Events poll() noexcept override { return {.received = receiver_.receive()}; }

    const SocketWatcher* watch() noexcept override { return receiver_.watch(); }

    // The descriptor does not tell when a full send queue has drained.
    Duration arm() noexcept override {
        const bool was_refused = std::exchange(refused_, false);
        return receiver_.arm() && !was_refused ? forever : 100us;
    }

    int descriptor() const noexcept override { return receiver_.descriptor(); }

    std::map<std::string, std::uint64_t> counters() const override {
        std::map<std::string, std::uint64_t> all = receiver_.counters();
        all.merge(sender_.counters());
        return all;
    }

private:
    Locator join_group(const Locator& listen, const PortSharing& sharing) {
        const SocketAddress wanted = receiving_address(listen);
        membership_ = std::make_unique<GroupMembership>(wanted, ports_, sharing);
        return receive_on(membership_->take_socket(), wanted);
    }

    Locator receive_on(Socket socket, const SocketAddress& address) {
        return ip::make_locator(address_.host, receiver_.add_port(std::move(socket), address.is_v6()));
    }

    /// A given port on the wildcard address receives on every interface. Any other port is bound to the
    /// link's address, since peers learn it only from a locator, which names that address.
    SocketAddress receiving_address(const Locator& listen) const {
        const std::uint16_t port = ip::port_of(listen);
        if (!ip::is_wildcard(listen)) return {ip::make_locator(address_.host, port), interface_index_};
        return {ip::make_locator({.version = address_.host.version}, port), interface_index_};
    }

    ip::Subnet address_;
    unsigned interface_index_;
    std::optional<PortRange> ports_;
    std::unique_ptr<GroupMembership> membership_;  ///< It outlasts the receiver, which reads its socket.
    Receiver receiver_;
    Locator first_port_;  ///< Bound before the sending sockets, which might take its number.
    Sender sender_;
    Traits traits_;
    std::vector<ip::Host> within_reach_;  ///< On loopback: the host's addresses, the only reachable ones.
    bool refused_ = false;
};

}  // namespace

std::unique_ptr<Link> open_link(const Config& config) {
    Offloads offloads = config.offload ? probe_offloads() : Offloads{};
    // GRO merges the datagrams of one source port, whoever they are for, and all go where the first does.
    if (config.sharing) offloads.coalescing = false;
    return std::make_unique<UdpLink>(config, offloads);
}

}  // namespace braid::driver::udp
