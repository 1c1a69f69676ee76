#include "tools/perf/server.hpp"

#include "tools/perf/tests.hpp"

namespace braid::tools::perf {
namespace {

bool is_valid(const Plan& plan) {
    if (plan.test >= all_tests().size() || plan.count == 0 || plan.size > max_size) return false;
    const std::uint64_t least_window = all_tests()[plan.test].times_round_trips() ? 2 : 1;
    return plan.window >= least_window && plan.window <= max_window &&
           plan.size * plan.window <= 2 * max_size;
}

}  // namespace

void serve(Channel& channel) {
    std::vector<std::byte> memory;
    for (Plan plan = channel.hear<Plan>(); plan.test != end_of_tests; plan = channel.hear<Plan>()) {
        if (!is_valid(plan)) throw std::runtime_error("the client asked for a test that this version lacks");
        Round round(channel, plan, memory);
        all_tests()[plan.test].server(round);
        round.drain();
        channel.tell(round.damaged);
    }
    const std::vector<Traffic> links = channel.traffic();
    channel.tell<std::uint64_t>(links.size());
    for (const Traffic& link : links) channel.tell(link);
}

}  // namespace braid::tools::perf
