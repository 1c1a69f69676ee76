// The transport's event loop, and the connector that each endpoint holds.
#include "driver/shm/transport.hpp"

#include <bit>

#include "driver/shm/attach.hpp"
#include "driver/shm/poller.hpp"

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// A review reads the clock.
constexpr unsigned full_polls_per_review = 16;
constexpr unsigned services_per_poll = 16;
constexpr unsigned datagrams_per_poll = 64;
constexpr Duration sweep_interval = 100ms;
constexpr unsigned sweeps_per_discard = 10;
// How long to sleep on a copy: the peer may be stopped after it leaves a chunk and before it rings.
constexpr Duration copy_check_interval = 10ms;
constexpr Duration gpu_check_interval = 200us;

class ShmTransport final : public LocalTransport {
public:
    explicit ShmTransport(std::uint64_t id);
    ~ShmTransport() override;

    bool poll() noexcept override {
        if (events_.count_poll() || doorbell_.rung.load(std::memory_order_relaxed) != 0) [[unlikely]]
            return poll_fully();
        return poller_.poll();
    }

    void arm() noexcept override;
    Time deadline() noexcept override {
        return events_.is_armed() ? std::min(poller_.deadline(), copy_deadline_) : never;
    }
    void list_descriptors(std::vector<int>& descriptors) const override {
        descriptors.push_back(events_.descriptor());
    }
    std::unique_ptr<LocalConnector> attach(const Address& self, Acceptor& acceptor) override;

    ConnectionTable& connections() { return connections_; }
    Status send_datagram(std::uint64_t incarnation, ConstBytes head, ConstBytes body);
    LinkStatistics statistics_of(const LocalEndpoint& endpoint) const;
    bool is_in_forked_child() const { return !birthplace_.is_here(); }

private:
    bool poll_fully() noexcept;
    bool handle_events(bool is_armed);
    bool read_datagrams();
    void run_timers();
    void sweep();
    void answer_doorbell();
    bool service_connections();
    void set_timer();
    void announce_sleep();

    EventSet events_;
    PeerTable peers_;
    Doorbell& doorbell_;
    SendPools pools_;
    Services services_;
    Poller poller_;
    ConnectionTable connections_;
    Attach attach_;

    Time next_sweep_ = never;
    Time copy_deadline_ = never;
    std::uint64_t full_polls_ = 0;
    std::uint64_t sweeps_ = 0;
    std::uint64_t sleeps_ = 0;
    std::array<std::byte, max_local_datagram> datagram_space_{};
    Birthplace birthplace_;
};

class ShmConnector final : public LocalConnector {
public:
    ShmConnector(ShmTransport& transport, const Address& self, Acceptor& acceptor)
        : transport_(transport), endpoint_{self, acceptor} {
        transport_.connections().add_endpoint(endpoint_);
    }

    ~ShmConnector() override {
        if (!transport_.is_in_forked_child()) transport_.connections().remove_endpoint(endpoint_);
    }

    Connection* connect(const Address& peer, ConnectionHandler& handler) noexcept override {
        return transport_.connections().connect(endpoint_, peer, handler);
    }

    void stop_accepting() noexcept override {
        if (!transport_.is_in_forked_child()) transport_.connections().stop_accepting(endpoint_);
    }

    void add_to(Statistics& statistics) const override {
        statistics.links.push_back(transport_.statistics_of(endpoint_));
    }

    Status send_datagram(std::uint64_t incarnation, ConstBytes head, ConstBytes body) noexcept override {
        const Status status = transport_.send_datagram(incarnation, head, body);
        if (status != Status::ok) return status;
        ++endpoint_.statistics.packets_sent;
        endpoint_.statistics.bytes_sent += head.size() + body.size();
        return status;
    }

private:
    ShmTransport& transport_;
    LocalEndpoint endpoint_;
};

ShmTransport::ShmTransport(std::uint64_t id)
    : peers_(id, events_),
      doorbell_(peers_.own_segment().doorbell),
      pools_(peers_.own_segment()),
      services_{events_, peers_, pools_, poller_, connections_, attach_},
      poller_(events_),
      connections_(services_),
      attach_(peers_.own_segment(), events_, peers_, connections_) {}

ShmTransport::~ShmTransport() {
    if (is_in_forked_child()) return;
    attach_.withdraw_all();
    peers_.listener().shut_down();
    connections_.take_requests();
    for (const auto& connection : connections_.all()) {
        if (connection) connection->release_reader();
    }
    peers_.announce_close();
}

std::unique_ptr<LocalConnector> ShmTransport::attach(const Address& self, Acceptor& acceptor) {
    return std::make_unique<ShmConnector>(*this, self, acceptor);
}

[[gnu::noinline]] bool ShmTransport::poll_fully() noexcept {
    const bool was_armed = events_.disarm();
    // Cleared before shared memory is read, so that this poll does the read that the deadline asked for.
    if (poller_.deadline() != never && read_clock() >= poller_.deadline()) poller_.clear_deadline();

    bool found = handle_events(was_armed);
    answer_doorbell();
    connections_.assign_requests();
    found |= poller_.poll();
    if (++full_polls_ % full_polls_per_review == 0) poller_.review();
    found |= service_connections();
    // After the channels, so that it does not attach for units that wait in buffers.
    if (!attach_.is_idle()) found |= attach_.advance();
    peers_.collect();
    set_timer();

    // A caller that finds something arms again before it sleeps.
    const bool has_more = poller_.has_due() || peers_.has_changed() || events_.has_pending() ||
                          attach_.can_advance() || connections_.has_requests_due();
    found |= has_more;
    events_.end_full_poll(has_more || !attach_.is_idle(), was_armed && !found);
    if (was_armed && found) doorbell_.sleep.store(0, std::memory_order_relaxed);
    const Duration interval = attach_.awaits_gpu() ? gpu_check_interval : copy_check_interval;
    copy_deadline_ = events_.is_armed() && !attach_.is_idle() ? read_clock() + interval : never;
    return found;
}

