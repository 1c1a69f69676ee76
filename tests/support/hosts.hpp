// Runs one GoogleTest case in several real processes. Nothing here needs libbraid.
//
//     TEST(Example, Greeting) {
//         run_hosts({[](Host& host) { host.tell(1, 42); },
//                    [](Host& host) { EXPECT_EQ(host.hear<int>(0), 42); }});
//     }
//
// Hosts are forked, so the test's own process must not open Braid or start threads. EXPECT, ASSERT and
// GTEST_SKIP work in any thread of a host (HasFailure() does not). A failed ASSERT, an exception or a crash
// ends all hosts.
#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <functional>
#include <source_location>
#include <string>
#include <type_traits>
#include <vector>

#include "tests/support/rig.hpp"

namespace braid::test {

using Where = std::source_location;

struct Stage;

/// One process of a test, and its out-of-band channel to the others. Waits sleep. For one thread at a time.
class Host {
public:
    Host(Stage& stage, int index) : stage_(stage), index_(index) {}

    int index() const { return index_; }
    int count() const;
    pid_t pid(int host) const;

    /// Notes how far this host has come, for the report of a hang. Every call that waits does so too.
    void mark(Where where = Where::current());

    /// Waits for all hosts that have not ended.
    void barrier(Where where = Where::current());

    /// Values from one host to another arrive in order. A value is a string, or trivially copyable.
    template <class Value>
    void tell(int to, const Value& value, Where where = Where::current()) {
        mark(where);
        if constexpr (std::is_same_v<Value, std::string>) {
            write_record(to, value);
        } else {
            static_assert(std::is_trivially_copyable_v<Value>);
            write_record(to, std::string(reinterpret_cast<const char*>(&value), sizeof value));
        }
    }

    /// Throws if the other host ends first.
    template <class Value>
    Value hear(int from, Where where = Where::current()) {
        mark(where);
        if constexpr (std::is_same_v<Value, std::string>) {
            return read_record(from);
        } else {
            Value value{};
            read_value(from, &value, sizeof value);
            return value;
        }
    }

    /// Whether hear() would not have to wait.
    bool has_news(int from) const;

    /// tell() and hear() with nothing to say.
    void notify(int to, Where where = Where::current()) { tell(to, true, where); }
    void await(int from, Where where = Where::current()) { hear<bool>(from, where); }

    /// Every host gives a small value and gets all of them, by index.
    template <class Value>
    std::vector<Value> exchange(const Value& mine, Where where = Where::current()) {
        for (int to = 0; to < count(); ++to) tell(to, mine, where);
        std::vector<Value> all;
        all.reserve(count());
        for (int from = 0; from < count(); ++from) all.push_back(hear<Value>(from, where));
        return all;
    }

    /// Called about once a millisecond during the waits here, for hosts that must keep polling.
    void while_waiting(std::function<void()> work) { work_ = std::move(work); }

    /// SIGKILL, which the test then expects; returns when the host is gone. It may be this host.
    void kill(int host, Where where = Where::current());
    /// SIGSTOP; returns when all threads of the host stand still.
    void stop(int host, Where where = Where::current());
    void resume(int host);
    void await_exit(int host, Where where = Where::current());
    /// Ends this host as a success, running no destructors.
    [[noreturn]] static void exit();

private:
    void write_record(int to, const std::string& record);
    std::string read_record(int from);
    void read_value(int from, void* value, std::size_t size);
    bool read_exactly(int socket, void* into, std::size_t size);
    void signal(int host, int number);
    void rest();

    Stage& stage_;
    int index_;
    std::function<void()> work_;
};

using Body = std::function<void(Host&)>;

struct HostOptions {
    /// After this, stretched by RIG_SLOW, the hosts are killed and the test says where each one was.
    std::chrono::seconds limit{60};
    /// The rig's place for each host, if not its index. Two hosts may share one.
    std::vector<int> places{};
};

/// Runs each body in a process of its own, and returns when all have ended.
void run_hosts(const std::vector<Body>& bodies, const HostOptions& options = {});
/// Runs the same body in `count` processes.
void run_hosts(int count, const Body& body, const HostOptions& options = {});

}  // namespace braid::test
