// Timeouts on a link that has no room for a whole probe. A random program hung when both of these went wrong:
// each probe left a partial packet at the receiver, until that had room for none but the oldest.
#include "datapath/srd/sender.hpp"

#include <gtest/gtest.h>

namespace braid::srd {
namespace {

class AFullWindow : public testing::Test, private TimeSource {
protected:
    AFullWindow() {
        sender.rails.emplace_back(traits);
        while (sender.has_room(sender.rails[0], clock)) add_and_send();
        add_and_send();
        add_and_send();
    }
    ~AFullWindow() override { sender.reset(records); }

    void add_and_send() {
        Record& record = *records.create();
        record.body = payload;
        sender.add(record);
        send(record);
    }
    void send(Record& record) { sender.on_sent(record, sender.rails[0], true, 0, clock); }

    void time_out() {
        now_ = sender.deadline();
        clock.start_batch();
        sender.on_timer(now_);
    }

    driver::Traits traits;
    std::array<std::byte, 1000> payload{};
    BatchClock clock{*this};
    Records records;
    Sender sender;

private:
    Time now() noexcept override { return now_; }

    Time now_{1s};
};

TEST_F(AFullWindow, LetsTheRestOfAProbeGo) {
    time_out();
    Record& probe = *sender.next_due();
    send(probe);
    sender.undo_sent(probe, 768);
    EXPECT_TRUE(sender.has_room(sender.rails[0], clock));
}

TEST_F(AFullWindow, IsProbedWithItsOldestPacketEvenIfThatIsStillDue) {
    time_out();
    time_out();
    EXPECT_EQ(sender.next_due()->numbers.sequence, wire::first_serial);
}

}  // namespace
}  // namespace braid::srd
