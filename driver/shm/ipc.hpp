// Copies between the CUDA memory of two processes. The lender's command has an IPC handle, and the holder
// maps that allocation and has the GPU copy. The command is busy meanwhile, so its buffer is not given back.
#pragma once

#include <vector>

#include "driver/cuda/stream.hpp"
#include "driver/shm/command.hpp"
#include "driver/shm/peer_table.hpp"

namespace braid::driver::shm {

class Ipc {
public:
    explicit Ipc(PeerTable& peers) : peers_(peers) {}

    /// What a command needs to lend this device memory. Empty if that cannot be done.
    std::optional<GpuLoan> describe(LocalBuffer buffer) noexcept;

    /// As Rdma::read() or write(). `access` is this end's to the peer's buffer.
    Status start(const std::shared_ptr<Peer>& peer, HeldCommand command, LocalBuffer local, RemoteSpot remote,
                 Access access, std::uint64_t cookie) noexcept;
    /// Reports the copies that have ended. True if there were any.
    bool advance();
    bool is_idle() const { return copies_.empty(); }
    /// Whether a copy has begun so lately that its end is worth spinning for.
    bool expects_result() const;

    /// A mapping keeps memory allocated that its owner may have freed.
    void unmap(const Peer& peer);

    std::uint64_t copies_started() const { return copies_started_; }

private:
    struct Mapping;
    struct Copy {
        std::shared_ptr<Peer> peer;
        HeldCommand command;
        std::shared_ptr<Mapping> mapping;
        std::uint64_t key = 0;
        std::uint64_t cookie = 0;
    };

    cuda::Stream& stream_for(const std::shared_ptr<const cuda::Context>& context);
    std::shared_ptr<Mapping> map(const Peer& peer, const GpuLoan& loan,
                                 const std::shared_ptr<const cuda::Context>& context);
    void end(Copy& copy);

    PeerTable& peers_;
    std::vector<std::unique_ptr<cuda::Stream>> streams_;  ///< One for each context.
    std::vector<std::shared_ptr<Mapping>> mappings_;      ///< The least recently used first.
    std::vector<Copy> copies_;                            ///< Oldest first.
    Time latest_start_{};
    std::uint64_t copies_started_ = 0;
    bool has_logged_export_ = false;
};

}  // namespace braid::driver::shm
