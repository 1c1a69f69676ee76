// Opening, flushing and closing an endpoint.

#include "datapath/progress/endpoint.hpp"

#include "driver/log.hpp"

namespace braid::progress {
namespace {

void check(const EndpointOptions& options) {
    if (options.transmit_depth == 0 || options.transmit_depth > max_transmit_depth) {
        throw Error(Status::invalid_argument, fmt::format("transmit_depth is {}; it must be from 1 to {}",
                                                          options.transmit_depth, max_transmit_depth));
    }
    if (options.listen && driver::unpack(*options.listen).home.family != driver::Family::ip) {
        throw Error(Status::invalid_argument, fmt::format("cannot listen on '{}'; give an ip:port, such as "
                                                          "10.0.0.1:7471",
                                                          options.listen->to_string()));
    }
}

}  // namespace

Endpoint::Endpoint(std::shared_ptr<Table> table, Bindings bindings, const EndpointOptions& options)
    : domain_(*table->domain), table_(std::move(table)), bindings_(std::move(bindings)) {
    check(options);
    Domain::Entry(domain_).require();
    Platform& platform = domain_.platform();
    const Settings& settings = domain_.settings();

    // Outside the gate: a device can take long to open, and the domain's other endpoints should not wait.
    driver::LinkRequest request{.incarnation = platform.random() | 1};
    if (options.listen) request.listen = driver::unpack(*options.listen).home;
    ports_ = session::make_ports(platform.open_links(request));
    skips_idle_links_ = ports_.size() > 1 && platform.spin_time() != Duration::zero();

    const std::string job_key = options.job_key.value_or(settings.job_key);
    address_ = {.home = ports_.front().traits.locator, .incarnation = request.incarnation};
    if (std::ranges::any_of(ports_,
                            [](const session::Port& port) { return port.family() == driver::Family::shm; })) {
        address_.host = session::Identity::keyed_host(platform.host_id(), job_key);
    }
    const session::Identity identity(address_, job_key, {platform.random(), platform.random()});
    const session::Policy policy{settings.peer_timeout, settings.progress == Progress::automatic};
    const message::Engine::Surroundings surroundings{table_->book, domain_.regions(), domain_.clock(),
                                                     bindings_.outlets};
    engine_ = std::make_unique<message::Engine>(ports_, identity, policy, options, surroundings);

    const Domain::Entry entry(domain_);
    for (const auto& [key, region] : domain_.regions()) {
        for (session::Port& port : ports_) {
            if (region->pinned && port.rdma != nullptr) port.rdma->pin(region->memory);
        }
    }
    domain_.add(*this);
    open_engine_ = engine_.get();
}

// A ticket fixes which operations count, so later posts by other threads can neither end nor starve it.
Status Endpoint::flush(PeerId id, Timeout timeout) {
    const Domain::Entry entry(domain_);
    if (!entry || open_engine_ == nullptr) return Status::closed;
    Status failure{};
    message::Peer* peer = id == any_peer ? nullptr : engine_->resolve(id, failure);
    if (id != any_peer && peer == nullptr) return failure;

    message::Ledger& ledger = engine_->ledger();
    message::FailureLog& failures = peer != nullptr ? peer->failures : ledger.failures();
    const std::uint32_t known_failures = failures.flushed;
    const std::uint64_t ticket = ledger.next_ticket();
    const auto is_over = [&] {
        if (open_engine_ == nullptr) return true;
        return peer != nullptr ? message::Ledger::is_flushed(ticket, *peer) : ledger.is_flushed(ticket);
    };

    if (peer != nullptr) ++peer->flushes;
    const bool is_flushed = domain_.wait(timeout, is_over);
    if (open_engine_ == nullptr) return Status::closed;
    if (peer != nullptr && --peer->flushes == 0 && !peer->is_open()) engine_->sessions().schedule(*peer);
    if (!is_flushed) return Status::timed_out;
    failures.flushed = failures.count;
    return failures.count == known_failures ? Status::ok : failures.latest;
}

std::vector<Failure> Endpoint::close(Timeout linger) {
    std::vector<Failure> failures;
    std::vector<session::Port> ports;
    {
        const Domain::Entry entry(domain_);
        if (!entry || open_engine_ == nullptr) return failures;
        open_engine_ = nullptr;
        engine_->begin_close(failures);
        domain_.wait(linger, [&] { return engine_->continue_close(); });
        engine_->end_close();
        // Buffers go back only when no NIC or process can touch them, however long that takes.
        domain_.wait(forever, [&] { return engine_->ledger().ops().size() == 0; });

        try_to_grow([&] { final_statistics_ = collect_statistics(); });
        domain_.remove(*this);
        engine_.reset();
        ports.swap(ports_);
    }
    ports.clear();
    domain_.forget_closed_descriptors();
    try_to_grow([&] { log_totals(); });
    return failures;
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
    for (const session::Port& port : ports_) {
        statistics.links.push_back(port.statistics);
        statistics.links.back().driver = port.link->counters();
    }
    engine_->add_to(statistics);
    return statistics;
}

void Endpoint::log_totals() const {
    if (!log_enabled(LogLevel::info)) return;
    for (const LinkStatistics& link : final_statistics_.links) {
        logf(LogLevel::info,
             "closed {}: {} sent {} bytes in {} packets ({} resent), received {} bytes in {} packets, rdma "
             "{} bytes",
             driver::to_string(address_), link.device, link.bytes_sent, link.packets_sent, link.packets_resent,
             link.bytes_received, link.packets_received, link.rdma_bytes_read + link.rdma_bytes_written);
    }
}

}  // namespace braid::progress