bool ShmTransport::handle_events(bool is_armed) {
    events_.collect();
    if (!events_.has_pending()) return false;
    if (events_.take(Event::process_exit)) peers_.check_processes();
    if (events_.take(Event::hello)) peers_.listener().read_all();
    if (events_.take(Event::timer)) run_timers();
    if (!events_.take(Event::datagram)) return false;

    const bool found = read_datagrams();
    poller_.schedule_those_without_doorbell();
    if (is_armed) announce_sleep();
    return found;
}

bool ShmTransport::read_datagrams() {
    bool found = false;
    for (unsigned count = 0; count < datagrams_per_poll; ++count) {
        const auto datagram = peers_.datagrams().receive(datagram_space_);
        if (!datagram) return found;
        LocalEndpoint* endpoint = connections_.find_endpoint(datagram->to);
        if (endpoint == nullptr) continue;
        ++endpoint->statistics.packets_received;
        endpoint->statistics.bytes_received += datagram->bytes.size();
        endpoint->acceptor.on_datagram(datagram->bytes);
        found = true;
    }
    events_.repeat(Event::datagram);
    return found;
}

void ShmTransport::run_timers() {
    const Time now = read_clock();
    if (now >= peers_.listener().retry_time()) peers_.listener().read_all();
    poller_.schedule_delayed(now);
    if (now >= next_sweep_) sweep();
}

void ShmTransport::sweep() {
    next_sweep_ = never;
    peers_.sweep([](Peer& peer) {
        bool needs_probe = false;
        for (ShmConnection& connection : peer.connections) needs_probe |= connection.needs_probe();
        return needs_probe;
    });
    if (!pools_.needs_trim()) return;
    for (const auto& connection : connections_.all()) {
        if (connection) connection->trim();
    }
    pools_.is_ring_wanted = false;
    if (++sweeps_ % sweeps_per_discard == 0) pools_.discard_spare_buffers();
}

void ShmTransport::answer_doorbell() {
    if (doorbell_.rung.load(std::memory_order_relaxed) == 0) return;
    for (std::uint64_t bits = doorbell_.rung.exchange(0); bits != 0; bits &= bits - 1) {
        const unsigned bit = std::countr_zero(bits);
        if (bit == peer_closed_bit) peers_.check_closed_marks();
        if (bit >= connection_bits) continue;
        for (std::size_t index = bit; index < connections_.all().size(); index += connection_bits) {
            if (ShmConnection* connection = connections_.find(index)) poller_.schedule(*connection);
        }
    }
}

bool ShmTransport::service_connections() {
    while (const Peer* peer = peers_.take_changed()) {
        for (ShmConnection& connection : peer->connections) poller_.schedule(connection);
    }
    unsigned count = 0;
    for (; count < services_per_poll && poller_.has_due(); ++count) {
        ShmConnection& connection = *poller_.take_due();
        poller_.begin_service(connection);
        if (connection.service()) {
            poller_.end_service(connection);
        } else {
            connections_.destroy(connection);
        }
    }
    return count != 0;
}

void ShmTransport::set_timer() {
    if (!peers_.needs_sweep() && !pools_.needs_trim()) {
        next_sweep_ = never;
    } else if (next_sweep_ == never) {
        next_sweep_ = read_clock() + sweep_interval;
    }
    events_.set_timer(std::min(
        {next_sweep_, poller_.next_delayed(), peers_.listener().retry_time(), connections_.retry_time()}));
}

void ShmTransport::arm() noexcept {
    events_.disarm();  // So that what is scheduled here makes no system call.
    poller_.arm();
    events_.arm();
    announce_sleep();
}

// Peers send one wake-up for each number, so every wake-up that is read calls for a new one.
void ShmTransport::announce_sleep() {
    doorbell_.sleep.store(++sleeps_, std::memory_order_relaxed);
    // A peer that rings after this sees the number, and the next poll sees one that rang before.
    doorbell_.rung.fetch_or(0);
}

Status ShmTransport::send_datagram(std::uint64_t incarnation, ConstBytes head, ConstBytes body) {
    if (head.size() + body.size() > max_local_datagram) return Status::too_large;
    switch (peers_.datagrams().send(incarnation, head, body)) {
    case DatagramSocket::Sent::yes:
        return connections_.seems_closed(incarnation) ? Status::peer_closed : Status::ok;
    case DatagramSocket::Sent::nobody: return Status::peer_died;
    default: return Status::again;
    }
}

LinkStatistics ShmTransport::statistics_of(const LocalEndpoint& endpoint) const {
    LinkStatistics statistics = endpoint.statistics;
    std::uint64_t incoming = 0;
    for (const auto& connection : connections_.all()) {
        if (!connection) continue;
        if (connection->endpoint() == &endpoint) connection->add_to(statistics);
        if (connection->has_incoming_channel()) ++incoming;
    }
    statistics.driver = {{"aio", events_.uses_aio()},
                         {"rings_in", incoming},
                         {"rings_out", pools_.channels.in_use()},
                         {"rings_private", pools_.rings.in_use()},
                         {"rings_watched", poller_.watched_count()},
                         {"rings_corrupt", services_.corrupt_channels},
                         {"buffers_resident", pools_.buffers.resident()}};
    peers_.count(statistics.driver);
    attach_.count(statistics.driver);
    return statistics;
}

}  // namespace

std::unique_ptr<LocalTransport> open_transport(std::uint64_t id) {
    return std::make_unique<ShmTransport>(id);
}

}  // namespace braid::driver::shm
