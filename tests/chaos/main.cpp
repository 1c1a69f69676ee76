// chaos SECONDS [SEED]: real processes exchange random operations, while faults are injected at random. Each
// fault of the rig occurs at least once. docs/testing.md has the rule that is checked.

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "tests/chaos/audit.hpp"
#include "tests/chaos/faults.hpp"

namespace braid::test::chaos {
namespace {

class Run {
public:
    explicit Run(std::uint64_t seed) : random_(seed) {
        fill_pattern(journal_.exposed.readable, readable_seed);
        for (std::size_t place = 0; place < place_count; ++place) crew_.start(place);
    }

    void play_for(std::chrono::seconds time) {
        const Clock::time_point end = Clock::now() + time;
        std::vector<Fault> faults = faults_of_rig(crew_, random_);
        do {
            std::ranges::shuffle(faults, random_.engine());
            for (const Fault& fault : faults) play_round(fault, faults[random_.below(faults.size())]);
        } while (Clock::now() < end);

        for (std::size_t place = 0; place < place_count; ++place) crew_.close(place);
        check_arrivals(journal_, 0);
        summarize();
    }

private:
    void play_round(const Fault& first, const Fault& second) {
        const std::uint32_t first_entry = journal_.entry_count;
        ++round_;
        journal_.pause = 0;
        std::this_thread::sleep_for(random_.up_to(scaled(200ms)));
        if (first.may_block_others) {
            play(second, first);
        } else {
            play(first, second);
        }

        const std::uint32_t first_after = journal_.entry_count;
        std::optional<Pair> apart;
        if (!crew_.await([&] { return !(apart = find_pair_out_of_touch(journal_, first_after)); }) && apart) {
            throw std::runtime_error(fmt::format(
                "breach: worker {} does not reach worker {} after the faults", apart->first, apart->second));
        }

        pause();
        std::optional<Unfinished> unfinished;
        if (!crew_.await([&] { return !(unfinished = find_unfinished(journal_, first_entry)); }) &&
            unfinished)
            report_breach(journal_, unfinished->index, unfinished->what);
        check_arrivals(journal_, first_entry);
    }

    /// Two faults overlap, on different workers. Most of the time they outlast the peer timeout.
    void play(const Fault& first, const Fault& second) {
        const std::size_t place = random_.below(place_count);
        const std::size_t other = (place + 1 + random_.below(place_count - 1)) % place_count;
        const std::chrono::microseconds time = random_.up_to(3 * peer_timeout());
        fmt::print("round {}, from operation {}: {} at place {}, and {} at place {}, for {} ms\n", round_,
                   journal_.entry_count.load(), first.name, place, second.name, other, time / 1ms);
        std::fflush(stdout);

        const Fault::Healing heal_first = first.start(place);
        std::this_thread::sleep_for(random_.up_to(peer_timeout() / 4));
        const Fault::Healing heal_second = second.start(other);
        std::this_thread::sleep_for(time);
        heal_second();
        heal_first();
    }

    void pause() {
        journal_.pause = round_;
        const auto has_paused = [&](WorkerId id) { return journal_.workers[id].pause_seen == round_; };
        if (!crew_.await([&] { return std::ranges::all_of(journal_.worker_at, has_paused); }))
            throw std::runtime_error("breach: a worker is stuck in a call");
    }

    void summarize() const {
        const auto entries = std::span(journal_.entries).first(journal_.entry_count);
        for (std::size_t kind = 0; kind < kind_names.size(); ++kind) {
            std::size_t good = 0;
            std::size_t failed = 0;
            for (const Entry& entry : entries) {
                if (entry.kind != static_cast<Kind>(kind)) continue;
                good += entry.outcome == Outcome::succeeded || entry.arrivals > 0 ? 1 : 0;
                failed += entry.status != Status::ok ? 1 : 0;
            }
            fmt::print("{}: {} succeeded or arrived, {} failed\n", kind_names[kind], good, failed);
            if (good == 0) throw std::runtime_error("none got through");
        }
        fmt::print("no breach in {} rounds, with {} workers and {} operations\n", round_, crew_.started(),
                   entries.size());
    }

    Mapping memory_{sizeof(Journal), Mapping::Sharing::across_fork};
    Journal& journal_ = *reinterpret_cast<Journal*>(memory_.data());
    Random random_;
    Crew crew_{journal_, random_};
    std::uint32_t round_ = 0;
};

}  // namespace
}  // namespace braid::test::chaos

int main(int argc, char** argv) try {
    if (argc < 2 || argc > 3) throw std::invalid_argument("usage: chaos SECONDS [SEED]");
    const std::uint64_t seed = argc > 2 ? std::stoull(argv[2]) : std::random_device()();
    fmt::print("seed {}\n", seed);
    braid::test::chaos::Run(seed).play_for(std::chrono::seconds(std::stoul(argv[1])));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "chaos: %s\n", error.what());
    return 1;
}
