#include "tests/sim/seeds.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <optional>

#include <braid/log.hpp>

#include "driver/text.hpp"

namespace braid::sim {
namespace {

std::string replay_hint;

std::optional<std::uint64_t> number_from(const char* variable) {
    const char* text = std::getenv(variable);
    if (text == nullptr) return std::nullopt;
    const auto number = parse_number(text);
    check(number.has_value(), "{} must be a number, not \"{}\"", variable, text);
    return number;
}

void print_hint_and_die(int signal) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, replay_hint.data(), replay_hint.size());
    std::signal(signal, SIG_DFL);
    std::raise(signal);
}

}  // namespace

void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t)>& body) {
    // Log lines allocate, so a seed replays only at one level, whatever BRAID_LOG says.
    set_log_level(LogLevel::warn);
    // A crash, or a hang that the test runner ends, has a seed too.
    for (const int signal : {SIGSEGV, SIGABRT, SIGFPE, SIGTERM, SIGTRAP})
        std::signal(signal, print_hint_and_die);

    const auto chosen = number_from("SIM_SEED");
    const std::uint64_t first = chosen.value_or(1);
    count = number_from("SIM_SEEDS").value_or(chosen ? 1 : count * number_from("SIM_SCALE").value_or(1));

    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    for (std::uint64_t seed = first; seed < first + count && !has_failed(); ++seed) {
        replay_hint = fmt::format("Replay with: SIM_SEED={} {} --gtest_filter={}.{}\n", seed,
                                  program_invocation_name, test.test_suite_name(), test.name());
        body(seed);
        if (has_failed()) ADD_FAILURE() << replay_hint;
    }
}

void fail(const std::string& why) {
    // Later failures are mostly consequences of the first.
    if (!has_failed()) ADD_FAILURE() << why;
}

bool has_failed() {
    return testing::Test::HasFailure();
}

bool tracing() {
    static const bool enabled = std::getenv("SIM_TRACE") != nullptr;
    return enabled;
}

}  // namespace braid::sim
