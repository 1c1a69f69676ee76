// How rings join and leave an Inbox.
#include <cerrno>

#include "driver/log.hpp"
#include "driver/shm/errors.hpp"
#include "driver/shm/inbox.hpp"
#include "driver/shm/shared.hpp"

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// The kernel's usual cap on a listener's queue, and one more for what arrives meanwhile.
constexpr int max_accepts = 4096 + 1;
// More than a socket's buffer holds.
constexpr int max_notes = 1024;

}  // namespace

Inbox::Inbox(std::uint64_t incarnation, Watch& watch, Observer& observer)
    : watch_(watch),
      observer_(observer),
      doorbell_memory_(create_memory("braid-doorbell", sizeof(Doorbell))) {
    if (doorbell_memory_) doorbell_ = map_as<Doorbell>(doorbell_memory_.get());
    if (!doorbell_) throw_system_error("make shared memory");
    listener_ = Socket::listen(incarnation);
    if (!listener_ || !watch_.add(listener_.get(), {Source::Kind::listener})) {
        throw_system_error("listen for local peers");
    }
    watched_.reserve(max_watched);
}

void Inbox::admit() try {
    for (std::size_t id = 0; id < inbounds_.bound(); ++id) {
        Inbound* inbound = inbounds_.find(id);
        if (inbound != nullptr && inbound->phase == Phase::arriving) read_notes(id);
    }
    for (int accepted = 0; accepted < max_accepts; ++accepted) {
        // Allocated first, so that a lack of memory leaves the connection queued.
        if (called_.capacity() <= inbounds_.count()) called_.reserve(2 * inbounds_.count() + 1);
        auto arrival = std::make_unique<Inbound>();
        arrival->socket = listener_.accept();
        if (!arrival->socket) {
            if (errno != EAGAIN) starve(errno);
            return;
        }
        if (arrival->socket.own_users_peer()) {
            read_notes(inbounds_.add(std::move(arrival)).id);
        } else if (++strangers_ == 1) {
            logf(LogLevel::warn, "shm: refused a process of another user");
        }
    }
    starve(EAGAIN);
} catch (const std::bad_alloc&) {
    starve(ENOMEM);
}

void Inbox::starve(int error) {
    if (starved_at_ == Time{}) log_system_error("accept a local peer yet", error);
    starved_ = true;
    starved_at_ = std::chrono::steady_clock::now();
}

void Inbox::retry_if_starved() {
    if (!starved_ || std::chrono::steady_clock::now() - starved_at_ < 5ms) return;
    starved_ = false;
    admit();
}

void Inbox::greet(Inbound& inbound) try {
    const Source source{Source::Kind::inbound, inbound.id};
    if (!watch_.add(inbound.socket.get(), source) && errno != EEXIST) return starve(errno);

    Note hello;
    Descriptor memory;
    const Socket::Heard heard = inbound.socket.peek(hello, memory);
    if (heard == Socket::Heard::nothing) return;
    if (heard == Socket::Heard::no_room) return starve(EMFILE);
    if (heard == Socket::Heard::end || hello.kind != Note::Kind::hello) return forget(inbound);
    inbound.segment = map_as<Segment>(memory.get());
    if (!inbound.segment) return errno == ENOMEM ? starve(errno) : forget(inbound);

    by_peer_[hello.value] = &inbound;
    inbound.peer = hello.value;
    inbound.ring = RingReader(*inbound.segment);
    inbound.phase = Phase::idle;
    // If this fails, the sender makes do with notes.
    inbound.socket.send({Note::Kind::welcome, inbound.id % doorbell_bits}, doorbell_memory_.get());
    inbound.segment->attention.exchange(Attention::doorbell);
    call(inbound);
} catch (const std::bad_alloc&) {
    starve(ENOMEM);
}

void Inbox::read_notes(std::uint32_t id) {
    Inbound* inbound = inbounds_.find(id);
    if (inbound != nullptr && inbound->phase == Phase::arriving) greet(*inbound);
    inbound = inbounds_.find(id);
    if (inbound == nullptr || inbound->phase == Phase::arriving) return;

    Note note;
    Socket::Heard heard = Socket::Heard::note;
    for (int i = 0; i < max_notes && heard == Socket::Heard::note; ++i) {
        heard = inbound->socket.receive(note);
        if (heard == Socket::Heard::note && note.kind == Note::Kind::corrupt)
            observer_.on_corruption(inbound->peer);
    }
    if (watch_.is_armed()) announce_sleep();
    call(*inbound);
    if (heard == Socket::Heard::end) {
        inbound->hung_up = true;
        unwatch_finished(std::chrono::steady_clock::now());
    }
}

// Datagrams that were taken from it are still in use, so it goes at the next poll.
void Inbox::condemn(Inbound& inbound) {
    logf(LogLevel::error,
         "shm: the ring from {:016x} holds garbage; look for a stray write in either process", inbound.peer);
    inbound.corrupt = true;
    ++corrupt_rings_;
    polls_to_review_ = 1;
    inbound.socket.send({Note::Kind::corrupt});
    observer_.on_corruption(inbound.peer);
    watch_.request_poll();
}

void Inbox::forget(Inbound& inbound) {
    const auto found = by_peer_.find(inbound.peer);
    if (found != by_peer_.end() && found->second == &inbound) by_peer_.erase(found);
    inbounds_.remove(inbound);
}

std::shared_ptr<Segment> Inbox::segment_of(std::uint64_t peer) const {
    const auto found = by_peer_.find(peer);
    return found == by_peer_.end() || found->second->corrupt ? nullptr : found->second->segment;
}

void Inbox::count(std::map<std::string, std::uint64_t>& counters) const {
    counters["rings_in"] = inbounds_.count();
    counters["rings_watched"] = watched_.size();
    counters["rings_corrupt"] = corrupt_rings_;
    counters["strangers_refused"] = strangers_;
}

}  // namespace braid::driver::shm
