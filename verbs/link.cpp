#include "verbs/link.hpp"

#include <cstdlib>

#include "verbs/rc_initiator.hpp"
#include "verbs/rc_responder.hpp"
#include "verbs/ud_receiver.hpp"
#include "verbs/ud_sender.hpp"

namespace braid::verbs {
namespace {

using namespace driver;
using namespace std::chrono_literals;

// Room to send comes within microseconds, which is not worth an interrupt.
constexpr Duration full_queue_wait = 50us;

constexpr Duration hardware_jitter = 8us;
// On Soft-RoCE a packet waits for the scheduler at both ends: a few time slices on a busy host.
constexpr Duration software_jitter = 20ms;

// Random, to keep out packets for an earlier holder of the queue pair's number. With its top bit set a qkey
// is privileged.
std::uint32_t random_qkey() {
    return arc4random_uniform(INT32_MAX) + 1;
}

RdmaTraits rdma_traits_of(const HcaPort& port) {
    // Pieces keep each registration short, so that the next overlaps with the copy before it. Soft-RoCE
    // sends a whole piece again from a lost packet on.
    const std::uint64_t piece = port.is_software() ? 256 << 10 : 16 << 20;
    return {.can_read = true,
            .can_write = true,
            .max_size = std::min<std::uint64_t>(piece, port.attributes().max_msg_sz)};
}

class VerbsLink final : public Link, Rdma {
public:
    VerbsLink(const Adapter& adapter, const Options& options, std::uint32_t qkey)
        : port_(adapter, options),
          channel_(port_.context()),
          receiver_(port_, channel_, qkey),
          sender_(port_),
          registrations_(port_.shared_context()),
          responder_(port_, sender_, registrations_),
          initiator_(port_, channel_, sender_, registrations_, qkey),
          address_(port_.address(receiver_.queue_pair()->qp_num, qkey)),
          traits_{.device = port_.label(),
                  .locator = address_.to_locator(),
                  .reliability = Reliability::lossy,
                  .mtu = port_.mtu(),
                  .paths = options.paths,
                  // Eight packets to a doorbell.
                  .path_burst = 8 * port_.mtu(),
                  .jitter = port_.is_software() ? software_jitter : hardware_jitter,
                  .max_window = UdReceiver::depth / 2 * port_.mtu()},
          rdma_traits_(rdma_traits_of(port_)),
          has_rdma_(port_.rdma_obstacle() == nullptr) {}

    const Traits& traits() const noexcept override { return traits_; }

    int affinity(const Locator& remote) const noexcept override {
        const auto address = UdAddress::from_locator(remote);
        return address ? verbs::affinity(address_, *address) : 0;
    }

    Status connect(const Locator& remote, std::uint32_t /*owner*/, Route& route) noexcept override {
        if (affinity(remote) == 0) return Status::unreachable;
        return sender_.connect(*UdAddress::from_locator(remote), route);
    }

    void disconnect(Route route) noexcept override {
        initiator_.disconnect(route);
        responder_.disconnect(route);
        sender_.disconnect(route);
    }

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        return sender_.send(route, batch);
    }

    Events poll() noexcept override {
        UdReceiver::Arrivals arrivals;
        // The caller may sleep after an empty poll, so read on while a batch holds only RC handshakes.
        for (std::size_t seen = 0; seen < UdReceiver::depth; seen += UdReceiver::batch) {
            arrivals = receiver_.poll();
            for (const ConstBytes bytes : arrivals.control) on_control(bytes);
            if (arrivals.control.size() < UdReceiver::batch) break;
        }
        // Reap sends only when idle: received packets are more urgent, and send() reaps when it needs room.
        if (arrivals.datagrams.empty()) sender_.reap();
        return {.received = arrivals.datagrams, .copied = initiator_.poll()};
    }

    Duration arm() noexcept override {
        channel_.drain();
        receiver_.arm();
        const Duration wait = has_rdma_ ? initiator_.arm() : forever;
        return sender_.take_refusal() ? std::min(wait, full_queue_wait) : wait;
    }

    int descriptor() const noexcept override { return channel_.descriptor(); }
    Rdma* rdma() noexcept override { return has_rdma_ ? this : nullptr; }

    std::map<std::string, std::uint64_t> counters() const override {
        std::map<std::string, std::uint64_t> all;
        receiver_.add_counters(all);
        sender_.add_counters(all);
        registrations_.add_counters(all);
        responder_.add_counters(all);
        initiator_.add_counters(all);
        return all;
    }

private:
    const RdmaTraits& rdma_traits() const noexcept override { return rdma_traits_; }

    std::optional<Window> expose(Route route, LocalBuffer buffer, Access access) noexcept override {
        return responder_.expose(route, buffer, access);
    }

    bool revoke(const Window& window, Revocation why, std::uint64_t cookie) noexcept override {
        return responder_.revoke(window, why, cookie);
    }

    Status read(Route route, LocalBuffer sink, RemoteSpot source, std::uint64_t cookie) noexcept override {
        return copy(route, {IBV_WR_RDMA_READ, sink, source, cookie});
    }

    Status write(Route route, LocalBuffer source, RemoteSpot sink, std::uint64_t cookie) noexcept override {
        return copy(route, {IBV_WR_RDMA_WRITE, source, sink, cookie});
    }

    Status copy(Route route, const RcInitiator::Request& request) {
        if (request.local.bytes.empty()) return Status::invalid_argument;
        if (request.local.bytes.size() > port_.attributes().max_msg_sz) return Status::too_large;
        return initiator_.start(route, request);
    }

    void on_control(ConstBytes bytes) {
        const auto handshake = Handshake::decode(bytes);
        if (!handshake) return;
        if (handshake->step == Handshake::request) {
            responder_.on_request(*handshake);
        } else {
            initiator_.on_answer(*handshake);
        }
    }

    HcaPort port_;
    Channel channel_;
    UdReceiver receiver_;
    UdSender sender_;
    Registrations registrations_;
    RcResponder responder_;
    RcInitiator initiator_;
    const UdAddress address_;
    const Traits traits_;
    const RdmaTraits rdma_traits_;
    const bool has_rdma_;
};

}  // namespace

std::unique_ptr<Link> open_link(const Adapter& adapter, const Options& options) {
    return std::make_unique<VerbsLink>(adapter, options, random_qkey());
}

}  // namespace braid::verbs
