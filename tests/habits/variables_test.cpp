#include <cstdlib>

#include "tests/support/errors.hpp"
#include "tests/support/node.hpp"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

TEST(Variables, ATimeoutTakesAUnit) {
    run_hosts(1, [](Host&) {
        const std::pair<const char*, std::chrono::milliseconds> cases[] = {
            {"250", 250ms}, {"500ms", 500ms},
            {"5s", 5s},     {" 1.1 S ", 1100ms},
            {"2min", 2min}, {"1h", 1h},
            {"1us", 1ms},   {"0s", 0ms},
            {"Never", 0ms}, {"999999999999", 999'999'999'999ms}};
        for (const auto& [text, timeout] : cases) {
            setenv("BRAID_PEER_TIMEOUT_MS", text, 1);
            EXPECT_EQ(Settings{}.peer_timeout.count(), timeout.count()) << text;
        }
        for (const char* text : {"s", "5x", "-5s", "1.2.3s", "1e3", "inf", "5s5", "999999999h"}) {
            setenv("BRAID_PEER_TIMEOUT_MS", text, 1);
            EXPECT_TRUE(is_refused([] { Domain(); }, Status::invalid_argument, "such as 5s")) << text;
        }
    });
}

TEST(Variables, TakeWholeWordsAndATrailingComma) {
    run_hosts(1, [](Host& host) {
        setenv("BRAID_LOG", "Warning", 1);
        setenv("BRAID_PROGRESS", "AUTOMATIC", 1);
        setenv("BRAID_DEVICES", "UDP:lo, ", 1);
        EXPECT_EQ(Settings{}.progress, Progress::automatic);
        EXPECT_EQ(Node(host).endpoint.statistics().links.size(), 1U);
        EXPECT_TRUE(log_enabled(LogLevel::warn) && !log_enabled(LogLevel::info));
    });
}

TEST(Variables, OneThatTheProgramOverridesIsNotParsed) {
    const std::pair<const char*, std::function<Settings()>> cases[] = {
        {"BRAID_DEVICES", [] { return Settings{.devices = "udp:lo"}; }},
        {"BRAID_PEER_TIMEOUT_MS", [] { return Settings{.peer_timeout = 5s}; }},
        {"BRAID_PROGRESS", [] { return Settings{.progress = Progress::manual}; }},
        {"BRAID_REGISTRATION_CACHE", [] { return Settings{.registration_cache = 0}; }},
        {"BRAID_THRESHOLDS", [] { return Settings{.thresholds = {}}; }},
        {"BRAID_LOG",
         [] {
             set_log_level(LogLevel::error);
             return Settings{};
         }},
    };
    for (const auto& each : cases) {
        run_hosts(1, [&](Host& host) {
            setenv(each.first, "nonsense", 1);
            EXPECT_TRUE(is_refused([] { Domain(); }, Status::invalid_argument, each.first));
            EXPECT_NO_THROW(Node(host, {}, Domain(each.second())));
        });
    }
}

}  // namespace
}  // namespace braid::test
