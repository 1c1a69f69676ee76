#pragma once

#include <memory>
#include <vector>

#include "datapath/message/engine.hpp"
#include "datapath/progress/shared_queue.hpp"
#include "datapath/progress/table.hpp"
#include "datapath/progress/waitable.hpp"

namespace braid::progress {

/// An endpoint: its message layer, and its place on the domain's transports.
class Endpoint final {
public:
    /// The queues and counters that it reports to. It keeps them alive.
    struct Bindings {
        message::QueueBindings queues;
        std::vector<std::shared_ptr<Waitable>> holds;
    };

    /// Throws Error.
    Endpoint(std::shared_ptr<Table> table, std::shared_ptr<SharedQueue> shared, Bindings bindings,
             const EndpointOptions& options);
    /// An endpoint that was never open, and has no address.
    explicit Endpoint(Domain& domain) : domain_(domain), identity_({}, {}) {
        identity_.address = driver::unpack({});
    }
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint() = default;

    Domain& domain() const { return domain_; }
    const Table& table() const { return *table_; }
    const driver::Address& address() const { return identity_.address; }

    // These take the domain lock themselves.
    Status flush(PeerId id, Timeout timeout);
    /// Throws Error.
    void bind(Bindings bindings);
    void drain(braid::Endpoint::Direction direction, Timeout linger);
    /// If `failures` is null, failed operations are reported to their queues.
    void close(Timeout linger, std::vector<Failure>* failures);
    Statistics statistics() const;
    std::vector<PeerStatistics> peer_statistics() const;

    // The rest is for callers inside the domain lock.

    /// Null once close() has begun.
    message::Engine* engine_if_open() const { return open_engine_; }
    /// Also null once the domain has had device memory. Until then, no post has to check where its buffer is.
    message::Engine* engine_if_host_only() const { return host_only_engine_; }
    void expect_device_memory() { host_only_engine_ = nullptr; }
    /// For as long as the endpoint is in its domain's list.
    message::Engine& engine() const { return *engine_; }
    Statistics collect_statistics() const;

private:
    /// There is one for each transport, so that the engine knows which one a peer has come by.
    class Acceptor final : public driver::Acceptor {
    public:
        Acceptor(Endpoint& endpoint, message::Via via) : endpoint_(endpoint), via_(via) {}

        driver::Connection* connection_with(const driver::Address& peer) noexcept override {
            return endpoint_.engine_->connection_with(peer);
        }
        driver::ConnectionHandler* accept(const driver::Address& peer,
                                          driver::Connection& connection) noexcept override {
            return endpoint_.engine_->accept(peer, connection, via_);
        }
        void on_datagram(ConstBytes bytes) noexcept override { endpoint_.on_datagram(bytes); }

    private:
        Endpoint& endpoint_;
        message::Via via_;
    };

    void on_datagram(ConstBytes bytes) noexcept;

    void open(const EndpointOptions& options);
    void leave_domain();
    void log_totals() const;

    Domain& domain_;
    message::Engine* open_engine_ = nullptr;
    message::Engine* host_only_engine_ = nullptr;
    std::shared_ptr<Table> table_;
    std::shared_ptr<SharedQueue> shared_;
    Bindings bindings_;
    net::Identity identity_;
    Acceptor network_acceptor_{*this, message::Via::network};
    Acceptor local_acceptor_{*this, message::Via::local};
    std::unique_ptr<driver::Connector> network_;
    std::unique_ptr<driver::LocalConnector> local_;
    std::unique_ptr<message::Engine> engine_;
    Statistics final_statistics_;
};

}  // namespace braid::progress
