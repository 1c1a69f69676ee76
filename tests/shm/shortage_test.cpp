// Memory runs out at each allocation of a first conversation in turn, and every message still arrives.
#include "tests/shm/lockstep.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

/// Inline, buffered, and by rendezvous.
constexpr std::array<std::size_t, 3> sizes = {8, 5000, 600'000};

/// An end that has memory for so many allocations. The call in which it runs out gets no more, and later
/// calls get all that they want.
class Talker {
public:
    Talker(const char* devices, std::optional<std::size_t> allowed)
        : end_(Progress::manual, devices), allowed_(allowed) {}

    void meet(const Talker& other) { end_.table.insert(other.end_.endpoint.address()); }
    bool has_run_out() const { return !allowed_; }
    bool is_done() const { return completed_ == 2 * sizes.size(); }

    void speak() {
        for (std::size_t i = 0; i < sizes.size(); ++i) {
            outgoing_[i] = pattern(sizes[i], i);
            post([&] { return end_.endpoint.send(peer(0), outgoing_[i]); });
        }
    }

    void listen() {
        for (std::size_t i = 0; i < sizes.size(); ++i) {
            incoming_[i].resize(sizes[i]);
            post([&] { return end_.endpoint.receive(incoming_[i]); });
        }
    }

    void poll() {
        std::size_t count = 0;
        call([&] { count = end_.queue.poll(end_.completions); });
        for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(end_.completions[i].status, Status::ok);
        completed_ += count;
    }

    bool has_heard() const { return has_pattern(incoming_.back(), sizes.size() - 1); }

    void check_messages() const {
        for (std::size_t i = 0; i < sizes.size(); ++i) EXPECT_TRUE(has_pattern(incoming_[i], i)) << i;
    }

private:
    void call(const std::function<void()>& work) {
        if (!allowed_) return work();
        const std::size_t count = without_memory(work, *allowed_);
        allowed_ = count > *allowed_ ? std::nullopt : std::optional(*allowed_ - count);
    }

    void post(const std::function<Status()>& attempt) {
        Status status = Status::ok;
        call([&] { status = attempt(); });
        if (status == Status::out_of_memory) status = attempt();
        ASSERT_EQ(status, Status::ok);
    }

    std::array<Buffer, sizes.size()> outgoing_;
    std::array<Buffer, sizes.size()> incoming_;
    End end_;
    std::optional<std::size_t> allowed_;
    std::size_t completed_ = 0;
};

enum class Opening : std::uint8_t { starved_end_speaks, other_end_speaks, both_speak };

/// False if the conversation needed no more than the allocations that were allowed.
bool converse(const char* devices, Opening opening, std::size_t allowed) {
    SCOPED_TRACE(testing::Message() << "opening " << static_cast<int>(opening) << ", allocation " << allowed);
    Talker starved(devices, allowed);
    Talker other(devices, std::nullopt);
    starved.meet(other);
    other.meet(starved);
    const auto poll_until = [&](const std::function<bool()>& condition) {
        while (!condition()) {
            starved.poll();
            other.poll();
        }
    };

    Talker& first = opening == Opening::starved_end_speaks ? starved : other;
    Talker& second = opening == Opening::starved_end_speaks ? other : starved;
    first.speak();
    if (opening == Opening::both_speak) second.speak();
    second.poll();
    second.listen();
    poll_until([&] { return second.has_heard(); });
    if (opening != Opening::both_speak) second.speak();
    first.listen();
    poll_until([&] { return first.is_done() && second.is_done(); });
    first.check_messages();
    second.check_messages();
    return starved.has_run_out();
}

class Shortage : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Devices, Shortage, testing::Values("shm", "udp:lo", "shm,udp:lo"));

TEST_P(Shortage, AtAnyAllocationOfAFirstConversationLosesNothing) {
    for (const Opening opening :
         {Opening::starved_end_speaks, Opening::other_end_speaks, Opening::both_speak}) {
        run_hosts(1, [&](Host&) {
            const LogCapture log;
            std::size_t allowed = 0;
            while (converse(GetParam(), opening, allowed)) ++allowed;
            EXPECT_GT(allowed, 0U);
        });
    }
}

}  // namespace
}  // namespace braid::test
