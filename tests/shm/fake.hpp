// The shm transport with a fake message layer above it, which checks the contract of driver/transport.hpp.
#pragma once

#include <deque>
#include <functional>

#include "driver/transport.hpp"
#include "tests/support/hosts.hpp"

namespace braid::test {

class FakeEndpoint;

/// One connection's handler. Its frames are numbered from zero, and it checks each one that arrives.
class FakeHandler final : public driver::ConnectionHandler {
public:
    /// A frame's head holds its number, its size and the serial of the handler that sent it.
    static constexpr std::size_t head_size = 11;

    FakeHandler(FakeEndpoint& endpoint, const driver::Address& remote);

    bool try_send(std::size_t size = 19, std::uint8_t flags = 0);
    /// Sends so many frames with no poll, and expects each to be acknowledged at once.
    void send_now(std::uint32_t count, std::size_t size = 19);
    /// Polls until the transport has taken them.
    void send(std::uint32_t count = 1, std::size_t size = 19);
    /// How many frames the transport counts as acknowledged, or did when it closed.
    std::uint32_t acknowledged();
    bool is_closed() const { return cause != Status::ok; }

    const driver::Address peer;
    const std::uint32_t serial;
    driver::Connection* connection = nullptr;  ///< Null once it has closed.
    std::uint32_t sent = 0;
    std::uint32_t received = 0;
    std::uint32_t peer_serial = 0;
    std::size_t progress_calls = 0;
    bool is_established = false;
    bool awaits = false;
    Status cause = Status::ok;
    /// It takes no more bytes than this, as if memory had run out.
    std::size_t bytes_allowed = SIZE_MAX;
    std::function<void()> after_frame{};

private:
    std::size_t on_frames(ConstBytes frames) noexcept override;
    std::size_t on_early_frames(ConstBytes /*frames*/) noexcept override { return 0; }
    void on_progress() noexcept override;
    void on_established(const driver::Address& remote) noexcept override;
    void on_redirected(const driver::Address& /*remote*/) noexcept override { ADD_FAILURE(); }
    void on_closed(Status why) noexcept override;
    bool is_awaited() const noexcept override { return awaits; }
    void check(ConstBytes frame);

    FakeEndpoint& endpoint_;
    std::deque<driver::Position> unacknowledged_;
    std::vector<std::byte> partial_;
};

/// A transport, and the loop that drives it.
class FakeDomain {
public:
    FakeDomain();

    bool poll();
    /// Polls until the condition holds. run_hosts() bounds the wait.
    void poll_until(const std::function<bool()>& condition);
    /// Likewise, but sleeps whenever the transport allows it.
    void sleep_until(const std::function<bool()>& condition);
    /// Goes on until nothing happens, since the process may not have run in that time.
    void poll_for(Duration time);
    /// Polls until nothing happens, and arms the transport.
    void arm();
    /// Whether its descriptor becomes readable within that time.
    bool wakes_within(Duration time) const;

    const std::uint64_t id;
    std::unique_ptr<driver::LocalTransport> transport;
    std::uint64_t endpoints_made = 0;
    bool is_polling = false;
};

class FakeEndpoint final : public driver::Acceptor {
public:
    explicit FakeEndpoint(FakeDomain& owner, std::uint64_t host = 1);
    ~FakeEndpoint();

    /// The open connection with that peer, or a new one.
    FakeHandler& connect(const driver::Address& peer);
    /// Polls until it has had more than `index` connections, and returns that one.
    FakeHandler& await_connection(std::size_t index = 0);

    std::uint32_t received() const;
    LinkStatistics statistics() const;
    std::uint64_t counter(const char* name) const { return statistics().driver.at(name); }

    FakeDomain& domain;
    const driver::Address address;
    std::deque<FakeHandler> handlers;  ///< Oldest first, the closed ones too.
    std::vector<std::string> datagrams;
    bool accepts = true;
    std::unique_ptr<driver::LocalConnector> connector;

private:
    FakeHandler* open_handler(const driver::Address& peer);
    driver::Connection* connection_with(const driver::Address& peer) noexcept override;
    driver::ConnectionHandler* accept(const driver::Address& peer,
                                      driver::Connection& connection) noexcept override;
    void on_datagram(ConstBytes bytes) noexcept override;
};

/// A domain with one endpoint.
struct Station : FakeDomain {
    FakeEndpoint endpoint{*this};
};

/// A host's station, and the addresses of all the hosts' stations.
struct Rank : Station {
    explicit Rank(Host& host) : addresses(host.exchange(endpoint.address)) {}
    FakeHandler& to(int host) { return endpoint.connect(addresses[host]); }
    /// Both hosts call it, and have each other's segment afterwards.
    FakeHandler& meet(int host);

    std::vector<driver::Address> addresses;
};

/// A connection's Rdma, and the results of what is started through it.
class RdmaUser {
public:
    explicit RdmaUser(FakeHandler& handler);

    /// Returns where the window starts.
    driver::RemoteSpot expose(Bytes buffer, driver::Access access, driver::Window& window) const;
    bool revoke(const driver::Window& window);
    Status copy(driver::Access access, Bytes local, driver::RemoteSpot remote);

    struct Result {
        std::size_t call = 0;  ///< Counts the calls of revoke() and copy(), from zero.
        bool succeeded = false;
    };
    std::vector<Result> results;

private:
    struct Waiter final : driver::RdmaWaiter {
        Waiter(RdmaUser& owner, std::size_t number) : user(owner), call(number) {}
        void on_rdma_result(bool succeeded) noexcept override { user.results.push_back({call, succeeded}); }
        RdmaUser& user;
        std::size_t call;
    };

    std::uint64_t next_cookie() { return waiters_.emplace_back(*this, waiters_.size()).cookie(); }

    driver::RdmaRail rail_{};
    std::deque<Waiter> waiters_;
};

/// Polls the domains in turn until the condition holds.
void poll_all_until(std::initializer_list<FakeDomain*> domains, const std::function<bool()>& condition);

}  // namespace braid::test
