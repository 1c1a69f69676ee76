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

// A UD send completes within microseconds, which is not worth an interrupt.
constexpr Duration send_wait = 50us;
// arm() checks the port at most this often.
constexpr Duration port_check_interval = 100ms;
constexpr std::size_t revokes_per_poll = 16;

constexpr Duration hardware_jitter = 8us;
// On Soft-RoCE a packet waits for the scheduler at both ends: a few time slices on a busy host.
constexpr Duration software_jitter = 20ms;

// Random, to keep out packets for an earlier holder of the queue pair's number. With its top bit set a qkey
// is privileged.
std::uint32_t random_qkey() {
    return arc4random_uniform(INT32_MAX) + 1;
}

RdmaTraits rdma_traits_of(const HcaPort& port) {
    // Transfers are cut into pieces, so that registering one overlaps with copying the previous one.
    // Soft-RoCE gets smaller pieces, because after a lost packet it resends the rest of the piece.
    const std::uint64_t piece = port.is_software() ? 256 << 10 : 16 << 20;
    return {.can_read = true,
            .can_write = true,
            .max_size = std::min<std::uint64_t>(piece, port.attributes().max_msg_sz),
            .reaches_gpus = port.context().registers_gpus()};
}

class VerbsLink final : public Link, Rdma {
public:
    VerbsLink(const Adapter& adapter, const Options& options, std::uint32_t qkey)
        : port_(adapter, options),
          channel_(port_.context()),
          receiver_(port_, channel_, qkey),
          registrations_(port_.shared_context(), options.relaxed_ordering),
          sender_(port_, registrations_),
          responder_(port_, channel_, sender_, registrations_, qkey),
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
                  .max_window = UdReceiver::depth / 2 * port_.mtu(),
                  .sends_in_place = sender_.sends_in_place()},
          rdma_traits_(rdma_traits_of(port_)),
          has_rdma_(port_.rdma_obstacle() == nullptr) {
        received_.reserve(responder_.most_immediates() + UdReceiver::batch);
        copied_.reserve(RcInitiator::max_copies + revokes_per_poll);
    }

    const Traits& traits() const noexcept override { return traits_; }

    int affinity(const Locator& remote) const noexcept override {
        const auto address = UdAddress::from_locator(remote);
        return address ? verbs::affinity(address_, *address) : 0;
    }

    Status connect(const Locator& remote, std::uint32_t owner, Route& route) noexcept override {
        if (affinity(remote) == 0) return Status::unreachable;
        const Status status = sender_.connect(*UdAddress::from_locator(remote), owner, route);
        if (status == Status::unreachable) port_.check();  // Logs the cause, if the local port has failed.
        return status;
    }

    void disconnect(Route route) noexcept override {
        port_.check();  // If the peer timed out because the local port failed, this logs that.
        initiator_.disconnect(route);
        responder_.disconnect(route);
        sender_.disconnect(route);
    }

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        return sender_.send(route, batch);
    }

    bool borrows(Route route) const noexcept override { return sender_.borrows(route); }

    Events poll() noexcept override {
        UdReceiver::Arrivals arrivals;
        // The caller may sleep after an empty poll, so read on while a batch holds only RC handshakes.
        for (std::size_t seen = 0; seen < UdReceiver::depth; seen += UdReceiver::batch) {
            arrivals = receiver_.poll();
            for (const ConstBytes bytes : arrivals.control) on_control(bytes);
            if (arrivals.control.size() < UdReceiver::batch) break;
        }
        if (sender_.borrows()) {
            sender_.reap_borrowed();
        } else if (arrivals.datagrams.empty()) {
            sender_.reap();  // Received packets are more urgent, and send() reaps when it needs room.
        }

        Events events{.received = arrivals.datagrams, .copied = initiator_.poll()};
        if (responder_.needs_poll()) events.received = with_immediates(events.received);
        if (registrations_.is_revoking()) events.copied = with_revokes(events.copied);
        return events;
    }

    Duration arm() noexcept override {
        if (const Time now = std::chrono::steady_clock::now(); now >= next_port_check_) {
            next_port_check_ = now + port_check_interval;
            port_.check();
        }
        channel_.drain();
        Duration wait = receiver_.arm();
        responder_.arm();
        if (has_rdma_) wait = std::min(wait, initiator_.arm());
        const bool awaits_send = sender_.take_refusal() || sender_.borrows();
        return awaits_send || registrations_.is_revoking() ? std::min(wait, send_wait) : wait;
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
        return port_.is_usable() ? responder_.expose(route, buffer, access) : std::nullopt;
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

    bool accept_immediates(Route route) noexcept override { return responder_.accept_immediates(route); }

    Status write_with_immediate(Route route, LocalBuffer source, RemoteSpot sink, std::uint32_t data,
                                std::uint64_t cookie) noexcept override {
        return copy(route, {IBV_WR_RDMA_WRITE_WITH_IMM, source, sink, cookie, data});
    }

    Status copy(Route route, const RcInitiator::Request& request) {
        if (request.local.bytes.empty()) return Status::invalid_argument;
        if (request.local.bytes.size() > port_.attributes().max_msg_sz) return Status::too_large;
        return initiator_.start(route, request);
    }

    void on_control(ConstBytes bytes) {
        const auto handshake = Handshake::decode(bytes);
        if (!handshake) return;
        if (handshake->is_from_initiator()) {
            responder_.on_handshake(*handshake);
        } else {
            initiator_.on_answer(*handshake);
        }
    }

    // Immediates are polled after the datagrams and reported before them. So a datagram never overtakes a
    // write that had completed when it was sent.
    std::span<const Incoming> with_immediates(std::span<const Incoming> datagrams) {
        const std::span<const Immediate> immediates = responder_.poll();
        if (immediates.empty()) return datagrams;
        received_.clear();
        for (const Immediate& immediate : immediates) {
            received_.push_back({.bytes = std::as_bytes(std::span(&immediate, 1)), .is_immediate = true});
        }
        received_.insert(received_.end(), datagrams.begin(), datagrams.end());
        return received_;
    }

    std::span<const RdmaResult> with_revokes(std::span<const RdmaResult> copies) {
        copied_.assign(copies.begin(), copies.end());
        while (copied_.size() < copied_.capacity()) {
            const std::optional<RdmaResult> revoked = registrations_.take_revoked();
            if (!revoked) break;
            copied_.push_back(*revoked);
        }
        return copied_;
    }

    LinkPort port_;
    Channel channel_;
    UdReceiver receiver_;
    Registrations registrations_;
    UdSender sender_;
    RcResponder responder_;
    RcInitiator initiator_;
    const UdAddress address_;
    const Traits traits_;
    const RdmaTraits rdma_traits_;
    const bool has_rdma_;
    std::vector<Incoming> received_;
    std::vector<RdmaResult> copied_;
    Time next_port_check_{};
};

}  // namespace

std::unique_ptr<Link> open_link(const Adapter& adapter, const Options& options) {
    return std::make_unique<VerbsLink>(adapter, options, random_qkey());
}

}  // namespace braid::verbs
