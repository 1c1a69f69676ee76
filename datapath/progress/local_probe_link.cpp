#include "datapath/progress/local_probe_link.hpp"

#include <utility>

namespace braid::progress {
namespace {

using namespace driver;

class LocalProbeLink final : public Link, Acceptor {
public:
    LocalProbeLink(std::unique_ptr<LocalTransport> transport, const driver::Address& self, TimeSource& clock)
        : transport_(std::move(transport)),
          connector_(transport_->attach(self, *this)),
          clock_(clock),
          traits_{.device = "shm", .locator = self.home, .mtu = max_local_datagram} {
        // No stop_accepting(): that would stop the answers too. No peer connects to a prober.
        transport_->list_descriptors(descriptors_);
    }

    const Traits& traits() const noexcept override { return traits_; }
    int descriptor() const noexcept override { return descriptors_.empty() ? -1 : descriptors_.front(); }

    Status connect(const Locator& remote, std::uint32_t owner, Route& route) noexcept override {
        route = peers_.size();
        peers_.push_back({shm_incarnation(remote), owner});
        return Status::ok;
    }

    void disconnect(Route /*route*/) noexcept override {}

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        const Status status =
            connector_->send_datagram(peers_[route].incarnation, batch[0].head, batch[0].body);
        if (status == Status::again) return 0;
        if (status != Status::ok) failures_.push_back({route, peers_[route].owner, status});
        return 1;
    }

    Events poll() noexcept override {
        arrived_.clear();
        received_.clear();
        transport_->poll();
        for (const std::vector<std::byte>& bytes : arrived_) received_.push_back({bytes});
        failed_ = std::exchange(failures_, {});
        return {.received = received_, .failed = failed_};
    }

    Duration arm() noexcept override {
        transport_->arm();
        return transport_->deadline() == never ? forever : transport_->deadline() - clock_.now();
    }

    std::map<std::string, std::uint64_t> counters() const override {
        Statistics statistics;
        connector_->add_to(statistics);
        return statistics.links.front().driver;
    }

private:
    struct Peer {
        std::uint64_t incarnation = 0;
        std::uint32_t owner = 0;
    };

    Connection* connection_with(const driver::Address& /*peer*/) noexcept override { return nullptr; }
    ConnectionHandler* accept(const driver::Address& /*peer*/, Connection& /*connection*/) noexcept override {
        return nullptr;
    }
    void on_datagram(ConstBytes bytes) noexcept override {
        arrived_.emplace_back(bytes.begin(), bytes.end());
    }

    std::unique_ptr<LocalTransport> transport_;
    std::unique_ptr<LocalConnector> connector_;
    TimeSource& clock_;
    Traits traits_;
    std::vector<int> descriptors_;
    std::vector<Peer> peers_;
    std::vector<std::vector<std::byte>> arrived_;
    std::vector<Incoming> received_;
    std::vector<RouteFailure> failures_;
    std::vector<RouteFailure> failed_;
};

}  // namespace

std::unique_ptr<Link> local_probe_link(std::unique_ptr<LocalTransport> transport, const driver::Address& self,
                                       TimeSource& clock) {
    return std::make_unique<LocalProbeLink>(std::move(transport), self, clock);
}

}  // namespace braid::progress
