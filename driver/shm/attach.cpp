#include "driver/shm/attach.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <thread>

#include "driver/grow.hpp"
#include "driver/log.hpp"

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

/// While the peer polls, each buffer follows the Return or the previous buffer within this time.
constexpr Duration buffer_timeout = 5us;
/// Small enough for the shortest buffered copy to give CopyCosts a sample.
constexpr std::uint32_t units_per_sample = attach_threshold / 4 / copy_unit;
constexpr Duration pid_lifetime = 1ms;
/// Set in a window's key, above the command's key, if the buffer has a memory handle.
constexpr std::uint64_t of_region = std::uint64_t{1} << 63;

}  // namespace

Attach::Attach(Segment& segment, EventSet& events, PeerTable& peers, ConnectionTable& connections)
    : events_(events), peers_(peers), connections_(connections), commands_(segment), ipc_(peers) {
    copies_.reserve(max_copies);
    peer_copies_.reserve(max_peer_copies);
    endings_.reserve(2 * max_copies);
}

void Attach::withdraw_all() {
    while (Peer* writer = commands_.withdraw_all()) {
        peers_.probe(*writer);
        std::this_thread::sleep_for(200us);
    }
}

const RdmaTraits& Attach::rdma_traits() const noexcept {
    static constexpr RdmaTraits traits{.can_read = true,
                                       .can_write = true,
                                       .threshold = attach_threshold,
                                       .max_size = max_copy_size,
                                       .reaches_gpus = true};
    return traits;
}

std::optional<Window> Attach::expose(Route route, LocalBuffer buffer, Access access) noexcept {
    const ShmConnection* connection = connections_.find(route);
    if (connection == nullptr || !connection->is_open()) return std::nullopt;
    // Only regions and device memory come with a handle. Regions keep their commands, and must leave some
    // for messages.
    if (buffer.memory != nullptr && commands_.in_use() >= command_count / 2) return std::nullopt;
    const std::optional<GpuLoan> gpu_loan = buffer.device() != nullptr ? ipc_.describe(buffer) : std::nullopt;
    if (buffer.device() != nullptr && !gpu_loan) return std::nullopt;
    const std::optional<std::uint64_t> key = lend(connection->peer(), buffer.bytes, access, 0, gpu_loan);
    if (!key) return std::nullopt;
    return Window{.key = *key | (buffer.memory != nullptr ? of_region : 0),
                  .address = reinterpret_cast<std::uintptr_t>(buffer.bytes.data())};
}

std::optional<std::uint64_t> Attach::lend(const std::shared_ptr<Peer>& peer, Bytes buffer, Access access,
                                          std::uint32_t units, const std::optional<GpuLoan>& gpu_loan) {
    // Room for an Ending of every command, so that ending one cannot fail.
    if (!try_to_grow([&] { endings_.reserve(std::bit_ceil(commands_.in_use() + 1)); })) return std::nullopt;
    return commands_.open(peer, buffer, access, units, gpu_loan);
}

bool Attach::revoke(const Window& window, Revocation /*why*/, std::uint64_t cookie) noexcept {
    const std::uint64_t key = window.key & ~of_region;
    commands_.withdraw(key);
    if (try_to_recycle(key)) return true;
    endings_.push_back({key, {cookie, true}});
    can_advance_ = true;
    events_.request_poll();
    return false;
}

bool Attach::try_to_recycle(std::uint64_t key) {
    if (commands_.is_being_written(key)) return false;
    commands_.recycle(key);
    return true;
}

Status Attach::read(Route route, LocalBuffer sink, RemoteSpot source, std::uint64_t cookie) noexcept {
    return start(route, sink, source, Access::read, cookie);
}

Status Attach::write(Route route, LocalBuffer source, RemoteSpot sink, std::uint64_t cookie) noexcept {
    return start(route, source, sink, Access::write, cookie);
}

Status Attach::start_on_gpu(const std::shared_ptr<Peer>& peer, LocalBuffer local, RemoteSpot remote,
                            Access access, std::uint64_t cookie) {
    remote.key &= ~of_region;
    auto command = HeldCommand::find(peer->segment, peers_.own_id(), remote, local.bytes.size(), access);
    if (!command || !command->is_on_gpu()) return Status::bad_key;
    const Status status = ipc_.start(peer, std::move(*command), local, remote, access, cookie);
    if (status == Status::ok && !std::exchange(can_advance_, true)) events_.request_poll();
    return status;
}

