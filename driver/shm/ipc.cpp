#include "driver/shm/ipc.hpp"

#include <algorithm>
#include <bit>

#include "driver/device_memory.hpp"
#include "driver/log.hpp"

namespace braid::driver::shm {
namespace {

constexpr std::size_t max_mappings = 256;
constexpr Duration longest_spin = std::chrono::milliseconds(1);
constexpr unsigned lazy_peer_access = 1;  // CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS

}  // namespace

/// A peer's allocation, in one context of this process.
struct Ipc::Mapping {
    /// Throws Error.
    Mapping(std::uint64_t its_peer, const GpuLoan& its_loan, std::shared_ptr<const cuda::Context> its_context)
        : peer(its_peer), loan(its_loan), context(std::move(its_context)) {
        const cuda::Context::Scope scope(*context);
        cuda::check(scope.result(), "cuCtxPushCurrent");
        cuda::check(cuda::library().IpcOpenMemHandle_v2(&start, loan.handle, lazy_peer_access),
                    "cuIpcOpenMemHandle");
    }
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() {
        if (const cuda::Context::Scope scope{*context}) cuda::library().IpcCloseMemHandle(start);
    }

    std::uint64_t peer;
    GpuLoan loan;
    std::shared_ptr<const cuda::Context> context;
    cuda::DevicePointer start = 0;
};

std::optional<GpuLoan> Ipc::describe(LocalBuffer buffer) noexcept {
    DeviceMemory& memory = *buffer.memory->device();
    if (const std::optional<cuda::IpcHandle> handle = memory.ipc_handle(buffer.bytes)) {
        const cuda::Allocation& allocation = memory.allocation();
        return GpuLoan{allocation.id, cuda::pointer_to(allocation.range.data()), allocation.range.size(),
                       *handle};
    }
    if (!std::exchange(has_logged_export_, true)) {
        log(LogLevel::warn,
            "shm: CUDA IPC cannot share some device memory, so it is staged through the host; it can share "
            "memory that lies in one allocation of cudaMalloc");
    }
    return std::nullopt;
}

Status Ipc::start(const std::shared_ptr<Peer>& peer, HeldCommand command, LocalBuffer local,
                  RemoteSpot remote, Access access, std::uint64_t cookie) noexcept try {
    const std::shared_ptr<const cuda::Context>& context = local.memory->device()->context();
    const GpuLoan loan = command.gpu_loan();
    if (context == nullptr || peer->ipc_denied) return Status::unsupported;
    if (!command.is_open()) return Status::bad_key;
    cuda::Stream& stream = stream_for(context);

    // A process cannot open its own handles, and has no need to.
    const std::shared_ptr<Mapping> mapping = peer->pid == getpid() ? nullptr : map(*peer, loan, context);
    const std::uint64_t address = remote.address + (mapping != nullptr ? mapping->start - loan.start : 0);
    const Bytes there(reinterpret_cast<std::byte*>(address), local.bytes.size());

    copies_.reserve(std::bit_ceil(copies_.size() + 1));
    if (!command.enter()) return Status::bad_key;
    Copy copy{peer, std::move(command), mapping, remote.key, cookie};
    const Status status = access == Access::read ? stream.copy(local.bytes.data(), there, cookie)
                                                 : stream.copy(there.data(), local.bytes, cookie);
    if (status != Status::ok) {
        end(copy);
        return status;
    }
    copies_.push_back(std::move(copy));
    latest_start_ = read_clock();
    ++copies_started_;
    return Status::ok;
} catch (const Error& error) {
    peer->ipc_denied = true;
    logf(LogLevel::warn,
         "shm: no CUDA IPC with process {} ({}), so device memory is staged through the host; the two must "
         "see each other's GPU, and share an IPC namespace",
         peer->pid, error.what());
    return Status::unsupported;
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
}

cuda::Stream& Ipc::stream_for(const std::shared_ptr<const cuda::Context>& context) {
    for (const auto& stream : streams_) {
        if (stream->context().id() == context->id()) return *stream;
    }
    return *streams_.emplace_back(std::make_unique<cuda::Stream>(context));
}

std::shared_ptr<Ipc::Mapping> Ipc::map(const Peer& peer, const GpuLoan& loan,
                                       const std::shared_ptr<const cuda::Context>& context) {
    const auto known = std::ranges::find_if(mappings_, [&](const auto& mapping) {
        return mapping->peer == peer.id && mapping->loan.buffer_id == loan.buffer_id &&
               mapping->context->id() == context->id();
    });
    if (known != mappings_.end()) {
        std::rotate(known, known + 1, mappings_.end());
        return mappings_.back();
    }

    // The peer has freed any earlier allocation at these addresses. CUDA refuses the new mapping until the
    // old one is closed.
    std::erase_if(mappings_, [&](const auto& mapping) {
        const GpuLoan& old = mapping->loan;
        return mapping->peer == peer.id && old.buffer_id != loan.buffer_id &&
               old.start < loan.start + loan.size && loan.start < old.start + old.size;
    });
    if (mappings_.size() == max_mappings) mappings_.erase(mappings_.begin());
    const auto open = [&] {
        return mappings_.emplace_back(std::make_shared<Mapping>(peer.id, loan, context));
    };
    try {
        return open();
    } catch (const Error&) {
        unmap(
            peer);  // Small allocations share a block, so a stale one may be in the way without overlapping.
        return open();
    }
}

bool Ipc::advance() {
    bool has_ended = false;
    // By index, since a waiter may start a copy in another context.
    for (std::size_t i = 0; i < streams_.size() && !is_idle(); ++i) {
        while (const std::optional<RdmaResult> result = streams_[i]->take_result()) {
            const auto found = std::ranges::find(copies_, result->cookie, &Copy::cookie);
            Copy copy = std::move(*found);
            copies_.erase(found);
            const bool succeeded = result->succeeded && copy.command.is_open() && !copy.peer->is_gone();
            end(copy);
            RdmaWaiter::notify({copy.cookie, succeeded});
            has_ended = true;
        }
    }
    return has_ended;
}

/// For a copy that is not among `copies_`. A command has one busy flag for all its copies.
void Ipc::end(Copy& copy) {
    const auto shares_command = [&](const Copy& other) {
        return other.peer == copy.peer && other.key == copy.key;
    };
    if (std::ranges::any_of(copies_, shares_command)) return;
    copy.command.leave();
    if (!copy.command.is_open()) peers_.ring(*copy.peer, rdma_bit);  // The owner waits for this.
}

bool Ipc::expects_result() const {
    return !is_idle() && read_clock() < latest_start_ + longest_spin;
}

void Ipc::unmap(const Peer& peer) {
    std::erase_if(mappings_, [&](const auto& mapping) { return mapping->peer == peer.id; });
}

}  // namespace braid::driver::shm
