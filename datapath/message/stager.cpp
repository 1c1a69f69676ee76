#include "datapath/message/stager.hpp"

#include "driver/log.hpp"

namespace braid::message {
namespace {

using namespace std::chrono_literals;
using driver::Access;

constexpr std::size_t piece_size = memory::StagingPool::block_size;
static_assert(piece_size >= max_eager_size && piece_size >= driver::max_mtu);

constexpr int pieces_ahead = 8;
constexpr std::size_t max_backlog_bytes = 32 << 20;
/// An upload that is not full waits so long for more bytes.
constexpr Duration longest_fill = 50us;
// A GPU gives no signal when a copy ends. It is polled, at growing intervals while no copy ends.
constexpr Duration least_check_interval = 1us;
constexpr Duration longest_check_interval = 1ms;

Bytes host_bytes_of(const StagedPiece& upload) {
    return upload.buffer ? upload.buffer.bytes() : upload.block;
}

/// Why the NICs that lead to the operation's peer cannot move its bytes. Null if they can, or there are none.
const char* obstacle_on_nics(const Op& op) {
    driver::Connection* connection = op.peer->connection;
    if (connection == nullptr || !connection->registers_memory) return nullptr;
    std::array<driver::RdmaRail, driver::max_links> space;
    bool reaches_gpus = false;
    bool can_write = false;
    for (const driver::RdmaRail& rail : connection->rdma_rails(space)) {
        reaches_gpus |= rail.rdma->rdma_traits().reaches_gpus;
        can_write |= rail.rdma->rdma_traits().can_write;
    }
    if (!reaches_gpus) {
        return ", because no NIC that leads there reaches GPUs; that needs RDMA read, and a kernel with "
               "dmabuf or a peer-memory module";
    }
    const bool needs_write = op.kind == Kind::serve_read && op.region != nullptr && !op.region->one_sided;
    return needs_write && !can_write
               ? ", because it reads a region and the NIC has no RDMA write; make the region one-sided"
               : nullptr;
}

}  // namespace

void StagedPiece::on_rdma_result(bool succeeded) noexcept {
    stager.on_result(*this, succeeded);
}

void DestroyPiece::operator()(StagedPiece* piece) const {
    piece->stager.pieces_.destroy(*piece);
}

Stager::Stager(memory::DeviceBuffers& devices, BatchClock& clock, Timers& timers, FlushAlarm* alarm,
               Listener& listener)
    : devices_(devices), clock_(clock), timers_(timers), alarm_(alarm), listener_(listener) {
    if (!timers.enroll()) throw std::bad_alloc();
}

bool Stager::reserve() {
    if (!spare_) spare_ = buffers_.take(piece_size);
    return spare_ && pieces_.reserve();
}

bool Stager::admit() {
    return backlog_bytes_ < max_backlog_bytes && reserve();
}

void Stager::upload(Op& op, std::uint64_t offset, ConstBytes bytes) {
    if (bytes.empty() || op.has_bad_memory) return;
    const bool joins = filling_ != nullptr && &filling_->op == &op && filling_->end() == offset &&
                       filling_->size + bytes.size() <= host_bytes_of(*filling_).size();
    if (!joins) {
        seal();
        op.has_bad_memory = !reserve();
        if (op.has_bad_memory) return;
        StagedPiece& piece = *(filling_ = open(op, Access::write, offset));
        filling_since_ = clock_.now();
        if (piece.pool != nullptr && waiting_.empty()) piece.block = piece.pool->take();
        if (piece.block.empty()) {
            piece.buffer = buffers_.take(std::min<std::uint64_t>(piece_size, op.length - offset));
            if (!piece.buffer) std::swap(piece.buffer, spare_);
            backlog_bytes_ += BufferPool::footprint(piece.buffer.size());
        }
    }
    copy_bytes(host_bytes_of(*filling_).data() + filling_->size, bytes);
    filling_->size += bytes.size();
    if (filling_->end() == op.length) seal();
}

bool Stager::is_uploading_for(const Peer& peer) const {
    if (unfinished_ == 0) return false;
    bool is_uploading = false;
    pieces_.for_each([&](const StagedPiece& piece) {
        is_uploading |= piece.access == Access::write && piece.op.peer == &peer;
    });
    return is_uploading;
}

void Stager::seal() {
    if (filling_ != nullptr) submit(*std::exchange(filling_, nullptr));
}

bool Stager::fetch(Op& op, std::uint64_t end) {
    while (op.downloads != nullptr && op.downloads->end() <= op.moved)
        op.downloads = std::move(op.downloads->later);

    Downloads* next = &op.downloads;
    std::uint64_t offset = op.moved;
    for (int count = 0; count < pieces_ahead && offset < end; ++count) {
        if (*next == nullptr) {
            Buffer buffer = buffers_.take(std::min<std::uint64_t>(piece_size, end - offset));
            if (!buffer || !pieces_.reserve()) break;
            next->reset(open(op, Access::read, offset));
            (*next)->size = buffer.size();
            (*next)->buffer = std::move(buffer);
            // A request must leave even if the program computes from now on.
            (*next)->has_set_alarm = op.next == Next::request && alarm_ != nullptr;
            if ((*next)->has_set_alarm) alarm_->set();
            submit(**next);
        }
        offset = (*next)->end();
        next = &(*next)->later;
    }
    return op.downloads != nullptr;
}

Status Stager::read_now(const Parts& parts, Bytes bytes) {
    memory::StagingPool* pool = pool_for(parts);
    if (pool == nullptr) return Status::bad_memory;
    for (std::size_t done = 0; done < bytes.size();) {
        const driver::LocalBuffer run = parts.device_run_at(done);
        if (run.memory == nullptr) {
            copy_bytes(bytes.data() + done, run.bytes);
        } else if (const Status status = pool->read_now(run.bytes, bytes.data() + done);
                   status != Status::ok) {
            return status;
        }
        done += run.bytes.size();
    }
    staged_bytes_ += bytes.size();
    return Status::ok;
}

/// Needs room in `pieces_`.
StagedPiece* Stager::open(Op& op, Access access, std::uint64_t offset) {
    StagedPiece& piece = pieces_.create_reserved(*this, op, access, offset);
    piece.pool = pool_for(op.parts);
    piece.has_failed = piece.pool == nullptr;
    ++op.device_copies;
    // A receive that has all its bytes is in no list of its peer's.
    if (access == Access::write) ++op.peer->holds;
    if (unfinished_++ == 0) last_progress_ = clock_.now();
    timers_.fire_by(*this, clock_.now() + least_check_interval);
    if (op.length > max_eager_size && offset == 0) log_large_transfer(op);
    return &piece;
}

/// Null if there is none to be had.
memory::StagingPool* Stager::pool_for(const Parts& parts) try {
    return &devices_.staging().pool_for(*parts.memory()->device());
} catch (const std::exception& error) {
    if (!std::exchange(has_logged_failure_, true))
        logf(LogLevel::warn, "cannot stage device memory: {}", error.what());
    return nullptr;
}

void Stager::submit(StagedPiece& piece) {
    const bool has_its_turn = waiting_.empty() || !piece.block.empty();
    if (!has_its_turn || !advance(piece)) waiting_.push_back(piece);
}

/// Starts the piece's next copy, or else puts it among those that have ended. False if it has to wait.
bool Stager::advance(StagedPiece& piece) {
    const bool is_upload = piece.access == Access::write;
    if (piece.block.empty() && !piece.has_failed) {
        piece.block = piece.pool->take();
        if (piece.block.empty()) return false;
        if (is_upload) copy_bytes(piece.block.data(), piece.buffer.bytes().first(piece.size));
    }
    while (!piece.has_failed && piece.copied < piece.size) {
        driver::LocalBuffer run = piece.op.parts.device_run_at(piece.offset + piece.copied);
        run.bytes = run.bytes.first(std::min(run.bytes.size(), piece.size - piece.copied));
        const Bytes host = piece.block.subspan(piece.copied, run.bytes.size());
        if (run.memory == nullptr) {
            copy_bytes((is_upload ? run.bytes : host).data(), is_upload ? host : run.bytes);
            piece.copied += host.size();
            continue;
        }
        piece.turn = nic_.turn;
        const Status status = piece.pool->start(piece.access, run, host.data(), nic_, piece);
        if (status == Status::again) return false;
        piece.copied += host.size();
        if (status == Status::ok) return true;
        note_failure(piece);
    }
    ended_.push_back(piece);
    return true;
}

// A NIC's copy also fails when its rail does, or when another operation's abort has changed the memory's key.
// So the piece starts again, on the next NIC.
void Stager::note_failure(StagedPiece& piece) {
    piece.copied = 0;
    if (piece.turn == nic_.turn) ++nic_.turn;
    piece.has_failed = ++piece.failures > driver::max_links;
    if (piece.has_failed && !piece.pool->has_explained_failure() && !std::exchange(has_logged_failure_, true))
        log(LogLevel::warn, "no NIC could copy some device memory; see dmesg, and `braid selftest`");
}

void Stager::on_result(StagedPiece& piece, bool succeeded) {
    if (!succeeded) note_failure(piece);
    // It goes first, since it holds a block that the other waiting pieces may need.
    if (!advance(piece)) waiting_.push_front(piece);
    start_waiting();
}

/// Gives the blocks of pieces that have ended to those that wait.
void Stager::start_waiting() {
    do {
        while (StagedPiece* piece = ended_.pop_front()) finish(*piece);
        while (StagedPiece* piece = waiting_.pop_front()) {
            if (advance(*piece)) continue;
            waiting_.push_front(*piece);
            break;
        }
    } while (!ended_.empty());
}

void Stager::finish(StagedPiece& piece) {
    Op& op = piece.op;
    const Access access = piece.access;
    op.has_bad_memory |= piece.has_failed;
    if (!piece.has_failed) staged_bytes_ += piece.size;
    if (access == Access::read && !piece.has_failed) {
        copy_bytes(piece.buffer.data(), piece.block.first(piece.size));
        piece.is_ready = true;
    }
    if (!piece.block.empty()) piece.pool->give_back(piece.block);
    if (access == Access::write) {
        if (piece.buffer) backlog_bytes_ -= BufferPool::footprint(piece.buffer.size());
        pieces_.destroy(piece);
        --op.peer->holds;
    } else if (piece.has_set_alarm) {
        alarm_->cancel();
    }

    --unfinished_;
    last_progress_ = clock_.now();
    --op.device_copies;
    listener_.on_staged(op, access);
}

// A refused registration or IPC handle is not explained here, since it was logged where it failed.
void Stager::log_large_transfer(const Op& op) {
    const char* obstacle = devices_.staging().path() == GpuPath::automatic ? obstacle_on_nics(op) : nullptr;
    if (std::exchange(obstacle != nullptr ? has_warned_of_nics_ : has_logged_large_transfer_, true)) return;
    logf(obstacle != nullptr ? LogLevel::warn : LogLevel::info,
         "large transfers of device memory with {} are staged through the host{}", op.peer->address,
         obstacle != nullptr ? obstacle : "");
}

void Stager::on_timer(Time now) noexcept {
    if (filling_ != nullptr && (filling_->op.waits == 0 || now - filling_since_ >= longest_fill)) seal();
    devices_.staging().poll();
    start_waiting();
    if (unfinished_ == 0) return;
    const Duration quiet = now - last_progress_;
    timers_.fire_by(*this, now + std::clamp(quiet / 8, least_check_interval, longest_check_interval));
}

}  // namespace braid::message
