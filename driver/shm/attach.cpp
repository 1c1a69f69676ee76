#include "driver/shm/attach.hpp"

#include <sys/uio.h>

#include <cerrno>
#include <cstring>
#include <thread>

#include "driver/log.hpp"

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// A call costs about as much as copying 16 KiB, and 256 KiB keep a poll to some tens of microseconds.
constexpr std::uint32_t least_chunk = (16 << 10) / copy_unit;
constexpr std::uint32_t largest_chunk = (256 << 10) / copy_unit;
// Copies run one after another, so that the first ends early, but none holds up the rest for longer than
// this.
constexpr std::uint32_t units_per_turn = 16 * largest_chunk;

constexpr std::size_t max_helpings = 256;

std::uint32_t chunk_for(Bytes buffer) {
    return std::clamp((units_in(buffer.size()) + 1) / 2, least_chunk, largest_chunk);
}

Access opposite(Access access) {
    return access == Access::read ? Access::write : Access::read;
}

bool may_be_written(const Outbound& outbound, std::uint64_t key) {
    return !outbound.receiver_left && outbound.commands.is_being_written(key);
}

}  // namespace

Attach::Attach(Watch& watch, Inbox& inbox, Outbox& outbox) : watch_(watch), inbox_(inbox), outbox_(outbox) {
    copies_.reserve(max_copies);
    helpings_.reserve(max_helpings);
    endings_.reserve(2 * max_copies);
}

Attach::~Attach() {
    if (!birthplace_.is_here()) return;
    for (std::size_t id = 0; id < outbox_.all().bound(); ++id) {
        Outbound* outbound = outbox_.all().find(id);
        if (outbound == nullptr || outbound->receiver_left) continue;
        while (!outbound->commands.withdraw_all() && outbound->check_receiver() == Status::ok) {
            std::this_thread::sleep_for(200us);
        }
    }
}

const RdmaTraits& Attach::rdma_traits() const noexcept {
    // Pinning pages costs so much that two pipelined copies keep up with one attach until about here.
    static constexpr RdmaTraits traits{
        .can_read = true, .can_write = true, .threshold = 512 << 10, .max_size = max_copy_size};
    return traits;
}

std::optional<Window> Attach::expose(Route route, Bytes buffer, Access access) noexcept {
    Outbound& outbound = outbox_.behind(route);
    if (outbound.failure != Status::ok) return std::nullopt;
    const std::optional<std::uint64_t> key = outbound.commands.open(buffer, access, 0);
    if (!key) return std::nullopt;
    outbound.watch_process(watch_);
    return Window{.key = *key, .handle = outbound.id};
}

bool Attach::revoke(const Window& window, Revocation /*why*/, std::uint64_t cookie) noexcept {
    Outbound& outbound = *outbox_.all().find(window.handle);
    outbound.commands.withdraw(window.key);
    if (try_to_recycle(outbound, window.key)) return true;
    endings_.push_back({&outbound, window.key, {cookie, true}});
    watch_.request_poll();
    return false;
}

bool Attach::try_to_recycle(Outbound& outbound, std::uint64_t key) {
    if (may_be_written(outbound, key)) return false;
    outbound.commands.recycle(key);
    outbox_.collect(outbound);
    return true;
}

Status Attach::read(Route route, Bytes sink, RemoteSpot source, std::uint64_t cookie) noexcept {
    return start(route, sink, source, Access::read, cookie);
}

Status Attach::write(Route route, ConstBytes source, RemoteSpot sink, std::uint64_t cookie) noexcept {
    return start(route, {const_cast<std::byte*>(source.data()), source.size()}, sink, Access::write, cookie);
}

Status Attach::start(Route route, Bytes local, RemoteSpot remote, Access access, std::uint64_t cookie) {
    Outbound& outbound = outbox_.behind(route);
    if (outbound.failure != Status::ok) return outbound.failure;
    if (outbound.attach_denied || outbound.pid() == 0) return Status::access_denied;
    if (local.size() > max_copy_size) return Status::too_large;
    if (copies_.size() == max_copies) return Status::again;

    std::shared_ptr<Segment> segment = inbox_.segment_of(outbound.peer);
    if (!segment) {  // The key came by another link.
        inbox_.admit();
        watch_.request_poll();
        segment = inbox_.segment_of(outbound.peer);
    }
    std::optional<HeldCommand> command = HeldCommand::find(std::move(segment), remote, local.size(), access);
    if (!command) return Status::bad_key;
    const auto key = outbound.commands.open(local, opposite(access), units_in(local.size()));
    if (!key) return Status::out_of_memory;

    outbound.watch_process(watch_);
    copies_.push_back({{local, remote.address, access, std::move(*command)}, &outbound, route, *key, cookie});
    const Return returned{.owner = remote,
                          .holder = {*key, reinterpret_cast<std::uintptr_t>(local.data())},
                          .size = local.size(),
                          .holder_writes = access == Access::write};
    if (units_in(local.size()) > least_chunk && outbound.ring.push(returned)) outbound.notify();
    if (!std::exchange(can_advance_, true)) watch_.request_poll();
    return Status::ok;
}

void Attach::help(std::uint64_t peer, const Return& returned) {
    const Outbound* outbound = outbox_.to_peer(peer);
    if (outbound == nullptr || outbound->attach_denied || outbound->pid() == 0) return;
    if (helpings_.size() == max_helpings || returned.size > max_copy_size) return;

    const Access access = returned.holder_writes != 0 ? Access::read : Access::write;
    auto command = HeldCommand::find(inbox_.segment_of(peer), returned.holder, returned.size, access);
    if (!command) return;
    const Bytes local{reinterpret_cast<std::byte*>(returned.owner.address), returned.size};
    helpings_.push_back(
        {{local, returned.holder.address, access, std::move(*command)}, peer, returned.owner});
    can_advance_ = true;
}

