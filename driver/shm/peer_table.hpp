// The transports that this one has met: exchanging segments with them, waking them, and noticing their end.
//
// The first few peers are watched through a pidfd. The others cost no descriptor: a sweep asks the kernel
// whether their sockets and processes still exist.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <unordered_map>

#include "driver/shm/listener.hpp"
#include "driver/shm/peer.hpp"

namespace braid::driver::shm {

enum class HelloResult : std::uint8_t {
    sent,
    later,    ///< The kernel or the peer is busy, or the peer is gone.
    blocked,  ///< By PeerTable::hello_error(), which may last.
    other_user,
};

class PeerTable : private Listener::Handler {
public:
    /// Makes this transport's segment and sockets. Throws Error.
    PeerTable(std::uint64_t own_id, EventSet& events);

    std::uint64_t own_id() const { return self_->id; }
    Segment& own_segment() const { return *self_->segment; }
    Directory& directory() { return directory_; }
    Listener& listener() { return listener_; }
    DatagramSocket& datagrams() { return datagrams_; }

    /// Throws std::bad_alloc.
    std::shared_ptr<Peer> find_or_add(std::uint64_t id);

    /// Sends a hello, with the segment if it is the first. If that fails and the peer is not gone, it is
    /// worth trying again at hello_time().
    HelloResult send_hello(Peer& peer, const ConnectRequest& request);
    Time hello_time(const Peer& peer) const;
    int hello_error() const { return hello_error_; }
    /// Only the first call logs.
    void warn_of_hello_error();

    struct Request {
        std::shared_ptr<Peer> peer;
        ConnectRequest request;
    };
    /// Those that hellos have brought, oldest first. Their peers' segments are mapped.
    std::deque<Request>& requests() { return requests_; }

    /// Sets a bit of the peer's doorbell, and wakes the peer if it sleeps.
    void ring(Peer& peer, unsigned bit);

    /// Asks the kernel whether the peer lives.
    void probe(Peer& peer);
    void check_processes();
    void check_closed_marks();

    bool needs_sweep() const { return !unwatched_.empty(); }
    /// Probes some of the peers that are not watched: those that `is_urgent` names, and others less often.
    void sweep(bool (*is_urgent)(Peer&));

    /// The next peer that has been mapped or has ended, so that its connections need service.
    Peer* take_changed() { return changed_.pop_front(); }
    bool has_changed() const { return !changed_.empty(); }
    /// Frees the peers that are gone and have nothing left to deliver.
    void collect();

    /// Tells every peer that this transport has closed.
    void announce_close();

    void count(std::map<std::string, std::uint64_t>& counters) const;

private:
    int on_hello(const Hello& hello, int memory, pid_t sender) noexcept override;
    HelloResult try_hello(Peer& peer, const Hello& hello);
    HelloResult result_of_hello_error() const;
    void wake(Peer& peer);
    void watch(Peer& peer);
    void end(Peer& peer, Status cause);
    void note_change(Peer& peer);

    EventSet& events_;
    PrivateDescriptor memory_;
    DatagramSocket datagrams_;
    Directory directory_;
    Listener listener_;

    List<Peer, Unwatched> unwatched_;
    List<Peer, Changed> changed_;
    std::shared_ptr<Peer> self_;
    std::unordered_map<std::uint64_t, std::shared_ptr<Peer>> peers_;
    std::vector<Peer*> watched_;
    std::vector<std::uint64_t> gone_;
    std::deque<Request> requests_;

    Backoff hello_backoff_;  ///< For refusals that any other hello would meet too.
    int hello_error_ = 0;    ///< The latest of those, as an errno.
    Time refused_since_ = never;
    bool has_warned_ = false;
    std::uint64_t sweeps_ = 0;
    std::uint64_t wakes_ = 0;
    std::uint64_t hellos_refused_ = 0;
};

}  // namespace braid::driver::shm
