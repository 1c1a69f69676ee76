// A simulated transport like shared memory. It uses every freedom that driver/transport.hpp allows, and
// checks that the message layer keeps its side of that contract.
#pragma once

#include <map>
#include <memory>

#include "driver/transport.hpp"
#include "tests/sim/attachment.hpp"
#include "tests/sim/local_connection.hpp"

namespace braid::sim {

class LocalTransport final : public driver::LocalTransport, public Attachment {
public:
    LocalTransport(Fabric& fabric, AttachmentOwner& owner, Station station, std::uint64_t id);
    ~LocalTransport() override { shut_down(); }

    std::unique_ptr<driver::LocalConnector> attach(const driver::Address& self,
                                                   driver::Acceptor& acceptor) override;
    bool poll() noexcept override;
    void arm() noexcept override { armed_ = true; }
    Time deadline() noexcept override { return retry_at_; }
    void list_descriptors(std::vector<int>& /*descriptors*/) const override {}

    bool has_events() const override { return signalled_ || !copies_ended_.empty(); }
    std::size_t open_routes() const override;
    std::optional<Station> destination(driver::Route route) const override;

    std::uint64_t id() const { return id_; }

private:
    friend class LocalConnection;
    class Connector;

    void on_unplugged() override;
    LocalConnection& add(const std::shared_ptr<LocalEndpoint>& endpoint, const driver::Address& peer);
    LocalConnection& connect(const std::shared_ptr<LocalEndpoint>& endpoint, const driver::Address& peer);
    Status join(LocalConnection& opened);
    void turn_away(const LocalEndpoint& endpoint);
    /// Some connection has work for the next poll.
    void wake();
    /// Some connection has work that it could not do, and no signal will follow.
    void retry_soon();

    std::uint64_t id_;
    std::map<std::uint64_t, std::shared_ptr<LocalEndpoint>> endpoints_;  ///< By incarnation.
    /// By route, oldest first. Those that have ended stay, so that a late call on one is caught.
    std::vector<std::unique_ptr<LocalConnection>> connections_;
    Time retry_at_ = never;
    bool signalled_ = false;
    bool polling_ = false;
};

}  // namespace braid::sim
