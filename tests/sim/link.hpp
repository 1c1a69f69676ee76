// A link on a simulated fabric. It also checks that the datapath keeps its side of the Link contract.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "driver/link.hpp"
#include "tests/sim/fabric.hpp"
#include "tests/sim/rdma.hpp"

namespace braid::sim {

/// What a link tells the process that has opened it.
class LinkOwner {
public:
    /// poll() or send() can now do something. `armed`: a sleeper would be woken.
    virtual void on_link_ready(bool armed) = 0;
    /// A packet went in or out.
    virtual void on_link_used() = 0;
    virtual void on_link_closed(Link& link) = 0;

protected:
    ~LinkOwner() = default;
};

class Link final : public driver::Link {
public:
    Link(Fabric& fabric, LinkOwner& owner, Station station, std::uint32_t mtu, std::uint64_t incarnation);
    ~Link() override;

    const driver::Traits& traits() const noexcept override { return traits_; }
    int affinity(const driver::Locator& remote) const noexcept override;
    Status connect(const driver::Locator& remote, std::uint32_t owner,
                   driver::Route& route) noexcept override;
    void disconnect(driver::Route route) noexcept override;
    std::size_t send(driver::Route route, std::span<const driver::Outgoing> batch) noexcept override;
    std::byte* reserve(driver::Route route, std::size_t size) noexcept override;
    void commit(driver::Route route, std::size_t size) noexcept override;
    driver::Events poll() noexcept override;
    Duration arm() noexcept override;
    int descriptor() const noexcept override { return -1; }
    driver::Rdma* rdma() noexcept override { return fabric_.options().rdma ? &rdma_ : nullptr; }

    Station station() const { return station_; }
    bool has_events() const;
    bool is_armed() const { return armed_; }
    std::size_t open_routes() const { return routes_.size() - free_routes_.size(); }
    /// Where an open route leads. Using any other route fails the test.
    std::optional<Station> destination(driver::Route route) const;

    /// The process dies: from now on nothing goes in or out.
    void unplug();
    bool is_plugged() const { return plugged_; }

    /// False if no receive slot is free.
    bool accept(Packet packet);
    void on_peer_gone(Station station);
    void on_copy_ended(driver::RdmaResult result);

private:
    struct RouteState {
        Station to = 0;
        std::uint32_t owner = 0;
        std::uint64_t serial = 0;  ///< Tells it from earlier routes with the same number. Zero if closed.
        std::size_t unread = 0;    ///< On a local link: packets that the peer has not polled yet.
        bool peer_gone = false;
        bool failure_reported = false;
    };
    struct Fate {
        driver::Route route = 0;
        driver::SendResult result;
    };

    bool is_local() const { return traits_.reliability == driver::Reliability::local; }
    bool has_room(const RouteState& route);
    void transmit(driver::Route route, const driver::Outgoing& datagram);
    void on_report(driver::Route route, std::uint64_t serial, driver::SendResult result);
    void collect_failures();
    void release_polled();
    void signal();

    Fabric& fabric_;
    LinkOwner& owner_;
    Station station_;
    driver::Traits traits_;
    Agenda agenda_;
    Rdma rdma_;
    std::shared_ptr<Link*> self_ = std::make_shared<Link*>(this);  ///< Packets outlive the link.
    bool plugged_ = true;
    bool armed_ = false;
    bool refused_ = false;  ///< The owner waits for room.
    bool failures_due_ = false;

    std::vector<RouteState> routes_;
    std::vector<driver::Route> free_routes_;
    std::uint64_t routes_made_ = 0;
    std::deque<Time> busy_slots_;  ///< When each send slot in use comes back.
    std::vector<std::byte> reserved_;

    // Waiting for the next poll.
    std::deque<Packet> arrived_;
    std::vector<Fate> fates_;
    std::vector<driver::RdmaResult> copies_ended_;

    // What the last poll handed out.
    std::vector<Packet> polled_;
    std::vector<driver::Incoming> received_;
    std::vector<driver::SendResult> sent_;
    std::vector<driver::RdmaResult> copied_;
    std::vector<driver::RouteFailure> failed_;
};

}  // namespace braid::sim
