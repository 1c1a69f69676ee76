// A link on a simulated network. It also checks that the datapath keeps its side of the Link contract.
#pragma once

#include <deque>
#include <set>
#include <vector>

#include "driver/link.hpp"
#include "tests/sim/attachment.hpp"

namespace braid::sim {

class Link final : public driver::Link, public Attachment {
public:
    Link(Fabric& fabric, AttachmentOwner& owner, Station station, std::uint32_t mtu);
    ~Link() override { shut_down(); }

    const driver::Traits& traits() const noexcept override { return traits_; }
    driver::Locator open_port(const std::optional<driver::Locator>& listen) override;
    void close_port(const driver::Locator& own) noexcept override;
    int affinity(const driver::Locator& remote) const noexcept override;
    Status connect(const driver::Locator& remote, std::uint32_t owner,
                   driver::Route& route) noexcept override;
    void disconnect(driver::Route route) noexcept override;
    std::size_t send(driver::Route route, std::span<const driver::Outgoing> batch) noexcept override;
    driver::Events poll() noexcept override;
    void keep(const driver::Incoming& datagram) noexcept override;
    void release(const driver::Incoming& datagram) noexcept override;
    Duration arm() noexcept override;
    int descriptor() const noexcept override { return -1; }
    driver::Rdma* rdma() noexcept override { return fabric_.options().rdma ? &rdma_ : nullptr; }

    bool has_events() const override;
    std::size_t open_routes() const override { return routes_.size() - free_routes_.size(); }
    std::optional<Station> destination(driver::Route route) const override;

    /// False if no receive slot is free.
    bool accept(Packet packet);
    bool accept_immediates(driver::Route route) override;
    bool on_immediate(driver::Route route, std::uint64_t window, std::uint32_t data,
                      std::uint32_t length) override;

private:
    struct RouteState {
        Place to;
        std::uint64_t serial = 0;  ///< Tells it from earlier routes with the same number. Zero if closed.
        std::uint32_t owner = 0;
        std::uint64_t last_earlier_window = 0;  ///< Windows up to this key are of earlier routes.
    };
    struct Report {
        driver::Route route = 0;
        driver::SendResult result;
    };

    void on_unplugged() override { arrived_.clear(); }
    bool has_ports() const { return traits_.locator.family == driver::Family::ip; }
    bool has_room();
    void transmit(driver::Route route, const driver::Outgoing& datagram);
    void on_report(driver::Route route, std::uint64_t serial, driver::SendResult result);
    void release_polled();

    driver::Traits traits_;
    std::shared_ptr<Link*> self_ = std::make_shared<Link*>(this);  ///< Packets outlive the link.
    bool refused_ = false;                                         ///< The owner waits for room.

    std::set<std::uint16_t> ports_{first_port};
    std::vector<RouteState> routes_;
    std::vector<driver::Route> free_routes_;
    std::uint64_t routes_made_ = 0;
    std::deque<Time> busy_slots_;  ///< When each send slot in use comes back.

    // Waiting for the next poll.
    std::deque<Packet> arrived_;
    std::vector<Report> reports_;

    std::vector<Packet> kept_;

    // What the last poll handed out.
    std::vector<Packet> polled_;
    std::vector<driver::Incoming> received_;
    std::vector<driver::SendResult> sent_;
    std::vector<driver::RdmaResult> copied_;
};

}  // namespace braid::sim
