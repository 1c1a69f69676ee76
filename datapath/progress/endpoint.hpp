#pragma once

#include "datapath/message/engine.hpp"
#include "datapath/progress/table.hpp"
#include "datapath/progress/waitable.hpp"

namespace braid::progress {

/// An endpoint's links and the engine that runs over them.
class Endpoint {
public:
    /// The queues and counters that it reports to. It keeps them alive.
    struct Bindings {
        message::Outlets outlets;
        std::vector<std::shared_ptr<Waitable>> holds;
    };

    /// Throws Error.
    Endpoint(std::shared_ptr<Table> table, Bindings bindings, const EndpointOptions& options);
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint() = default;

    Domain& domain() const { return domain_; }
    const Table& table() const { return *table_; }
    const driver::Address& address() const { return address_; }

    // These pass the gate themselves.
    Status flush(PeerId id, Timeout timeout);
    std::vector<Failure> close(Timeout linger);
    Statistics statistics() const;
    std::vector<PeerStatistics> peer_statistics() const;

    // The rest is for callers inside the gate.

    /// Null once close() has begun.
    message::Engine* engine_if_open() const { return open_engine_; }
    /// For as long as the endpoint is in its domain's list.
    message::Engine& engine() const { return *engine_; }
    std::span<const session::Port> ports() const { return ports_; }
    Statistics collect_statistics() const;

    /// One pass. True if anything happened. Unless it is thorough, links that lead to no peer may be skipped.
    bool poll(bool thorough);
    Duration arm();
    Time deadline();

private:
    bool poll_port(session::Port& port, bool may_delay_acks);
    bool do_chores(bool thorough);
    void log_totals() const;

    Domain& domain_;
    message::Engine* open_engine_ = nullptr;
    std::shared_ptr<Table> table_;
    Bindings bindings_;
    std::vector<session::Port> ports_;
    driver::Address address_;
    std::unique_ptr<message::Engine> engine_;
    bool skips_idle_links_ = false;
    int busy_passes_ = 0;
    Time idle_links_polled_at_{};
    Statistics final_statistics_;
};

}  // namespace braid::progress
