// What the tests of real Processes share.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include <braid/braid.hpp>
#include <braid/group.hpp>

#include "tests/support/hosts.hpp"

namespace braid::group::test {

using namespace std::chrono_literals;
using braid::test::Host;
using braid::test::run_hosts;

/// Carries values from handlers and callbacks to the test's thread. Declare it before the Process.
template <class Value>
class Channel {
public:
    void put(const Value& value) {
        const std::lock_guard lock(mutex_);
        values_.push_back(value);
        filled_.notify_all();
    }

    /// The limit of run_hosts() bounds the wait.
    Value take() {
        std::unique_lock lock(mutex_);
        filled_.wait(lock, [&] { return !values_.empty(); });
        Value value = std::move(values_.front());
        values_.pop_front();
        return value;
    }

    std::size_t size() {
        const std::lock_guard lock(mutex_);
        return values_.size();
    }

    auto sink() {
        return [this](const Value& value) { put(value); };
    }

private:
    std::mutex mutex_;
    std::condition_variable filled_;
    std::deque<Value> values_;
};

inline std::function<Verdict(const Event&)> recording(Channel<Event>& events,
                                                      Verdict verdict = Verdict::handled) {
    return [&events, verdict](const Event& event) {
        events.put(event);
        return verdict;
    };
}

/// A Process only passes its endpoint's address on, so any will do.
inline Address address_of(int host) {
    return Address::parse("127.0.0.1:" + std::to_string(1000 + host));
}

/// Over udp, a death shows only as a peer timeout.
inline const ProcessOptions short_peer_timeout{.settings = {.peer_timeout = 3s}};

/// A host's Process, with the contacts of all hosts.
struct Scene {
    explicit Scene(Host& host, const ProcessOptions& options = {})
        : process(address_of(host.index()), options), contacts(host.exchange(process.contact())) {}

    /// The contacts of these hosts.
    std::vector<Address> of(std::initializer_list<int> hosts) const {
        std::vector<Address> chosen;
        for (const int host : hosts) chosen.push_back(contacts[host]);
        return chosen;
    }

    Invitation next_invitation() {
        process.on_invitation(invitations.sink());
        return invitations.take();
    }

    void expect_members(const Group& group, std::initializer_list<int> hosts) const {
        std::vector<Member> expected;
        for (const int host : hosts) expected.push_back({address_of(host), contacts[host]});
        ASSERT_EQ(group.members(), expected);
        EXPECT_EQ(group.members().at(group.rank()).contact, process.contact());
    }

    Channel<Event> events;
    Channel<Invitation> invitations;
    Channel<Formed> formed;
    Channel<Result> results;
    Process process;
    std::vector<Address> contacts;
};

inline testing::AssertionResult ended(const Result& result, Outcome outcome, const std::string& words = "") {
    if (result.outcome == outcome && result.message.find(words) != std::string::npos) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << to_string(result.outcome) << ": " << result.message;
}

inline testing::AssertionResult succeeded(const Result& result) {
    return ended(result, Outcome::ok);
}

}  // namespace braid::group::test
