// Commands lend a buffer to a peer. They lie in the lender's segment, so the peer may hold any number for any
// time, and they end in any order. A key is a command's index and generation, so a stale key matches no
// command.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "driver/shm/peer.hpp"

namespace braid::driver::shm {

constexpr std::uint32_t units_in(std::uint64_t size) {
    return (size + copy_unit - 1) / copy_unit;
}

/// Units [first, first + count) of a copy.
struct Chunk {
    std::uint32_t first = 0;
    std::uint32_t count = 0;
};

/// What a BufferedChunk holds of a copy. The copy must have that unit.
inline Bytes buffered_part(Bytes copy, std::uint32_t first_unit) {
    const Bytes rest = copy.subspan(first_unit * copy_unit);
    return rest.first(std::min<std::size_t>(rest.size(), units_per_buffer * copy_unit));
}

/// The owner's side. It keeps a private copy of each loan, since the peer can overwrite the command.
class CommandTable {
public:
    explicit CommandTable(Segment& segment)
        : commands_(segment.commands.data()), gpu_loans_(segment.gpu_loans.data()) {}

    /// Returns the key. `units` are those that the two ends are to share out.
    std::optional<std::uint64_t> open(std::shared_ptr<Peer> holder, Bytes buffer, Access access,
                                      std::uint32_t units,
                                      const std::optional<GpuLoan>& gpu_loan = {}) noexcept;

    /// Whether the command is open and lets that peer access that range of host memory.
    bool allows(const Peer& holder, RemoteSpot spot, std::uint64_t size, Access access) const;

    enum class Share : std::uint8_t { more, peer_is_busy, all_done, garbage };
    /// Claims up to chunk.count units from chunk.first on, where the owner's previous claim ended.
    Share claim_front(std::uint64_t key, Chunk& chunk);

    /// Closes the command, so that the peer can begin no further chunk.
    void withdraw(std::uint64_t key);
    /// Whether the peer may yet write to the buffer. One that only reads discards what it read too late, but
    /// a GPU faults if the memory is freed, so its reads count too.
    bool is_being_written(std::uint64_t key) const;
    void recycle(std::uint64_t key);
    /// Returns a peer that still writes to one of the buffers, or null.
    Peer* withdraw_all();

    std::size_t in_use() const { return loans_.size() - free_.size(); }

private:
    struct Loan {
        std::shared_ptr<Peer> holder;
        Bytes buffer;
        std::uint32_t generation = 0;
        Access access = Access::read;
        bool open = false;
        bool is_on_gpu = false;
    };

    Command* commands_ = nullptr;
    GpuLoan* gpu_loans_ = nullptr;
    std::vector<Loan> loans_;
    std::vector<std::uint32_t> free_;
};

/// The holder's side. It keeps the owner's segment mapped.
class HeldCommand {
public:
    /// Empty unless the command is open and allows that access to the transport `holder`.
    static std::optional<HeldCommand> find(std::shared_ptr<Segment> segment, std::uint64_t holder,
                                           RemoteSpot spot, std::uint64_t size, Access access);

    /// Asked after a copy, it tells whether the buffer was still on loan throughout.
    bool is_open() const;
    bool is_on_gpu() const { return command_->is_on_gpu.load() != 0; }
    /// It can be trusted if the command is still open afterwards.
    GpuLoan gpu_loan() const { return segment_->gpu_loans[command_ - segment_->commands.data()]; }

    /// The units that neither end has claimed. None if the command has been withdrawn.
    Chunk unclaimed() const;

    /// Marks the command busy, unless it has been withdrawn.
    bool enter();
    /// Likewise, and claims up to `most` of the last units that are left.
    std::optional<Chunk> claim_back(std::uint32_t most);
    /// Ends enter() or claim_back(), and puts back the units that could not be copied.
    void leave(std::uint32_t undone = 0);

private:
    HeldCommand(std::shared_ptr<Segment> segment, Command& command, std::uint32_t generation)
        : segment_(std::move(segment)), command_(&command), generation_(generation) {}

    std::shared_ptr<Segment> segment_;
    Command* command_;
    std::uint32_t generation_;
};

}  // namespace braid::driver::shm
