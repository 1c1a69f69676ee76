#include "tests/support/log.hpp"

#include <sys/wait.h>

#include <future>
#include <thread>

#include "tests/support/node.hpp"

namespace braid::test {
namespace {

using Lines = std::vector<std::pair<LogLevel, std::string>>;

TEST(LogSink, TakesThePlaceOfStandardErrorUntilItIsRemoved) {
    run_hosts(1, [](Host&) {
        Lines lines;
        set_log_level(LogLevel::warn);
        set_log_sink([&](LogLevel level, std::string_view line) { lines.emplace_back(level, line); });
        EXPECT_EQ(log_of([] { log(LogLevel::error, "first"); }), "");
        log(LogLevel::info, "below the level");
        set_log_sink(nullptr);
        EXPECT_TRUE(log_of([] { log(LogLevel::warn, "last"); }).ends_with("warn: last\n"));
        EXPECT_EQ(lines, (Lines{{LogLevel::error, "first"}}));
    });
}

TEST(LogSink, GetsBraidsOwnLines) {
    run_hosts(1, [](Host& host) {
        std::string text;
        set_log_level(LogLevel::info);
        set_log_sink([&](LogLevel, std::string_view line) { text += line; });
        Node(host).endpoint.close();
        set_log_sink(nullptr);
        EXPECT_NE(text.find("closed 127.0.0.1:"), std::string::npos) << text;
    });
}

TEST(LogSink, LosesNoLineIfItThrowsOrLogs) {
    run_hosts(1, [](Host&) {
        set_log_sink([](LogLevel, std::string_view) {
            log(LogLevel::error, "inner");
            set_log_sink(nullptr);  // This throws.
        });
        const std::string text = log_of([] { log(LogLevel::error, "outer"); });
        EXPECT_NE(text.find("error: inner\n"), std::string::npos);
        EXPECT_TRUE(text.ends_with("error: outer\n"));
    });
}

TEST(LogSink, IsReplacedOnlyAfterItsLastCallAndWorksInAChildForkedDuringOne) {
    run_hosts(1, [](Host&) {
        std::promise<void> entered;
        std::atomic<bool> has_returned = false;
        set_log_sink([&](LogLevel, std::string_view line) {
            if (line == "from the child") _exit(7);
            entered.set_value();
            std::this_thread::sleep_for(std::chrono::milliseconds(200));
            has_returned = true;
        });
        const std::jthread other([] { log(LogLevel::error, "slow"); });
        entered.get_future().wait();
        const pid_t child = fork();
        if (child == 0) {
            alarm(20);
            log(LogLevel::error, "from the child");
            _exit(0);
        }
        set_log_sink(nullptr);
        EXPECT_TRUE(has_returned);
        int status = 0;
        waitpid(child, &status, 0);
        EXPECT_EQ(status, W_EXITCODE(7, 0));
    });
}

}  // namespace
}  // namespace braid::test
