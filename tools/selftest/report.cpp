#include "tools/selftest/report.hpp"

#include <fmt/core.h>

#include <utility>

#include "tools/text.hpp"

namespace braid::tools::selftest {
namespace {

void print_facts(const char* title, const std::vector<Fact>& facts) {
    if (facts.empty()) return;
    fmt::print("\n### {}\n\n", title);
    for (const Fact& fact : facts)
        fmt::print("    {:<15} {}\n", printable(fact.label), printable(fact.value));
}

void print_outcome(const char* side, const Outcome& outcome) {
    fmt::print("        {}: {}\n", side, outcome.failure.empty() ? "passed" : outcome.failure);
    for (const std::string& line : outcome.log) fmt::print("            {}\n", line);
}

void print_result(const Result& result) {
    const Check& check = result.check;
    if (!result.skipped_because.empty())
        return fmt::print("    skipped {:<14}{:>8}  {}\n", check.name, "", result.skipped_because);
    fmt::print("    {:<8}{:<14}{:>6.2f} s  {}\n", result.failed() ? "FAILED" : "passed", check.name,
               result.seconds, check.promise);
    if (const std::optional<GpuBytes> bytes = result.gpu_bytes()) {
        fmt::print("{:36}{} B by RDMA, {} B by CUDA IPC, {} B staged through the host\n", "", bytes->by_nic,
                   bytes->by_ipc, bytes->staged);
    }
    if (!result.failed()) return;
    print_outcome("local", result.local);
    print_outcome("peer", result.peer);
}

void print_counters(const char* side, const Counters& counters) {
    constexpr std::size_t width = 100;
    for (const auto& [device, values] : counters) {
        fmt::print("\n    {} {}:\n", side, printable(device));
        std::string line;
        for (const auto& [name, value] : values) {
            const std::string item = fmt::format(" {}={}", name, value);
            if (line.size() + item.size() > width) fmt::print("       {}\n", std::exchange(line, {}));
            line += item;
        }
        fmt::print("       {}\n", line);
    }
}

}  // namespace

std::optional<GpuBytes> Result::gpu_bytes() const {
    if (!check.needs_gpu || !skipped_because.empty()) return std::nullopt;
    GpuBytes bytes;
    for (const Outcome* side : {&local, &peer}) {
        for (const auto& [device, values] : side->counters) {
            for (const auto& [name, value] : values) {
                if (name == "staged_bytes") bytes.staged += value;
                // All of the check's buffers are on a GPU, where shm has no other way to copy directly.
                if (name == "rdma_bytes_read" || name == "rdma_bytes_written")
                    (device == "shm" ? bytes.by_ipc : bytes.by_nic) += value;
            }
        }
    }
    return bytes;
}

Counters Round::total(Outcome Result::* side) const {
    Counters sums;
    for (const Result& result : results) {
        for (const auto& [device, values] : (result.*side).counters) {
            for (const auto& [name, value] : values) sums[device][name] += value;
        }
    }
    return sums;
}

std::size_t Report::count(std::string_view verdict) const {
    std::size_t total = 0;
    for (const Round& round : rounds) {
        for (const Result& result : round.results) total += result.verdict() == verdict ? 1 : 0;
    }
    return total;
}

void print_report(const Report& report) {
    fmt::print("## braid selftest, {}\n", report.peer.empty() ? "on one host" : "against a peer");
    print_facts("This host", report.host);
    print_facts("The peer", report.peer);
    for (const Round& round : report.rounds) {
        fmt::print("\n### Checks on `{}`\n\n", printable(round.devices));
        for (const Result& result : round.results) print_result(result);
        print_counters("local", round.total(&Result::local));
        print_counters("peer", round.total(&Result::peer));
    }
    fmt::print("\n**{}**: {} passed, {} failed, {} skipped.\n", report.passed() ? "PASSED" : "FAILED",
               report.count("passed"), report.count("failed"), report.count("skipped"));
}

}  // namespace braid::tools::selftest