Status Attach::start(Route route, LocalBuffer buffer, RemoteSpot remote, Access access,
                     std::uint64_t cookie) {
    ShmConnection* connection = connections_.find(route);
    if (connection == nullptr || !connection->is_open()) return Status::peer_reset;
    const std::shared_ptr<Peer>& peer = connection->peer();
    if (buffer.device() != nullptr) return start_on_gpu(peer, buffer, remote, access, cookie);
    const Bytes local = buffer.bytes;
    if (!peer->allows_attach()) return Status::access_denied;
    // A region's window outlives a process that is killed or calls exec, and its pid then names another.
    if ((remote.key & of_region) != 0 && read_clock() > peer->pid_trusted_until) {
        peers_.probe(*peer);
        peer->pid_trusted_until = read_clock() + pid_lifetime;
    }
    remote.key &= ~of_region;
    if (local.size() > max_copy_size) return Status::too_large;
    if (copies_.size() == max_copies) return Status::again;

    auto command = HeldCommand::find(peer->segment, peers_.own_id(), remote, local.size(), access);
    if (!command || command->is_on_gpu()) return Status::bad_key;
    const auto key = lend(peer, local, opposite(access), units_in(local.size()));
    if (!key) return Status::out_of_memory;

    Copy& copy = copies_.emplace_back(
        Copy{{local, remote.address, access, std::move(*command)}, peer.get(), route, *key, cookie});
    copy.is_buffered =
        access == Access::read && local.size() > attach_threshold && peer->copy_costs.choose_buffers();
    if (copy.is_buffered) copy.awaits_buffers_until = read_clock() + buffer_timeout;
    const Return returned{.owner = remote,
                          .holder = {*key, reinterpret_cast<std::uintptr_t>(local.data())},
                          .size = local.size(),
                          .holder_writes = access == Access::write,
                          .wants_buffers = copy.is_buffered};
    if (units_in(local.size()) > least_chunk) {
        connection->send_return(returned);
    } else {
        // A single chunk cannot be shared with the peer. Copy it now, and not in the program's next call.
        end(copy, step(copy, true) == Step::copied);
        copies_.pop_back();
    }
    if (!std::exchange(can_advance_, true)) events_.request_poll();
    return Status::ok;
}

void Attach::take(Route route, const BufferedChunk& chunk, ConstBytes bytes) {
    const auto copy = std::ranges::find(copies_, chunk.key, &Copy::key);
    if (copy == copies_.end() || copy->route != route || !copy->is_buffered) return;
    const Bytes sink = copy->transfer.local;
    if (chunk.first_unit > copy->received || chunk.first_unit >= units_in(sink.size())) return;
    const Bytes part = buffered_part(sink, chunk.first_unit);
    const std::uint32_t end = chunk.first_unit + units_in(part.size());
    if (end <= copy->received) return;

    std::memcpy(part.data(), bytes.data(), part.size());
    copy->received = end;
    ++chunks_buffered_;
    if (!std::exchange(can_advance_, true)) events_.request_poll();
}

void Attach::cut_short(Route route, const Peer& peer) {
    ipc_.unmap(peer);
    const std::size_t cut = std::erase_if(copies_, [&](const Copy& copy) {
        if (copy.route == route) end(copy, false);
        return copy.route == route;
    });
    if (cut == 0) return;
    can_advance_ = true;
    events_.request_poll();
}

void Attach::end(const Copy& copy, bool succeeded) {
    commands_.withdraw(copy.key);
    endings_.push_back({copy.key, {copy.cookie, succeeded}});
}

bool Attach::advance() {
    const bool has_copied = advance_copies() || advance_peer_copies();
    can_advance_ = (has_copied || awaits_buffers_) && !(copies_.empty() && peer_copies_.empty());

    // Collected first, since a waiter may start or revoke more.
    std::array<RdmaResult, max_copies> results;
    std::size_t count = 0;
    std::erase_if(endings_, [&](const Ending& ending) {
        if (count == results.size() || !try_to_recycle(ending.key)) return false;
        results[count++] = ending.result;
        return true;
    });
    if (count == results.size()) can_advance_ = true;
    for (const RdmaResult& result : std::span(results).first(count)) RdmaWaiter::notify(result);
    const bool gpu_has_copied = ipc_.advance();
    can_advance_ |= ipc_.expects_result();
    return has_copied || count != 0 || gpu_has_copied;
}

// Returns whether it copied a chunk.
bool Attach::advance_copies() {
    const std::uint64_t chunks_before = chunks_copied_;
    const Time now = copies_.empty() ? Time{} : read_clock();
    awaits_buffers_ = false;
    for (auto copy = copies_.begin(); copy != copies_.end() && chunks_copied_ == chunks_before;) {
        if (copy->received > copy->next_unit) claim_received({copy, copies_.end()}, now);
        const bool waits = now < copy->awaits_buffers_until;
        awaits_buffers_ |= waits;
        Step last = step(*copy, !waits);
        if (last == Step::copied && !waits) last = step(*copy, false);
        if (last == Step::succeeded || last == Step::failed) {
            end(*copy, last == Step::succeeded);
            copy = copies_.erase(copy);
        } else if (copy->units_in_turn >= units_per_turn) {
            copy->units_in_turn = 0;
            std::rotate(copy, copy + 1, copies_.end());
        } else {
            ++copy;
        }
    }
    return chunks_copied_ != chunks_before;
}