void Attach::cut_short(Route route) {
    const std::size_t cut = std::erase_if(copies_, [&](const Copy& copy) {
        if (copy.route == route) end(copy, false);
        return copy.route == route;
    });
    if (cut != 0) watch_.request_poll();
}

void Attach::end(const Copy& copy, bool succeeded) {
    copy.outbound->commands.withdraw(copy.key);
    endings_.push_back({copy.outbound, copy.key, {copy.cookie, succeeded}});
}

std::span<const RdmaResult> Attach::advance() {
    const bool has_copied = advance_copies() || advance_helpings();
    can_advance_ = has_copied && !(copies_.empty() && helpings_.empty());
    std::size_t count = 0;
    std::erase_if(endings_, [&](const Ending& ending) {
        if (count == results_.size() || !try_to_recycle(*ending.outbound, ending.key)) return false;
        results_[count++] = ending.result;
        return true;
    });
    return std::span(results_).first(count);
}

// Returns whether it copied a chunk.
bool Attach::advance_copies() {
    const std::uint64_t chunks_before = chunks_copied_;
    for (auto copy = copies_.begin(); copy != copies_.end() && chunks_copied_ == chunks_before;) {
        Step last = step(*copy, true);
        if (last == Step::copied) last = step(*copy, false);
        if (last == Step::succeeded || last == Step::failed) {
            end(*copy, last == Step::succeeded);
            copy = copies_.erase(copy);
        } else if (last == Step::copied && copy->next_unit % units_per_turn == 0) {
            std::rotate(copy, copy + 1, copies_.end());
        } else {
            ++copy;
        }
    }
    return chunks_copied_ != chunks_before;
}

Attach::Step Attach::step(Copy& copy, bool may_copy) {
    Outbound& outbound = *copy.outbound;
    Transfer& transfer = copy.transfer;
    Chunk chunk{copy.next_unit, may_copy ? chunk_for(transfer.local) : 0};
    const CommandTable::Share share = outbound.commands.claim_front(copy.key, chunk);
    if (share == CommandTable::Share::all_done) return Step::succeeded;
    if (share == CommandTable::Share::garbage || outbound.failure != Status::ok) return Step::failed;
    if (share == CommandTable::Share::peer_is_busy) return Step::waiting;
    if (!may_copy) return Step::copied;

    copy.next_unit += chunk.count;
    ++chunks_copied_;
    const bool writes = transfer.access == Access::write;
    if (writes && !transfer.command.enter()) return Step::failed;
    const bool moved = move(outbound, transfer, chunk);
    if (writes) transfer.command.leave();
    if (transfer.command.is_open()) return moved ? Step::copied : Step::failed;
    if (writes) outbound.notify();  // The owner waits for this chunk to end.
    return Step::failed;
}

bool Attach::advance_helpings() {
    auto helping = helpings_.begin();
    while (helping != helpings_.end() && !step(*helping)) ++helping;
    helpings_.erase(helpings_.begin(), helping);
    return !helpings_.empty();
}

// Returns whether it copied a chunk. If not, it never will.
bool Attach::step(Helping& helping) {
    Transfer& transfer = helping.transfer;
    Outbound* outbound = outbox_.to_peer(helping.peer);
    if (outbound == nullptr || outbound->attach_denied) return false;
    if (!outbound->commands.allows(helping.spot, transfer.local.size(), opposite(transfer.access)))
        return false;
    const std::optional<Chunk> chunk = transfer.command.claim_back(chunk_for(transfer.local));
    if (!chunk) return false;

    const bool moved = move(*outbound, transfer, *chunk);
    transfer.command.leave(moved ? 0 : chunk->count);
    outbound->notify();
    if (moved) ++chunks_helped_;
    return moved;
}

bool Attach::move(Outbound& outbound, const Transfer& transfer, Chunk chunk) {
    if (chunk.first + chunk.count > units_in(transfer.local.size())) return false;
    const std::uint64_t offset = chunk.first * copy_unit;
    const std::uint64_t size = std::min(chunk.count * copy_unit, transfer.local.size() - offset);
    const iovec local{transfer.local.data() + offset, size};
    const iovec remote{reinterpret_cast<void*>(transfer.remote + offset), size};
    const auto call = transfer.access == Access::read ? process_vm_readv : process_vm_writev;
    const ssize_t moved = call(outbound.pid(), &local, 1, &remote, 1, 0);

    // The other errors are about one buffer, one moment, or a process whose socket is about to close.
    const bool is_denied = moved < 0 && errno != EFAULT && errno != ENOMEM && errno != ESRCH;
    if (is_denied && !std::exchange(outbound.attach_denied, true)) {
        ++denials_;
        logf(LogLevel::info,
             "shm: cannot attach to process {}: {}; large transfers are copied through the ring",
             outbound.pid(), std::strerror(errno));
    }
    return moved == static_cast<ssize_t>(size);
}

void Attach::count(std::map<std::string, std::uint64_t>& counters) const {
    counters["chunks_copied"] = chunks_copied_;
    counters["chunks_helped"] = chunks_helped_;
    counters["attach_denied"] = denials_;
}

}  // namespace braid::driver::shm
