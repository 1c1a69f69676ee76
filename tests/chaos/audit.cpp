#include "tests/chaos/audit.hpp"

#include <fmt/core.h>

#include <set>

namespace braid::test::chaos {
namespace {

/// The initiator has checked the bytes of a plain write or a read by itself.
bool is_counted_on_arrival(Kind kind) {
    return kind != Kind::write && kind != Kind::read;
}

}  // namespace

void report_breach(const Journal& journal, std::uint32_t index, std::string_view what) {
    const Entry& entry = journal.entries[index];
    throw std::runtime_error(
        fmt::format("breach: {}: operation {}, {} of {} B from worker {} to {}, status {}, arrivals {}", what,
                    index, kind_names[static_cast<std::size_t>(entry.kind)], entry.size, entry.source,
                    entry.target, to_string(entry.status), entry.arrivals.load()));
}

std::optional<Unfinished> find_unfinished(const Journal& journal, std::uint32_t first) {
    // An inject has no completion, so it counts as succeeded once a later send or close() has.
    std::set<Pair> with_later_success;
    for (std::uint32_t index = journal.entry_count; index-- > first;) {
        const Entry& entry = journal.entries[index];
        const WorkerState& source = journal.workers[entry.source];
        const Pair pair{entry.source, entry.target};
        const bool has_closed = source.has_closed;
        const Outcome outcome = entry.outcome;
        bool has_succeeded = outcome == Outcome::succeeded;

        if (outcome == Outcome::pending && entry.kind == Kind::inject) {
            has_succeeded = has_closed || with_later_success.contains(pair);
        } else if (outcome == Outcome::pending && !source.has_ended) {
            return Unfinished{index, "it has not ended"};
        }
        if (!has_succeeded) continue;
        if (entry.kind == Kind::send) with_later_success.insert(pair);
        const bool is_excused = journal.workers[entry.target].has_ended && entry.kind != Kind::atomic;
        if (is_counted_on_arrival(entry.kind) && entry.arrivals == 0 && !is_excused)
            return Unfinished{index, "it succeeded, and has not arrived"};
    }
    return std::nullopt;
}

void check_arrivals(const Journal& journal, std::uint32_t first) {
    for (std::uint32_t index = first; index < journal.entry_count; ++index) {
        const Entry& entry = journal.entries[index];
        if (entry.arrivals > 1) report_breach(journal, index, "it arrived twice");
        if (entry.arrivals > 0 && entry.outcome == Outcome::never_arrives)
            report_breach(journal, index, "it arrived, though it was reported that it never would");
    }
}

std::optional<Pair> find_pair_out_of_touch(const Journal& journal, std::uint32_t first) {
    std::set<Pair> missing;
    for (const WorkerId source : journal.worker_at) {
        for (const WorkerId target : journal.worker_at) missing.emplace(source, target);
    }
    for (std::uint32_t index = first; index < journal.entry_count; ++index) {
        const Entry& entry = journal.entries[index];
        if (entry.outcome == Outcome::succeeded) missing.erase({entry.source, entry.target});
    }
    return missing.empty() ? std::nullopt : std::optional(*missing.begin());
}

}  // namespace braid::test::chaos
