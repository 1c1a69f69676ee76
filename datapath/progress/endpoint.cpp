// Opening, flushing and closing an endpoint.

#include "datapath/progress/endpoint.hpp"

#include "datapath/net/steering.hpp"
#include "driver/log.hpp"

namespace braid::progress {
namespace {

void check(const EndpointOptions& options) {
    if (options.transmit_depth == 0 || options.transmit_depth > max_transmit_depth) {
        throw Error(Status::invalid_argument, fmt::format("transmit_depth is {}; it must be from 1 to {}",
                                                          options.transmit_depth, max_transmit_depth));
    }
    if (options.contexts == 0 || options.contexts > max_contexts) {
        throw Error(Status::invalid_argument,
                    fmt::format("contexts is {}; it must be from 1 to {}", options.contexts, max_contexts));
    }
    if (options.share_port && !options.listen)
        throw Error(Status::invalid_argument, "share_port needs listen, which names the ip:port to share");
    if (options.listen && driver::unpack(*options.listen).home.family != driver::Family::ip) {
        throw Error(Status::invalid_argument, fmt::format("cannot listen on '{}'; give an ip:port, such as "
                                                          "10.0.0.1:7471",
                                                          options.listen->to_string()));
    }
}

}  // namespace

Endpoint::Endpoint(std::shared_ptr<Table> table, std::shared_ptr<SharedQueue> shared, Bindings bindings,
                   const EndpointOptions& options)
    : domain_(*table->domain),
      table_(std::move(table)),
      shared_(std::move(shared)),
      bindings_(std::move(bindings)),
      identity_(options.job_key.value_or(domain_.settings().job_key),
                {domain_.platform().random(), domain_.platform().random()}) {
    check(options);
    bindings_.queues.table = table_->id;
    const Domain::Entry entry(domain_);
    entry.require();
    try {
        open(options);
    } catch (...) {
        leave_domain();
        throw;
    }
}

void Endpoint::open(const EndpointOptions& options) {
    Transports& transports = domain_.transports();
    driver::Address& self = identity_.address;
    std::optional<driver::Locator> listen;
    if (options.listen) listen = driver::unpack(*options.listen).home;

    self.incarnation = transports.take_incarnation();
    driver::Selection devices = domain_.platform().select_devices(listen, self.incarnation);
    if (!options.shared_memory) {
        if (devices.links.empty())
            throw Error(Status::invalid_argument,
                        "shared memory is ruled out, and no other device is chosen");
        devices.open_local = nullptr;
    }
    if (options.share_port) net::share_port(devices, self.incarnation);
    network_ =
        std::make_unique<net::Connector>(transports.network(), devices, listen, identity_, network_acceptor_);
    const bool has_local = transports.open_local(devices, self.incarnation);
    if (has_local) {
        // Peers find shm by the address. Its link entry serves only for probes, and as the home if there is
        // no other link.
        if (identity_.links.size() < driver::max_links) {
            identity_.add_link(driver::shm_locator(self.incarnation), driver::max_local_datagram);
        }
        self.host = identity_.keyed_host(domain_.platform().host_id());
    }
    self.home = identity_.links.front().locator;
    if (has_local) local_ = transports.attach_local(self, local_acceptor_);

    const message::Engine::Shared shared{.book = table_->book,
                                         .receives = shared_ != nullptr ? &*shared_->receives : nullptr,
                                         .regions = domain_.regions(),
                                         .handles = domain_.handles(),
                                         .devices = domain_.devices(),
                                         .clock = transports.clock(),
                                         .timers = transports.timers(),
                                         .alarm = domain_.flush_alarm(),
                                         .peer_timeout = domain_.settings().peer_timeout};
    engine_ = std::make_unique<message::Engine>(options, bindings_.queues, shared);
    engine_->connections().use({local_.get(), network_.get(), self.host});
    engine_->stager().use(*network_);
    domain_.add(*this);
    open_engine_ = engine_.get();
    if (domain_.regions().on_devices().all().empty()) host_only_engine_ = open_engine_;
}

void Endpoint::leave_domain() {
    engine_.reset();
    local_.reset();
    network_.reset();
    domain_.transports().release(address().incarnation);
    domain_.remove(*this);
}

void Endpoint::on_datagram(ConstBytes bytes) noexcept {
    const auto question = net::parse_question(bytes, driver::Family::shm);
    if (!question) return;
    LinkStatistics uncounted;
    const net::ProbePacket answer = net::make_answer(
        identity_, *question, {.is_accepting = open_engine_ != nullptr, .mtu = driver::max_local_datagram},
        uncounted);
    local_->send_datagram(driver::shm_incarnation(question->head.reply_to), answer.head(), answer.padding);
}

// A ticket fixes which operations count, so later posts by other threads can neither end nor starve it.
Status Endpoint::flush(PeerId id, Timeout timeout) {
    const Domain::Entry entry(domain_);
    if (!entry || open_engine_ == nullptr) return Status::closed;
    if (engine_->contexts().has_lookups()) id = any_peer;  // A peer's contexts are peers of their own here.
    Status failure{};
    message::Peer* peer = id == any_peer ? nullptr : engine_->peers().resolve_own(id, failure);
    if (id != any_peer && peer == nullptr) return failure;

    message::Operations& operations = engine_->operations();
    message::FailureLog& failures = peer != nullptr ? peer->failures : operations.failures();
    const std::uint32_t known_failures = failures.flushed;
    const std::uint64_t ticket = operations.next_ticket();
    const auto is_over = [&] {
        if (open_engine_ == nullptr) return true;
        return peer != nullptr ? message::Operations::is_flushed(ticket, peer->carrier())
                               : operations.is_flushed(ticket);
    };

    if (peer != nullptr) ++peer->holds;
    const bool is_flushed = domain_.wait(timeout, is_over);
    if (open_engine_ == nullptr) return Status::closed;
    const Status result = failures.count == known_failures ? Status::ok : failures.latest;
    if (is_flushed) failures.flushed = failures.count;
    if (peer != nullptr && --peer->holds == 0 && peer->connection == nullptr) {
        engine_->peers().dispose_if_unused(*peer);
    }
    return is_flushed ? result : Status::timed_out;
}

// The former bindings are released after the domain lock, which their destructors take.
void Endpoint::bind(Bindings bindings) {
    const Domain::Entry entry(domain_);
    entry.require();
    if (open_engine_ == nullptr) throw Error(Status::closed, "the endpoint is closed");
    bindings.queues.report_unknown_senders = bindings_.queues.report_unknown_senders;
    bindings.queues.table = table_->id;
    if (!engine_->operations().rebind(bindings.queues))
        throw Error(Status::out_of_memory, "no memory for the completions of operations under way");
    std::swap(bindings, bindings_);

    // Only accesses that this end serves can be counted.
    if (bindings_.queues.remote_writes == nullptr && bindings_.queues.remote_reads == nullptr) return;
    while (memory::Region* region = open_engine_ != nullptr ? engine_->exports().any_region() : nullptr)
        domain_.end_one_sided_access(region->key);
}

void Endpoint::drain(braid::Endpoint::Direction direction, Timeout linger) {
    const Domain::Entry entry(domain_);
    if (!entry || open_engine_ == nullptr) return;
    const bool transmits = direction == braid::Endpoint::Direction::transmit;
    if (!transmits) engine_->receiver().cancel_all();
    const auto is_over = [&](bool resets) {
        return open_engine_ == nullptr || engine_->has_drained(transmits, resets);
    };
    if (!domain_.wait(linger, [&] { return is_over(false); }))
        domain_.wait(forever, [&] { return is_over(true); });
}

void Endpoint::close(Timeout linger, std::vector<Failure>* failures) {
    {
        const Domain::Entry entry(domain_);
        if (!entry || open_engine_ == nullptr) return;
        open_engine_ = host_only_engine_ = nullptr;
        network_->stop_accepting();
        if (local_ != nullptr) local_->stop_accepting();
        engine_->begin_close(failures);
        domain_.wait(linger, [&] { return engine_->continue_close(); });

        // Buffers go back only when no NIC or process can touch them, however long that takes.
        domain_.wait(forever, [&] { return engine_->end_close(); });
        try_to_grow([&] { final_statistics_ = collect_statistics(); });
        leave_domain();
    }
    domain_.forget_closed_descriptors();
    try_to_grow([&] { log_totals(); });
}

Statistics Endpoint::statistics() const {
    const Domain::Entry entry(domain_, Domain::Entry::Manner::quiet);
    return entry && engine_ != nullptr ? collect_statistics() : final_statistics_;
}

std::vector<PeerStatistics> Endpoint::peer_statistics() const {
    const Domain::Entry entry(domain_, Domain::Entry::Manner::quiet);
    return entry && engine_ != nullptr ? engine_->peer_statistics() : std::vector<PeerStatistics>{};
}

Statistics Endpoint::collect_statistics() const {
    Statistics statistics;
    network_->add_to(statistics);
    if (local_ != nullptr) local_->add_to(statistics);
    engine_->add_to(statistics);
    statistics.registrations = domain_.handles().statistics();
    return statistics;
}

void Endpoint::log_totals() const {
    if (!log_enabled(LogLevel::info)) return;
    for (const LinkStatistics& link : final_statistics_.links) {
        logf(LogLevel::info,
             "closed {}: {} sent {} bytes in {} packets ({} resent), received {} bytes in {} packets, rdma "
             "{} bytes",
             driver::to_string(address()), link.device, link.bytes_sent, link.packets_sent,
             link.packets_resent, link.bytes_received, link.packets_received,
             link.rdma_bytes_read + link.rdma_bytes_written);
    }
}

}  // namespace braid::progress
