// A transport's endpoints and connections, and which connection a peer's request belongs to.
#pragma once

#include <unordered_map>

#include "driver/shm/connection.hpp"
#include "driver/shm/peer_table.hpp"

namespace braid::driver::shm {

class ConnectionTable {
public:
    explicit ConnectionTable(Services& services) : services_(services) {}

    /// Throws Error.
    void add_endpoint(LocalEndpoint& endpoint);
    void stop_accepting(LocalEndpoint& endpoint);
    void remove_endpoint(LocalEndpoint& endpoint);
    /// Null unless it is accepting.
    LocalEndpoint* find_endpoint(std::uint64_t incarnation) const;
    bool seems_closed(std::uint64_t incarnation) const;

    /// Null for lack of memory.
    ShmConnection* connect(LocalEndpoint& endpoint, const Address& remote,
                           ConnectionHandler& handler) noexcept;

    /// Gives the requests that have been read to connections. True if none is left.
    bool assign_requests() noexcept;
    /// Likewise, for all that peers have sent.
    bool take_requests() noexcept;
    /// When assign_requests() is due again, after it has failed.
    Time retry_time() const { return is_starved_ ? backoff_.until() : never; }
    bool has_requests_due() const { return !is_starved_ && !services_.peers.requests().empty(); }

    ShmConnection* find(std::size_t index) const { return index < all_.size() ? all_[index].get() : nullptr; }
    /// By index, with nulls.
    const std::vector<std::unique_ptr<ShmConnection>>& all() const { return all_; }
    /// The oldest connection of the two endpoints that has not finished.
    static ShmConnection* first_between(const Peer& peer, std::uint64_t local, std::uint64_t remote);
    void destroy(const ShmConnection& connection) { all_[connection.index()] = nullptr; }

private:
    ShmConnection& create(LocalEndpoint& endpoint, std::shared_ptr<Peer> peer, const Address& remote);
    /// False if it has to be called again.
    bool try_assign(const std::shared_ptr<Peer>& peer, const ConnectRequest& request);
    void assign(const std::shared_ptr<Peer>& peer, const ConnectRequest& request);
    void refuse(Peer& peer, std::uint32_t index, Status cause);
    std::shared_ptr<Peer> unreachable_peer(const Address& remote);

    Services& services_;
    std::unordered_map<std::uint64_t, LocalEndpoint*> endpoints_;
    std::vector<std::unique_ptr<ShmConnection>> all_;
    Backoff backoff_;
    bool is_starved_ = false;
    bool has_warned_of_memory_ = false;
    bool has_warned_of_version_ = false;
};

}  // namespace braid::driver::shm
