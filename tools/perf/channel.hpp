// What a test needs from a transport. Implement it to measure another one with the same tests.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include <braid/memory.hpp>
#include <braid/statistics.hpp>

namespace braid::tools::perf {

struct RpcSide;

inline constexpr std::uint64_t max_window = 4096;

// Every channel keeps to these, so that comparisons are fair.
/// Two pollers on one core would otherwise take a time slice for each message.
inline constexpr unsigned polls_before_yielding = 256;
/// The most that send_alone() copies.
inline constexpr std::size_t largest_copied = 256;

/// Changes with any control message, so that different versions never misread each other.
inline constexpr std::uint64_t protocol_version = 3;

/// Messages of one lane arrive in order, and never match another's receives.
enum class Lane : std::uint8_t { control, data };

/// An operation that may be under way. It must stay where it is until it has been waited for.
struct Request {
    bool pending = false;
    std::uint64_t length = 0;
};

/// In the peer's memory.
struct Place {
    std::uint64_t key = 0;
    std::uint64_t offset = 0;

    Place operator+(std::uint64_t bytes) const { return {key, offset + bytes}; }
};

enum class AtomicKind : std::uint8_t { fetch_add, compare_swap };

/// The words of one atomic operation. Like a request, they must stay where they are.
struct AtomicWords {
    std::uint64_t operand = 0;
    std::uint64_t compare = 0;
    std::uint64_t fetched = 0;
};

/// One end of a pair. Every failure throws, and no buffer or request is touched after that.
class Channel {
public:
    virtual ~Channel() = default;

    virtual void send(Lane lane, ConstBytes message, Request& request) = 0;
    /// For a message that nothing follows until it is answered: it may be copied, and end at once.
    virtual void send_alone(Lane lane, ConstBytes message, Request& request) { send(lane, message, request); }
    virtual void receive(Lane lane, Bytes buffer, Request& request) = 0;
    /// Returns at once for a request that is not pending.
    virtual void wait(Request& request) = 0;

    /// Opens memory to the peer, in place of any before, and returns its start. Empty memory just closes.
    virtual Place expose(Bytes memory) = 0;
    /// Ends when the data is visible at the peer.
    virtual void write(ConstBytes source, Place target, Request& request) = 0;
    virtual void read(Bytes sink, Place source, Request& request) = 0;
    virtual void atomic(AtomicKind kind, AtomicWords& words, Place target, Request& request) = 0;

    // Only Braid has these.

    /// As expose(), for the peer's NIC alone.
    virtual Place expose_to_nic(Bytes /*memory*/) { lack("batches"); }
    /// The ranges count from `source` and `target`. The peer gets a notice, and ignores it.
    virtual void write_batch(ConstBytes /*source*/, Place /*target*/, std::span<const Range> /*ranges*/,
                             Request& /*request*/) {
        lack("batches");
    }
    /// The kind of memory that holds this side's data. Control messages are always in host memory.
    virtual MemoryKind memory_kind() const { return MemoryKind::host; }
    virtual MemoryRegion register_cuda(Bytes /*memory*/) { lack("GPU memory"); }
    /// As in Statistics.
    virtual std::uint64_t staged_bytes() const { return 0; }
    /// It is opened at first use.
    virtual RpcSide& rpc_side() { lack("RPC"); }
    /// Polls its node once, or sleeps for it. Throws if the peer has failed an operation of this channel.
    virtual void advance_rpc() { lack("RPC"); }

    /// Empty if the transport does not tell.
    virtual std::vector<LinkStatistics> links() const = 0;

    /// Sends plain data on the control lane, and waits.
    template <class T>
    void tell(const T& value) {
        tell_bytes(std::as_bytes(std::span(&value, 1)));
    }

    template <class T>
    T hear() {
        T value{};
        hear_bytes(std::as_writable_bytes(std::span(&value, 1)));
        return value;
    }

    void tell_text(const std::string& text) {
        tell<std::uint64_t>(text.size());
        tell_bytes(std::as_bytes(std::span(text)));
    }

    std::string hear_text() {
        const auto length = hear<std::uint64_t>();
        expect(length <= longest_text);
        std::string text(length, '\0');
        hear_bytes(std::as_writable_bytes(std::span(text)));
        return text;
    }

    /// Both sides call it first. It connects them, so that each notices if the other fails.
    void greet() {
        tell(protocol_version);
        expect(hear<std::uint64_t>() == protocol_version);
    }

private:
    static constexpr std::uint64_t longest_text = 1 << 20;

    [[noreturn]] static void lack(const std::string& what) {
        throw std::runtime_error("this transport has no " + what);
    }

    static void expect(bool understood) {
        if (!understood) throw std::runtime_error("the peer is not this version of braid perf");
    }

    void tell_bytes(ConstBytes message) {
        Request request;
        send(Lane::control, message, request);
        wait(request);
    }

    void hear_bytes(Bytes buffer) {
        Request request;
        receive(Lane::control, buffer, request);
        wait(request);
        expect(request.length == buffer.size());
    }
};

}  // namespace braid::tools::perf
