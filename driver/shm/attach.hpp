// Cross-memory attach, with both ends copying.
//
// read() and write() lend their own buffer too, in a command that counts the chunks, and return the peer's
// command with the key of that one attached. The caller then claims chunks from the front and the peer, from
// its poll(), claims them from the back. A peer that is busy elsewhere, or may not attach, just claims none.
//
// For a large read, CopyCosts may choose the shared buffers instead. The peer then sends the units from the
// front without claiming them, so the caller can attach whenever they stop coming. If the caller stops
// reading them, the peer goes back to claiming chunks from the back.
//
//   attach.cpp        windows, and the copies that this end begins
//   attach_help.cpp   the copies that a peer begins
//
// Device memory is lent by the same commands, and copied by Ipc.
#pragma once

#include <vector>

#include "driver/clock.hpp"
#include "driver/shm/command.hpp"
#include "driver/shm/connection_table.hpp"
#include "driver/shm/ipc.hpp"

namespace braid::driver::shm {

/// Attach has to pin pages, so up to about this size two pipelined copies through buffers are as fast, even
/// between distant cores.
inline constexpr std::uint64_t attach_threshold = 512 << 10;

/// A Route is the index of a connection.
class Attach final : public Rdma {
public:
    Attach(Segment& segment, EventSet& events, PeerTable& peers, ConnectionTable& connections);
    Attach(const Attach&) = delete;
    Attach& operator=(const Attach&) = delete;

    /// Withdraws every command, and waits for peers that are in the middle of writing a chunk.
    void withdraw_all();

    const RdmaTraits& rdma_traits() const noexcept override;
    std::optional<Window> expose(Route route, LocalBuffer buffer, Access access) noexcept override;
    bool revoke(const Window& window, Revocation why, std::uint64_t cookie) noexcept override;
    Status read(Route route, LocalBuffer sink, RemoteSpot source, std::uint64_t cookie) noexcept override;
    Status write(Route route, LocalBuffer source, RemoteSpot sink, std::uint64_t cookie) noexcept override;

    /// Joins in the copy of a peer that has returned a command.
    void help(const std::shared_ptr<Peer>& peer, Route route, const Return& returned);
    /// Copies a chunk that has come on that connection, if it has units that are missing. `bytes` may go on
    /// past its end.
    void take(Route route, const BufferedChunk& chunk, ConstBytes bytes);
    void cut_short(Route route, const Peer& peer);

    /// Attaches one chunk or sends a few buffers, and reports what has ended. False if it has to wait for a
    /// peer to ring, or has nothing to do.
    bool advance();
    bool is_idle() const {
        return copies_.empty() && peer_copies_.empty() && endings_.empty() && ipc_.is_idle();
    }
    /// After advance(): whether another is due, even if no peer rings.
    bool can_advance() const { return can_advance_ && !is_idle(); }

    /// A GPU gives no signal when a copy ends.
    bool awaits_gpu() const { return !ipc_.is_idle(); }

    void count(std::map<std::string, std::uint64_t>& counters) const;

private:
    /// What this end needs to move any chunk of a copy.
    struct Transfer {
        Bytes local;
        std::uint64_t remote = 0;
        Access access = Access::read;  ///< Of this end to the peer's buffer.
        HeldCommand command;           ///< For that buffer.
    };

    /// A copy that this end began. Its command keeps the Peer alive.
    struct Copy {
        Transfer transfer;
        Peer* peer = nullptr;
        Route route = 0;
        std::uint64_t key = 0;
        std::uint64_t cookie = 0;
        std::uint32_t next_unit = 0;  ///< The first that this end has not claimed.
        std::uint32_t units_in_turn = 0;

        bool is_buffered = false;
        std::uint32_t received = 0;  ///< The units before this one are in place. It may exceed `next_unit`.
        Time awaits_buffers_until{};
        /// For CopyCosts: the start of the present sample, and `received` then.
        Time sampled_at = never;
        std::uint32_t sampled_unit = 0;
    };

    /// A copy that the peer began, and that this end helps with.
    struct PeerCopy {
        Transfer transfer;
        std::shared_ptr<Peer> peer;
        RemoteSpot spot;  ///< In this end's command.
        Route route = 0;
        std::uint64_t key = 0;  ///< Of the peer's command.
        bool is_buffered = false;
        std::uint32_t next_unit = 0;  ///< For the next buffer.
        std::uint32_t units_in_turn = 0;
    };

    /// A withdrawn command whose result is due when the peer no longer writes to the buffer.
    struct Ending {
        std::uint64_t key = 0;
        RdmaResult result;
    };

    enum class Step : std::uint8_t { copied, waiting, succeeded, failed };

    static constexpr std::size_t max_copies = 64;
    static constexpr std::size_t max_peer_copies = 256;

    // A call costs about as much as copying 16 KiB, and 256 KiB keep a poll to some tens of microseconds.
    static constexpr std::uint32_t least_chunk = (16 << 10) / copy_unit;
    static constexpr std::uint32_t largest_chunk = (256 << 10) / copy_unit;
    // Copies run one after another, so that the first ends early, but none holds up the rest for longer than
    // this.
    static constexpr std::uint32_t units_per_turn = 16 * largest_chunk;

    static std::uint32_t chunk_for(Bytes buffer) {
        return std::clamp((units_in(buffer.size()) + 1) / 2, least_chunk, largest_chunk);
    }
    static Access opposite(Access access) { return access == Access::read ? Access::write : Access::read; }

    std::optional<std::uint64_t> lend(const std::shared_ptr<Peer>& peer, Bytes buffer, Access access,
                                      std::uint32_t units, const std::optional<GpuLoan>& gpu_loan = {});
    Status start_on_gpu(const std::shared_ptr<Peer>& peer, LocalBuffer local, RemoteSpot remote,
                        Access access, std::uint64_t cookie);
    Status start(Route route, LocalBuffer buffer, RemoteSpot remote, Access access, std::uint64_t cookie);
    Step step(Copy& copy, bool may_copy);
    bool advance_copies();
    void claim_received(std::span<Copy> copies, Time now);
    bool move(Peer& peer, const Transfer& transfer, Chunk chunk);
    void end(const Copy& copy, bool succeeded);
    bool try_to_recycle(std::uint64_t key);

    // attach_help.cpp
    bool advance_peer_copies();
    bool step(PeerCopy& copy);
    bool send_buffers(PeerCopy& copy, std::uint32_t end);
    bool attach_chunk(PeerCopy& copy);

    EventSet& events_;
    PeerTable& peers_;
    ConnectionTable& connections_;
    CommandTable commands_;
    Ipc ipc_;
    std::vector<Copy> copies_;
    std::vector<PeerCopy> peer_copies_;
    std::vector<Ending> endings_;
    bool can_advance_ = false;
    bool awaits_buffers_ = false;  ///< In the latest advance(), a copy waited for its next buffer.
    std::uint64_t chunks_copied_ = 0;
    std::uint64_t chunks_helped_ = 0;
    std::uint64_t chunks_buffered_ = 0;
    std::uint64_t denials_ = 0;
};

}  // namespace braid::driver::shm
