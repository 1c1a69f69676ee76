// The control channel of braid selftest. It does not go through Braid, which may be what is broken.
#pragma once

#include <chrono>
#include <initializer_list>
#include <optional>
#include <string>

#include <braid/address.hpp>

#include "tools/descriptor.hpp"

namespace braid::tools::selftest {

using Clock = std::chrono::steady_clock;

/// Travels as a line of text: the kind, then the rest.
struct Record {
    enum class Kind : char {
        greeting = 'g',  ///< The sender's release. Facts follow, up to an `end`.
        fact = 'i',      ///< A label, '=', and a value.
        run = 'r',       ///< The name of a check, and its time limit in seconds.
        word = 'w',      ///< From one side of a check to the other.
        count = 'c',     ///< A device, the name of a counter, and its value.
        log = 'l',
        failure = 'f',
        skip = 'k',  ///< Why the sender cannot run the check.
        success = 's',
        end = 'e',      ///< Of the facts, of one side of a check, or of all checks.
        closed = '\0',  ///< Never sent: the other end is gone, or sent a malformed record.
    };

    Kind kind;
    std::string text{};
};

class ControlChannel {
public:
    explicit ControlChannel(Descriptor socket);
    /// Two ends on this host. Throws.
    static std::pair<ControlChannel, ControlChannel> make_pair();
    /// Over TCP. Throws.
    static ControlChannel connect(const Address& listener, std::chrono::seconds limit);

    /// If it fails, take() soon gives `closed`.
    void send(const Record& record);
    /// Never blocks.
    std::optional<Record> take();
    /// Gives `closed` at the deadline.
    Record receive(Clock::time_point deadline);
    /// Once take() has given nothing on each channel, sleeps until one may have more. Nulls are left out.
    static void await(std::initializer_list<const ControlChannel*> channels, Clock::time_point deadline);

private:
    Descriptor socket_;
    std::string unread_;
};

class Listener {
public:
    /// Throws.
    explicit Listener(const Address& address);

    /// With the port that the kernel chose, if it was 0.
    Address address() const;
    /// Waits without limit. Throws.
    ControlChannel accept();

private:
    Descriptor socket_;
};

}  // namespace braid::tools::selftest
