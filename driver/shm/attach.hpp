// Cross-memory attach, with both ends copying.
//
// read() and write() lend their own buffer too, in a command that counts the chunks, and return the peer's
// command with the key of that one attached. The caller then claims chunks from the front and the peer, from
// its poll(), claims them from the back. A peer that is busy elsewhere, or may not attach, just claims none.
#pragma once

#include <vector>

#include "driver/shm/outbox.hpp"

namespace braid::driver::shm {

class Attach final : public Rdma {
public:
    Attach(Watch& watch, Inbox& inbox, Outbox& outbox);
    Attach(const Attach&) = delete;
    Attach& operator=(const Attach&) = delete;
    /// Withdraws every command, and waits for peers that are in the middle of writing a chunk.
    ~Attach();

    const RdmaTraits& rdma_traits() const noexcept override;
    void pin(Bytes /*memory*/) noexcept override {}
    void unpin(Bytes /*memory*/) noexcept override {}
    std::optional<Window> expose(Route route, Bytes buffer, Access access) noexcept override;
    bool revoke(const Window& window, Revocation why, std::uint64_t cookie) noexcept override;
    Status read(Route route, Bytes sink, RemoteSpot source, std::uint64_t cookie) noexcept override;
    Status write(Route route, ConstBytes source, RemoteSpot sink, std::uint64_t cookie) noexcept override;

    /// Joins in the copy of a peer that has returned a command.
    void help(std::uint64_t peer, const Return& returned);
    void cut_short(Route route);

    /// Copies one chunk at most, and returns what has ended.
    std::span<const RdmaResult> advance();
    bool is_idle() const { return copies_.empty() && helpings_.empty() && endings_.empty(); }
    /// After advance(): whether another could do more without waiting for a peer.
    bool can_advance() const { return can_advance_; }

    void count(std::map<std::string, std::uint64_t>& counters) const;

private:
    /// What this end needs to move any chunk of a copy.
    struct Transfer {
        Bytes local;
        std::uint64_t remote = 0;
        Access access = Access::read;  ///< Of this end to the peer's buffer.
        HeldCommand command;           ///< For that buffer.
    };

    /// One that this end began. Its command keeps the Outbound alive.
    struct Copy {
        Transfer transfer;
        Outbound* outbound = nullptr;
        Route route = 0;
        std::uint64_t key = 0;
        std::uint64_t cookie = 0;
        std::uint32_t next_unit = 0;
    };

    /// One that the peer began.
    struct Helping {
        Transfer transfer;
        std::uint64_t peer = 0;
        RemoteSpot spot;  ///< In this end's command.
    };

    /// A withdrawn command whose result is due when the peer no longer writes to the buffer.
    struct Ending {
        Outbound* outbound = nullptr;
        std::uint64_t key = 0;
        RdmaResult result;
    };

    enum class Step : std::uint8_t { copied, waiting, succeeded, failed };

    static constexpr std::size_t max_copies = 64;

    Status start(Route route, Bytes local, RemoteSpot remote, Access access, std::uint64_t cookie);
    Step step(Copy& copy, bool may_copy);
    bool advance_copies();
    bool advance_helpings();
    bool step(Helping& helping);
    bool move(Outbound& outbound, const Transfer& transfer, Chunk chunk);
    void end(const Copy& copy, bool succeeded);
    bool try_to_recycle(Outbound& outbound, std::uint64_t key);

    Watch& watch_;
    Inbox& inbox_;
    Outbox& outbox_;
    std::vector<Copy> copies_;
    std::vector<Helping> helpings_;
    std::vector<Ending> endings_;
    std::array<RdmaResult, max_copies> results_{};
    bool can_advance_ = false;
    std::uint64_t chunks_copied_ = 0;
    std::uint64_t chunks_helped_ = 0;
    std::uint64_t denials_ = 0;
    Birthplace birthplace_;
};

}  // namespace braid::driver::shm
