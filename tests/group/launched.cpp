// What needs a launcher. Usage: mpirun -n 6 launched SCENARIO. Each rank prints what it has seen.

#include <unistd.h>

#include <csignal>
#include <future>
#include <iostream>
#include <map>

#include <braid/group.hpp>

namespace {

using namespace braid;
using namespace braid::group;
using namespace std::chrono_literals;
using Ranks = std::vector<std::size_t>;

/// Stands in for an endpoint's address, and tells the launcher's rank of its member.
Address label_of(const std::string& rank) {
    return Address::parse("127.0.0.1:100" + rank);
}

Process start() {
    const char* rank = std::getenv("PMIX_RANK");
    return Process(label_of(rank != nullptr ? rank : ""), {.settings = {.peer_timeout = 3s}});
}

std::size_t rank_of(const Process& process) {
    return process.placement().value().rank;
}

/// Prints its members, checks them against the launcher's ranks that they should be, and destructs it.
void conclude(const Process& process, const Group& group, const Ranks& expected) {
    Ranks seen;
    std::cout << "rank " << rank_of(process) << " sees " << group.name() << ":";
    for (const Member& member : group.members()) {
        seen.push_back(member.address.to_string().back() - '0');
        std::cout << ' ' << seen.back();
    }
    std::cout << ".\n" << std::flush;
    if (seen != expected || seen.at(group.rank()) != rank_of(process))
        throw std::runtime_error("wrong ranks");
    group.destruct().check();
}

void expect(const Result& result, Outcome outcome) {
    if (result.outcome != outcome)
        throw std::runtime_error(to_string(result.outcome) + (": " + result.message));
}

/// Subsets in an order of their own, two constructs at once, and a second Process after the first. That one
/// still exists at exit, which the launcher must not take for a failure.
void subsets() {
    for (int generation = 0; generation < 2; ++generation) {
        std::promise<Formed> pending;
        Process process = start();
        const std::size_t rank = rank_of(process);
        expect(process.construct("a", Ranks{rank, 6}), Outcome::invalid_argument);
        expect(process.construct("a", Ranks{(rank + 1) % 6}), Outcome::invalid_argument);

        process.world({}, [&](const Formed& formed) { pending.set_value(formed); });
        const Ranks half = rank % 2 == 0 ? Ranks{4, 2, 0} : Ranks{1, 5, 3};
        const Group reversed = process.construct("reversed", Ranks{5, 4, 3, 2, 1, 0}).value();
        const Group own_half = process.construct("half " + std::to_string(generation), half).value();
        conclude(process, pending.get_future().get().value(), {0, 1, 2, 3, 4, 5});
        conclude(process, reversed, {5, 4, 3, 2, 1, 0});
        conclude(process, own_half, half);
        if (generation == 1) std::exit(0);
    }
}

/// Ranks 0 to 4 construct, and rank 5 is a spare. Rank 2 is killed, so the launcher's collective is no help.
void replacement() {
    std::promise<Formed> pending;
    const auto done = [&](const Formed& formed) { pending.set_value(formed); };
    Process process = start();
    const std::size_t rank = rank_of(process);
    const Group world = process.world().value();
    const Address spare = world.members()[5].contact;
    world.destruct().check();

    const auto replace = [&](const Event& event) {
        std::cout << event.message << '\n';
        process.invite(event.group, {spare}, {}, nullptr);
        return Verdict::handled;
    };
    if (rank == 2) raise(SIGKILL);
    if (rank == 5) {
        process.on_invitation([&](const Invitation& invitation) { process.join(invitation, {}, done); });
    } else {
        process.construct("job", Ranks{0, 1, 2, 3, 4}, {.handler = replace}, done);
    }
    conclude(process, pending.get_future().get().value(), {0, 1, 5, 3, 4});
}

/// Ranks 1 to 4 construct a group that lists rank 5 too, and go on without it.
void construct_without_rank_5(Process& process) {
    if (rank_of(process) == 0 || rank_of(process) == 5) return;
    const auto go_on = [](const Event&) { return Verdict::handled; };
    const Options options{.answer_timeout = 4s, .handler = go_on};
    conclude(process, process.construct("job", Ranks{1, 2, 3, 4, 5}, options).value(), {1, 2, 3, 4});
}

/// Rank 5 lives and never calls, so the launcher's collective never ends. All ranks then exit together.
void absence() {
    // The ranks start far apart on a busy host. They meet in other Processes, so these contacts stay unknown.
    start().world().value().destruct().check();
    Process process = start();
    construct_without_rank_5(process);
    conclude(process, process.world().value(), {0, 1, 2, 3, 4, 5});
}

/// Rank 5 never makes its second Process, so the job ends while the launcher is still asked for that contact.
void unpublished() {
    Process first = start();
    const Group world = first.world().value();
    if (world.rank() != 5) {
        Process second = start();
        construct_without_rank_5(second);
    }
    conclude(first, world, {0, 1, 2, 3, 4, 5});
}

/// Needs no launcher. A healthy group with nothing to do, for braid stat to look at.
void idle() {
    Process host(label_of("0"));
    Process guest(label_of("1"));
    guest.on_invitation([&](const Invitation& invitation) { guest.join(invitation, {}, nullptr); });
    host.invite("pair", {guest.contact()}).check();
    std::cout << "formed\n" << std::flush;
    pause();
}

}  // namespace

int main(int argc, char** argv) try {
    const std::map<std::string, void (*)()> scenarios{{"subsets", subsets},
                                                      {"replacement", replacement},
                                                      {"absence", absence},
                                                      {"unpublished", unpublished},
                                                      {"idle", idle}};
    scenarios.at(argc == 2 ? argv[1] : "")();
} catch (const std::exception& error) {
    std::cerr << "launched: " << error.what() << '\n';
    return 1;
}
