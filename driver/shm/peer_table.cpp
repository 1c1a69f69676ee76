#include "driver/shm/peer_table.hpp"

#include <sys/syscall.h>

#include <bit>
#include <cerrno>

#include "driver/grow.hpp"
#include "driver/log.hpp"
#include "driver/shm/errors.hpp"
#include "driver/shm/shared.hpp"

namespace braid::driver::shm {
namespace {

constexpr std::size_t max_watched_processes = 4;
constexpr unsigned probes_per_sweep = 16;
// A peer that nothing waits for is probed only to free its memory.
constexpr unsigned sweeps_per_idle_probe = 20;
// Even while a large job starts, some hello gets through within this time.
constexpr Duration longest_start_up = std::chrono::seconds(5);

PrivateDescriptor open_process(pid_t pid) {
    return PrivateDescriptor([pid] { return static_cast<int>(syscall(SYS_pidfd_open, pid, 0)); });
}

// A child that was made without fork handlers keeps the sockets of its dead parent open.
bool has_exited(const Peer& peer) {
    if (peer.process) return is_readable(peer.process.get());
    if (peer.pid == 0) return false;
    const PrivateDescriptor process = open_process(peer.pid);
    return process ? is_readable(process.get()) : errno == ESRCH;
}

bool has_closed(const Peer& peer) {
    return peer.segment && peer.segment->closed.load() == peer.id;
}

// Whether it has a channel that no reader has found. The writer does not say whom that is for.
bool has_unmet_channel(const Segment& segment) {
    for (const Channel& channel : segment.channels) {
        // Channels are first used in order, and a look at the rest would allocate their pages.
        if (channel.state.load().generation == 0) return false;
        if (channel.attention.load() == Attention::unmet) return true;
    }
    return false;
}

}  // namespace

PeerTable::PeerTable(std::uint64_t own_id, EventSet& events)
    : events_(events),
      datagrams_(own_id),
      directory_(own_id),
      listener_(own_id, events, directory_, *this),
      self_(std::make_shared<Peer>(own_id)) {
    memory_ = create_memory("braid-segment", sizeof(Segment));
    if (memory_) self_->segment = map_as<Segment>(memory_.get());
    if (!self_->segment) throw_system_error("make shared memory");
    if (!events_.add(datagrams_.descriptor(), Event::datagram)) throw_system_error("watch for wake-ups");
    self_->pid = getpid();
    self_->is_introduced = true;
    watched_.reserve(max_watched_processes);
}

std::shared_ptr<Peer> PeerTable::find_or_add(std::uint64_t id) {
    if (id == own_id()) return self_;
    if (const auto found = peers_.find(id); found != peers_.end()) return found->second;
    gone_.reserve(std::bit_ceil(peers_.size() + 1));  // So that end() cannot fail.
    std::shared_ptr<Peer> peer = peers_.emplace(id, std::make_shared<Peer>(id)).first->second;
    unwatched_.push_back(*peer);
    events_.request_poll();  // To start the sweep.
    return peer;
}

HelloResult PeerTable::send_hello(Peer& peer, const ConnectRequest& request) {
    if (&peer == self_.get()) {
        if (try_to_grow([&] { requests_.push_back({self_, request}); })) return HelloResult::sent;
        peer.hello_backoff.fail();
        return HelloResult::later;
    }
    if (peer.is_gone() || peer.hello_backoff.is_waiting()) return HelloResult::later;
    if (hello_backoff_.is_waiting()) return result_of_hello_error();
    const HelloResult result = try_hello(peer, {own_id(), request});
    if (result != HelloResult::sent) return result;
    peer.is_introduced = true;
    peer.hello_backoff.reset();
    hello_backoff_.reset();
    refused_since_ = never;
    watch(peer);
    return result;
}

HelloResult PeerTable::try_hello(Peer& peer, const Hello& hello) {
    const Socket socket = Socket::connect(peer.id);
    if (socket) {
        const std::optional<pid_t> pid = socket.peer_of_user(geteuid());
        if (!pid) return HelloResult::other_user;
        peer.pid = *pid;
        if (socket.send(hello, peer.is_introduced ? -1 : memory_.get())) return HelloResult::sent;
    }
    const int error = errno;
    if (error == ECONNREFUSED) {
        // A transport that is closing refuses hellos, but may still be copying.
        probe(peer);
        if (peer.is_gone()) return HelloResult::later;
    }
    ++hellos_refused_;
    if (error == EAGAIN || error == EPIPE || error == ECONNRESET || error == ECONNREFUSED) {
        peer.hello_backoff.fail();
        return HelloResult::later;
    }
    hello_error_ = error;
    refused_since_ = std::min(refused_since_, read_clock());
    if (error == ETOOMANYREFS && hello_backoff_.is_longest()) warn_of_hello_error();
    hello_backoff_.fail();
    return result_of_hello_error();
}

// ETOOMANYREFS is usual while a large job starts: the user's sockets hold too many descriptors.
HelloResult PeerTable::result_of_hello_error() const {
    const bool is_passing = hello_error_ == ETOOMANYREFS && read_clock() - refused_since_ < longest_start_up;
    return is_passing ? HelloResult::later : HelloResult::blocked;
}

void PeerTable::warn_of_hello_error() {
    if (!std::exchange(has_warned_, true)) log_system_error("reach a local peer yet", hello_error_);
}

Time PeerTable::hello_time(const Peer& peer) const {
    return std::max(peer.hello_backoff.until(), hello_backoff_.until());
}

int PeerTable::on_hello(const Hello& hello, int memory, pid_t sender) noexcept try {
    if (hello.transport == own_id() || (memory < 0 && !peers_.contains(hello.transport))) return 0;
    const std::shared_ptr<Peer> peer = find_or_add(hello.transport);
    if (!peer->segment) {
        if (memory < 0) return 0;
        peer->segment = map_as<Segment>(memory);
        if (!peer->segment) {
            // Acknowledged frames may lie behind the hello, so keep it unless it can never be mapped.
            if (errno != EPROTO) return errno;
            logf(LogLevel::warn,
                 "shm: ignored {:016x}, whose memory is not a segment; run the same release of Braid in both",
                 peer->id);
            return 0;
        }
        peer->pid = sender;
        note_change(*peer);
        watch(*peer);
        if (has_closed(*peer)) end(*peer, Status::peer_closed);
    }
    if (hello.request.to == 0) return 0;
    requests_.push_back({peer, hello.request});
    events_.request_poll();
    return 0;
} catch (const std::bad_alloc&) {
    return ENOMEM;
}

void PeerTable::ring(Peer& peer, unsigned bit) {
    if (peer.is_gone()) return;
    if (peer.segment) {
        Doorbell& doorbell = peer.segment->doorbell;
        doorbell.rung.fetch_or(std::uint64_t{1} << bit);
        const std::uint64_t sleep = doorbell.sleep.load(std::memory_order_relaxed);
        if (sleep == 0 || std::exchange(peer.sleep_woken, sleep) == sleep) return;
    }
    wake(peer);
}

void PeerTable::wake(Peer& peer) {
    ++wakes_;
    // A full queue wakes the peer as well.
    const DatagramSocket::Sent sent = datagrams_.wake(peer.id);
    if (sent == DatagramSocket::Sent::nobody) return end(peer, Status::peer_died);
    peer.is_wake_owed = sent == DatagramSocket::Sent::no_resources;
    if (!peer.is_wake_owed || linked<Unwatched>(peer)) return;
    unwatched_.push_back(peer);
    events_.request_poll();
}

// Takes the peer out of the sweep if its end would be noticed anyway.
void PeerTable::watch(Peer& peer) {
    if (peer.is_gone() || peer.pid == 0) return;
    const bool is_this_process = peer.pid == self_->pid;
    if (!is_this_process && !peer.process && watched_.size() < max_watched_processes) {
        PrivateDescriptor process = open_process(peer.pid);
        if (process && events_.add(process.get(), Event::process_exit)) {
            peer.process = std::move(process);
            watched_.push_back(&peer);
        }
        // It may have ended already, and another process have its number.
        if (!datagrams_.exists(peer.id)) return end(peer, Status::peer_died);
    }
    // A transport that closes in a process that lives on says so in its segment. It can ring our doorbell
    // for that only if it has our segment.
    const bool would_tell_of_close = peer.segment && peer.is_introduced;
    if ((is_this_process || peer.process) && would_tell_of_close && !peer.is_wake_owed)
        unlink<Unwatched>(peer);
}

void PeerTable::probe(Peer& peer) {
    if (peer.is_gone() || &peer == self_.get()) return;
    if (has_closed(peer) || !datagrams_.exists(peer.id) || has_exited(peer)) end(peer, Status::peer_died);
}

void PeerTable::check_processes() {
    for (std::size_t i = watched_.size(); i-- > 0;) {
        if (has_exited(*watched_[i])) end(*watched_[i], Status::peer_died);
    }
}

void PeerTable::check_closed_marks() {
    for (const auto& [id, peer] : peers_) {
        if (has_closed(*peer)) end(*peer, Status::peer_closed);
    }
}

void PeerTable::sweep(bool (*is_urgent)(Peer&)) {
    ++sweeps_;
    std::array<Peer*, probes_per_sweep> chosen{};
    std::size_t count = 0;
    for (Peer& peer : unwatched_) {
        const bool is_due = sweeps_ - peer.sweep_probed >= sweeps_per_idle_probe;
        if (is_urgent(peer) || is_due || peer.is_wake_owed) chosen[count++] = &peer;
        if (count == chosen.size()) break;
    }
    for (Peer* peer : std::span(chosen).first(count)) {
        peer->sweep_probed = sweeps_;
        unlink<Unwatched>(*peer);
        unwatched_.push_back(*peer);
        if (peer->is_wake_owed) wake(*peer);
        probe(*peer);
        watch(*peer);
    }
}

void PeerTable::end(Peer& peer, Status cause) {
    if (peer.is_gone()) return;
    peer.end = has_closed(peer) ? Status::peer_closed : cause;
    peer.process = {};
    std::erase(watched_, &peer);
    unlink<Unwatched>(peer);
    gone_.push_back(peer.id);
    note_change(peer);
}

void PeerTable::note_change(Peer& peer) {
    if (!linked<Changed>(peer)) changed_.push_back(peer);
    events_.request_poll();
}

void PeerTable::collect() {
    const auto is_unused = [this](std::uint64_t id) { return peers_.at(id)->connections.empty(); };
    if (std::ranges::none_of(gone_, is_unused)) return;

    // A hello of such a peer may still be queued, and needs its segment if it offers a channel. The other
    // segments must go even then: the hellos may be waiting for their address space.
    const bool are_hellos_left = !listener_.read_all() || !requests_.empty();
    const auto may_have_offer = [&](std::uint64_t id) {
        const Peer& peer = *peers_.at(id);
        return are_hellos_left && (!peer.segment || has_unmet_channel(*peer.segment));
    };
    std::erase_if(gone_, [&](std::uint64_t id) {
        if (!is_unused(id) || may_have_offer(id)) return false;
        peers_.erase(id);
        return true;
    });
}

void PeerTable::announce_close() {
    own_segment().closed.store(own_id());
    for (const auto& [id, peer] : peers_) {
        if (peer->is_introduced) ring(*peer, peer_closed_bit);
    }
}

void PeerTable::count(std::map<std::string, std::uint64_t>& counters) const {
    counters["segments_mapped"] =
        std::ranges::count_if(peers_, [](const auto& entry) { return entry.second->segment != nullptr; });
    counters["wakes_sent"] = wakes_;
    counters["hellos_refused"] = hellos_refused_;
    counters["strangers_refused"] = listener_.strangers();
}

}  // namespace braid::driver::shm
