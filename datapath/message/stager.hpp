// Moves the bytes of device memory that travel in frames, through the host, in pieces that overlap with the
// transfer. A source's pieces are downloaded ahead of its frames, and a sink's uploaded as they arrive.
//
// A piece holds a pinned block only while it fills or is copied, and lies in ordinary memory while it waits.
// So a peer that stalls keeps no block from the others. An operation cannot end while it has copies.
#pragma once

#include "datapath/base/clock.hpp"
#include "datapath/base/flush_alarm.hpp"
#include "datapath/base/pool.hpp"
#include "datapath/message/peer.hpp"

namespace braid::message {

class Stager;

struct StagedPiece final : driver::RdmaWaiter, Hook<Queued> {
    StagedPiece(Stager& owner, Op& operation, driver::Access its_access, std::uint64_t its_offset)
        : stager(owner), op(operation), access(its_access), offset(its_offset) {}
    void on_rdma_result(bool succeeded) noexcept override;
    std::uint64_t end() const { return offset + size; }

    Stager& stager;
    Op& op;
    driver::Access access;  ///< To the device.
    std::uint64_t offset;   ///< In the operation's bytes.
    std::size_t size = 0;
    std::size_t copied = 0;  ///< With what is under way. Each part of a list takes a copy of its own.
    std::uint32_t turn = 0;  ///< Of the NIC that has its latest copy.
    std::uint8_t failures = 0;
    bool has_failed = false;
    bool has_set_alarm = false;
    bool is_ready = false;  ///< A download whose bytes are in `buffer`.
    memory::StagingPool* pool = nullptr;
    Bytes block{};
    Buffer buffer;
    Downloads later;
};

class Stager final : Timer {
public:
    /// Called from a transport's poll or from a timer, never from inside a call of the stager's.
    class Listener {
    public:
        /// One of the operation's copies has ended. Op::has_bad_memory tells whether any has failed.
        virtual void on_staged(Op& op, driver::Access access) = 0;

    protected:
        ~Listener() = default;
    };

    /// `alarm` is null if nothing polls while the program computes. Throws std::bad_alloc.
    Stager(memory::DeviceBuffers& devices, BatchClock& clock, Timers& timers, FlushAlarm* alarm,
           Listener& listener);
    Stager(const Stager&) = delete;
    Stager& operator=(const Stager&) = delete;
    ~Stager() { timers_.retire(*this); }

    /// Sets the endpoint's connector, whose NICs make the copies that CUDA may not.
    void use(driver::Connector& network) { nic_.connector = &network; }

    memory::DeviceBuffers& devices() const { return devices_; }
    std::uint64_t staged_bytes() const { return staged_bytes_; }

    // For sinks, in memory of any kind.

    /// Makes sure that one store() into device memory works. False if memory ran out.
    bool reserve();
    /// Likewise, and also false while too much waits for the device: the peer then has to wait.
    bool admit();
    bool can_store(const Op& op) { return !op.parts.is_on_device() || admit(); }
    /// The operation must have its peer.
    [[gnu::always_inline]] void store(Op& op, std::uint64_t offset, ConstBytes bytes) {
        if (op.parts.is_on_device()) [[unlikely]]
            return upload(op, offset, bytes);
        op.parts.scatter(offset, bytes);
    }

    /// It scans all pieces.
    bool is_uploading_for(const Peer& peer) const;

    // For sources in device memory.

    /// Downloads the bytes from Op::moved on, a few pieces ahead. False if memory ran out.
    bool fetch(Op& op, std::uint64_t end);
    static bool is_fetching(const Op& op) { return op.downloads != nullptr && !op.downloads->is_ready; }
    /// The downloaded bytes at Op::moved. Needs fetch(), and then !is_fetching().
    static Bytes fetched(const Op& op) {
        return op.downloads->buffer.bytes().subspan(op.moved - op.downloads->offset);
    }

    /// Fills `bytes` from the start of the parts, and blocks until that is done.
    Status read_now(const Parts& parts, Bytes bytes);

private:
    friend struct StagedPiece;
    friend struct DestroyPiece;

    void upload(Op& op, std::uint64_t offset, ConstBytes bytes);
    void seal();
    StagedPiece* open(Op& op, driver::Access access, std::uint64_t offset);
    memory::StagingPool* pool_for(const Parts& parts);
    void submit(StagedPiece& piece);
    bool advance(StagedPiece& piece);
    void on_result(StagedPiece& piece, bool succeeded);
    void note_failure(StagedPiece& piece);
    void finish(StagedPiece& piece);
    void start_waiting();
    void log_large_transfer(const Op& op);
    void on_timer(Time now) noexcept override;

    memory::DeviceBuffers& devices_;
    BatchClock& clock_;
    Timers& timers_;
    FlushAlarm* alarm_;
    Listener& listener_;
    memory::Loopback nic_;
    BufferPool buffers_;  ///< Its own, so that the spare is not taken for a buffer in use.
    Buffer spare_;
    Pool<StagedPiece> pieces_;
    StagedPiece* filling_ = nullptr;  ///< The upload that the next bytes may join.
    Time filling_since_{};
    List<StagedPiece, Queued> waiting_;  ///< For a block, or for room on the NIC.
    List<StagedPiece, Queued> ended_;    ///< The listener has not been told of them yet.
    std::size_t unfinished_ = 0;
    std::size_t backlog_bytes_ = 0;  ///< Of uploads that wait for a block.
    Time last_progress_{};
    std::uint64_t staged_bytes_ = 0;
    bool has_logged_large_transfer_ = false;
    bool has_warned_of_nics_ = false;
    bool has_logged_failure_ = false;
};

}  // namespace braid::message
