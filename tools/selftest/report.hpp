// What braid selftest finds out.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/host.hpp"
#include "tools/selftest/check.hpp"

namespace braid::tools::selftest {

/// By device, then by name.
using Counters = std::map<std::string, std::map<std::string, std::uint64_t>>;

/// Of one side of a check.
struct Outcome {
    std::string failure{};   ///< Empty if it passed.
    std::string obstacle{};  ///< Why it could not run the check, if so.
    std::vector<std::string> log{};
    Counters counters{};
};

/// Which way the bytes of a check on GPU memory went, summed over both sides.
struct GpuBytes {
    std::uint64_t by_nic = 0;
    std::uint64_t by_ipc = 0;
    std::uint64_t staged = 0;  ///< A byte that is staged at both ends counts twice.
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
    /// Empty unless it is a check on GPU memory, and ran.
    std::optional<GpuBytes> gpu_bytes() const;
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
