// One of the two processes of a check: its Braid objects, and helpers that wait until the check's deadline.
#pragma once

#include <deque>
#include <functional>
#include <source_location>

#include <braid/braid.hpp>

#include "tools/selftest/buffer.hpp"
#include "tools/selftest/check.hpp"
#include "tools/selftest/control_channel.hpp"

namespace braid::tools::selftest {

using Where = std::source_location;

/// What one side's checks have in common.
struct Setup {
    Settings settings;
    std::chrono::seconds limit{};  ///< For each check.
    bool leads = false;            ///< True for one of the two sides.
};

class Side {
public:
    static constexpr std::size_t pool_size = mib;  ///< For unexpected messages.

    /// Runs one side of the check, sends the result on the control channel, and ends the process.
    [[noreturn]] static void run(const Check& check, const Setup& setup, ControlChannel& channel);

    bool leads() const { return setup_.leads; }
    const Setup& setup() const { return setup_; }
    Timeout time_left() const { return deadline_ - Clock::now(); }

    // Verdicts. Failing ends the process at once, so no buffer is freed while a device uses it.

    [[noreturn]] void fail(const std::string& what, Where where = Where::current());
    void expect(bool holds, const char* otherwise, Where where = Where::current());
    void expect_status(Status status, Status wanted, Where where = Where::current());
    /// The buffer starts with these bytes, and is otherwise untouched.
    void expect_bytes(const Buffer& buffer, ConstBytes wanted, Where where = Where::current());
    /// It is filled with what source() gives the other side for this number.
    void expect_from_peer(const Buffer& buffer, std::uint64_t number, Where where = Where::current());

    Buffer source(std::size_t size, std::uint64_t number) const { return {size, 2 * number + leads()}; }
    Buffer source_of_peer(std::size_t size, std::uint64_t number) const {
        return {size, 2 * number + !leads()};
    }

    // Over the control channel.

    void tell(std::uint64_t value = 0);
    std::uint64_t hear(Where where = Where::current());
    /// Makes no call to Braid while it waits.
    std::uint64_t hear_without_polling(Where where = Where::current());
    /// Gives a value and takes the other side's, so it is a barrier too.
    std::uint64_t meet(std::uint64_t value = 0, Where where = Where::current());

    // Through Braid.

    /// Polls until the condition holds.
    void until(const char* awaited, const std::function<bool()>& condition, Where where = Where::current());
    /// Polls for long enough that the other side, if it is idle, has fallen asleep.
    void linger(Where where = Where::current());
    /// Repeats a post while it is refused with Status::again. It must be accepted in the end.
    void post(const std::function<Status()>& attempt, Where where = Where::current());
    /// Posts, and returns why the operation was refused, or else how it ended.
    Status outcome(const std::function<Status()>& attempt, Where where = Where::current());
    /// These only post. A send writes no completion unless it fails.
    void send(ConstBytes message, PostOptions options = {}, Where where = Where::current());
    void receive(Buffer& buffer, const ReceiveOptions& options = {}, Where where = Where::current());

    bool has_completion() const { return !completions_.empty(); }
    /// The next completion, whatever its status.
    Completion next(Where where = Where::current());
    /// The next completion, which must be a success.
    Completion complete(Where where = Where::current());
    void flush(Where where = Where::current());
    /// One message each way, which the other side must ask for too.
    void exchange(std::size_t size, std::uint64_t number, Where where = Where::current());

    /// Both sides replace their endpoints, and so have no connection and no timer.
    void reopen(Where where = Where::current());
    /// Reports a success, and is killed with the endpoint open.
    [[noreturn]] void die();

    Domain domain;
    AddressTable peers;
    CompletionQueue queue;
    Endpoint endpoint;
    PeerId peer = any_peer;

private:
    Side(const Check& check, const Setup& setup, ControlChannel& channel);

    void introduce(Where where = Where::current());
    void expect_idle(Where where = Where::current());
    void report_counters();
    Status try_post(const std::function<Status()>& attempt, Where where);
    bool listen(const char* awaited, Where where);
    std::string take_word();

    const Setup& setup_;
    ControlChannel& channel_;
    Clock::time_point deadline_;
    std::deque<std::string> words_;
    std::deque<Completion> completions_;
};

}  // namespace braid::tools::selftest
