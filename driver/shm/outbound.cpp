#include "driver/shm/outbound.hpp"

#include <poll.h>
#include <sys/syscall.h>

#include <cerrno>

#include "driver/log.hpp"
#include "driver/shm/errors.hpp"
#include "driver/shm/shared.hpp"

namespace braid::driver::shm {
namespace {

Status explain_failure(int error) {
    switch (error) {
    case ECONNREFUSED:
    case ECONNRESET:
    case EPIPE: return Status::peer_died;
    // The receiver's queue is full, or too many descriptors wait in the queues of this user's sockets.
    case EAGAIN:
    case ETOOMANYREFS: return Status::again;
    default:
        log_system_error("connect to a local peer", error);
        return error == ENOMEM ? Status::out_of_memory : Status::device_error;
    }
}

}  // namespace

Status Outbound::open(std::uint64_t own_incarnation, Watch& watch) {
    socket_ = Socket::connect(peer);
    if (!socket_) return explain_failure(errno);
    const std::optional<pid_t> pid = socket_.own_users_peer();
    if (!pid) {
        logf(LogLevel::warn, "shm: {:016x} is another user's; reach it through a network device", peer);
        return Status::access_denied;
    }
    pid_ = *pid;

    const PrivateDescriptor memory = create_memory("braid-ring", sizeof(Segment));
    if (memory) segment_ = map_as<Segment>(memory.get());
    if (!segment_ || !watch.add(socket_.get(), {Source::Kind::outbound, id})) return explain_failure(errno);
    if (!socket_.send({Note::Kind::hello, own_incarnation}, memory.get())) return explain_failure(errno);
    ring = RingWriter(*segment_);
    commands = CommandTable(*segment_);
    return Status::ok;
}

void Outbound::ring_doorbell() {
    if (!doorbell_) {
        // Writing, if only the same value, puts the slots before it in the eyes of a receiver that accepts.
        Attention unmet = Attention::unmet;
        if (segment_->attention.compare_exchange_strong(unmet, Attention::unmet)) return;
        read_welcome();
    }
    if (doorbell_) {
        doorbell_->rung.fetch_or(doorbell_bit_);
        const std::uint64_t sleep = doorbell_->sleep.load(std::memory_order_relaxed);
        if (sleep == 0 || std::exchange(sleep_woken_, sleep) == sleep) return;
    }
    ++wakes;
    socket_.send({Note::Kind::wake});  // A full socket wakes the receiver as well.
}

void Outbound::read_welcome() try {
    Note note;
    Descriptor memory;
    if (socket_.peek(note, memory) != Socket::Heard::note || note.kind != Note::Kind::welcome) return;
    doorbell_ = map_as<Doorbell>(memory.get());
    doorbell_bit_ = std::uint64_t{1} << note.value % doorbell_bits;
} catch (const std::bad_alloc&) {
    doorbell_ = nullptr;  // Notes do its work, more slowly.
}

Status Outbound::check_receiver() {
    if (!doorbell_) read_welcome();
    Note note;
    Socket::Heard heard = socket_.receive(note);
    if (heard == Socket::Heard::note && note.kind == Note::Kind::welcome) heard = socket_.receive(note);
    if (heard == Socket::Heard::note) return Status::protocol_error;

    pollfd exit{.fd = process_.get(), .events = POLLIN};
    const bool has_exited = process_ && ::poll(&exit, 1, 0) == 1;
    return heard == Socket::Heard::end || has_exited ? Status::peer_died : Status::ok;
}

void Outbound::watch_process(Watch& watch) {
    if (std::exchange(watches_process_, true) || pid_ == 0) return;
    process_ = PrivateDescriptor([this] { return static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)); });
    if (process_) watch.add(process_.get(), {Source::Kind::outbound, id});
}

}  // namespace braid::driver::shm
