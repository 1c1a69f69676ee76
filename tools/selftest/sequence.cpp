#include "tools/selftest/sequence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "tools/selftest/supervisor.hpp"

namespace braid::tools::selftest {
namespace {

using Kind = Record::Kind;

/// For a partner that has nothing else to do.
constexpr std::chrono::seconds answer_limit{30};

std::vector<Check> all_checks() {
    std::vector<Check> all;
    for (const auto topic :
         {network_checks, message_checks, memory_checks, progress_checks, lifetime_checks, gpu_checks}) {
        for (const Check& check : topic()) all.push_back(check);
    }
    return all;
}

void show_progress(std::string_view text) {
    if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K{}", text);
}

}  // namespace

std::vector<Check> choose_checks(const std::vector<std::string>& names) {
    std::vector<Check> checks = all_checks();
    for (const std::string& name : names) {
        if (std::ranges::count(checks, name, &Check::name) > 0) continue;
        std::string choices;
        for (const Check& check : checks)
            choices += fmt::format("{}{}", choices.empty() ? "" : ", ", check.name);
        throw std::runtime_error(fmt::format("there is no check '{}'; the choices are {}", name, choices));
    }
    if (!names.empty())
        std::erase_if(checks, [&](const Check& check) { return std::ranges::count(names, check.name) == 0; });
    return checks;
}

std::vector<Fact> greet(ControlChannel& partner, const std::vector<Fact>& facts) {
    partner.send({Kind::greeting, version()});
    for (const Fact& fact : facts) partner.send({Kind::fact, fact.label + "=" + fact.value});
    partner.send({Kind::end});

    const auto deadline = Clock::now() + answer_limit;
    Record record = partner.receive(deadline);
    if (record.kind == Kind::greeting && record.text != version()) {
        throw std::runtime_error(
            fmt::format("the peer runs Braid {}, and this is {}; the checks need one release at both ends",
                        record.text, version()));
    }
    std::vector<Fact> theirs;
    if (record.kind == Kind::greeting) {
        for (record = partner.receive(deadline); record.kind == Kind::fact;
             record = partner.receive(deadline)) {
            const std::size_t equals = record.text.find('=');
            theirs.push_back({record.text.substr(0, equals), record.text.substr(equals + 1)});
        }
    }
    if (theirs.empty() || record.kind != Kind::end)
        throw std::runtime_error("the peer does not answer as `braid selftest` does");
    return theirs;
}

std::vector<Result> lead(ControlChannel& partner, const std::vector<Check>& checks, const Settings& settings,
                         std::chrono::seconds limit) {
    const Setup setup{.settings = settings, .limit = limit, .leads = true};
    std::vector<Result> results;
    std::string obstacle;
    for (const Check& check : checks) {
        Result& result = results.emplace_back(Result{.check = check, .skipped_because = obstacle});
        if (!obstacle.empty()) continue;
        partner.send({Kind::run, fmt::format("{} {}", check.name, limit.count())});
        show_progress(fmt::format("Checking {} {}", check.name, settings.devices));
        const bool has_partner = supervise(setup, partner, result);
        show_progress("");
        if (check.is_vital && result.failed()) obstacle = fmt::format("It needs '{}' to pass", check.name);
        if (!has_partner) obstacle = "The peer is lost";
    }
    partner.send({Kind::end});
    return results;
}

std::vector<Result> follow(ControlChannel& partner, const Settings& settings) {
    std::vector<Result> results;
    for (;;) {
        const Record record = partner.receive(Clock::now() + answer_limit);
        if (record.kind == Kind::end) return results;
        std::string name;
        std::uint16_t seconds = 0;
        if (record.kind != Kind::run || !(std::istringstream(record.text) >> name >> seconds))
            throw std::runtime_error("the peer went away before its last check");

        const Setup setup{.settings = settings, .limit = std::chrono::seconds(seconds)};
        Result& result = results.emplace_back(Result{.check = choose_checks({name}).front()});
        if (!supervise(setup, partner, result)) return results;
    }
}

}  // namespace braid::tools::selftest