// For the first of these copies, which has received buffers. Later large copies with its peer wait too: an
// attach call would keep this end from reading the buffers.
void Attach::claim_received(std::span<Copy> copies, Time now) {
    Copy& copy = copies.front();
    for (Copy& each : copies) {
        const bool is_large = each.transfer.local.size() > attach_threshold;
        if (is_large && each.peer == copy.peer) each.awaits_buffers_until = now + buffer_timeout;
    }
    Chunk chunk{copy.next_unit, copy.received - copy.next_unit};
    if (commands_.claim_front(copy.key, chunk) == CommandTable::Share::more) {
        copy.next_unit += chunk.count;
        copy.units_in_turn += chunk.count;
    }
    copy.received = copy.next_unit;

    const std::uint32_t units = copy.received - copy.sampled_unit;
    if (copy.sampled_at != never) {
        if (units < units_per_sample) return;
        copy.peer->copy_costs.on_buffered(now - copy.sampled_at, units);
    }
    copy.sampled_at = now;
    copy.sampled_unit = copy.received;
}

Attach::Step Attach::step(Copy& copy, bool may_copy) {
    Peer& peer = *copy.peer;
    Transfer& transfer = copy.transfer;
    Chunk chunk{copy.next_unit, may_copy ? chunk_for(transfer.local) : 0};
    const CommandTable::Share share = commands_.claim_front(copy.key, chunk);
    if (share == CommandTable::Share::all_done) return Step::succeeded;
    if (share == CommandTable::Share::garbage || peer.is_gone()) return Step::failed;
    if (share == CommandTable::Share::peer_is_busy) return Step::waiting;
    if (!may_copy) return Step::copied;

    copy.next_unit += chunk.count;
    copy.units_in_turn += chunk.count;
    copy.received = copy.next_unit;
    copy.sampled_at = never;
    ++chunks_copied_;
    const bool writes = transfer.access == Access::write;
    if (writes && !transfer.command.enter()) return Step::failed;
    const bool is_sample = !writes && chunk.count == largest_chunk;
    const Time began = is_sample ? read_clock() : Time{};
    const bool moved = move(peer, transfer, chunk);
    if (is_sample && moved) {
        const Duration time = read_clock() - began;
        peer.copy_costs.on_attached(time, chunk.count);
        // This is what a buffered copy costs when the peer seldom polls.
        if (copy.is_buffered) peer.copy_costs.on_buffered(time, chunk.count);
    }
    if (writes) transfer.command.leave();
    if (transfer.command.is_open()) return moved ? Step::copied : Step::failed;
    if (writes) peers_.ring(peer, rdma_bit);  // The owner waits for this chunk to end.
    return Step::failed;
}

bool Attach::move(Peer& peer, const Transfer& transfer, Chunk chunk) {
    if (chunk.first + chunk.count > units_in(transfer.local.size())) return false;
    const std::uint64_t offset = chunk.first * copy_unit;
    const std::uint64_t size = std::min(chunk.count * copy_unit, transfer.local.size() - offset);
    const iovec local{transfer.local.data() + offset, size};
    const iovec remote{reinterpret_cast<void*>(transfer.remote + offset), size};
    const auto call = transfer.access == Access::read ? process_vm_readv : process_vm_writev;
    const ssize_t moved = call(peer.pid, &local, 1, &remote, 1, 0);

    // The other errors are about one buffer, one moment, or a process that is exiting.
    const bool is_denied = moved < 0 && errno != EFAULT && errno != ENOMEM && errno != ESRCH;
    if (is_denied && !std::exchange(peer.attach_denied, true)) {
        ++denials_;
        logf(LogLevel::info,
             "shm: cannot attach to process {}: {}; large transfers are copied through shared memory",
             peer.pid, std::strerror(errno));
    }
    return moved == static_cast<ssize_t>(size);
}

void Attach::count(std::map<std::string, std::uint64_t>& counters) const {
    counters["commands_open"] = commands_.in_use();
    counters["chunks_copied"] = chunks_copied_;
    counters["chunks_helped"] = chunks_helped_;
    counters["chunks_buffered"] = chunks_buffered_;
    counters["attach_denied"] = denials_;
    counters["ipc_copies"] = ipc_.copies_started();
}

}  // namespace braid::driver::shm
