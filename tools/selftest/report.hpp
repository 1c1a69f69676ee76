// What braid selftest finds out.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/host.hpp"
#include "tools/selftest/check.hpp"

namespace braid::tools::selftest {

/// By device, then by name.
using Counters = std::map<std::string, std::map<std::string, std::uint64_t>>;

/// Of one side of a check.
struct Outcome {
    std::string failure{};  ///< Empty if it passed.
    std::vector<std::string> log{};
    Counters counters{};
};

struct Result {
    Check check;
    std::string skipped_because{};  ///< Empty if it ran.
    double seconds = 0;
    Outcome local{};
    Outcome peer{};

    bool failed() const { return !local.failure.empty() || !peer.failure.empty(); }
    const char* verdict() const {
        return failed() ? "failed" : skipped_because.empty() ? "passed" : "skipped";
    }
};

/// The checks on one list of devices.
struct Round {
    std::string devices{};
    std::vector<Result> results{};

    Counters total(Outcome Result::* side) const;
};

struct Report {
    std::vector<Fact> host{};
    std::vector<Fact> peer{};  ///< Empty if this host was alone.
    std::vector<Round> rounds{};

    std::size_t count(std::string_view verdict) const;
    bool passed() const { return count("failed") == 0 && count("passed") > 0; }
};

/// In Markdown, of a kind that also reads well in a terminal.
void print_report(const Report& report);

}  // namespace braid::tools::selftest
