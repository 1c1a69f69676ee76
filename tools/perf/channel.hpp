// What a test needs from a transport. Implement it to measure another one with the same tests.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

#include <braid/types.hpp>

namespace braid::tools::perf {

inline constexpr std::uint64_t max_window = 4096;

// Every channel keeps to these, so that comparisons are fair.
/// Two pollers on one core would otherwise take a time slice for each message.
inline constexpr unsigned polls_before_yielding = 256;
/// The most that send_alone() copies.
inline constexpr std::size_t largest_copied = 256;

/// Messages of one lane arrive in order, and never match the other's receives.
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

/// What one link of one side has carried. Plain data, since the server sends its own to the client.
struct Traffic {
    char device[64];
    std::uint64_t packets_sent;
    std::uint64_t bytes_sent;
    std::uint64_t packets_received;
    std::uint64_t bytes_received;
    std::uint64_t packets_resent;
    std::uint64_t rdma_bytes;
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

    virtual std::vector<Traffic> traffic() const = 0;

    /// Sends plain data on the control lane, and waits.
    template <class T>
    void tell(const T& value) {
        Request request;
        send(Lane::control, std::as_bytes(std::span(&value, 1)), request);
        wait(request);
    }

    template <class T>
    T hear() {
        T value{};
        Request request;
        receive(Lane::control, std::as_writable_bytes(std::span(&value, 1)), request);
        wait(request);
        if (request.length != sizeof value)
            throw std::runtime_error("the peer is not this version of braid perf");
        return value;
    }
};

}  // namespace braid::tools::perf
