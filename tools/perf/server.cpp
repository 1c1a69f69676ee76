#include "tools/perf/server.hpp"

namespace braid::tools::perf {
namespace {

[[noreturn]] void refuse() {
    throw std::runtime_error("the client asked for a test that this version lacks");
}

}  // namespace

const Test& test_of(const Plan& plan) {
    if (plan.test >= all_tests().size() || plan.count == 0 || plan.size > max_size) refuse();
    const Test& test = all_tests()[plan.test];
    const std::uint64_t window = plan.window / test.directions();
    const bool has_slots = plan.window % test.directions() == 0 && window >= 1 && window <= max_window;
    if (!has_slots || plan.size * plan.window > 2 * max_size) refuse();
    return test;
}

void serve_round(Channel& channel, const Plan& plan, Workspace& memory) {
    const Test& test = test_of(plan);
    if (test.needs_launcher()) refuse();
    if (channel.memory_kind() != MemoryKind::host && !test.takes_gpu_memory()) refuse();
    Round round(channel, plan, memory, Role::server);
    test.server(round);
    round.drain();
    channel.tell(round.damaged);
    channel.tell(round.count_damaged_slots());
}

void serve(Channel& channel) {
    Workspace memory;
    for (Plan plan = channel.hear<Plan>(); plan.test != end_of_tests; plan = channel.hear<Plan>()) {
        serve_round(channel, plan, memory);
    }
}

}  // namespace braid::tools::perf
