// One rank's streams to and from many others, none of which waits for another.
#pragma once

#include "tools/perf/braid_channel.hpp"
#include "tools/perf/report.hpp"

namespace braid::tools::perf {

class Flows {
public:
    /// Each stream carries the plan's count of messages. Their size must not be zero.
    Flows(SharedEndpoint& shared, const Plan& plan) : shared_(shared), plan_(plan) {}

    /// Both ends of a stream give the same `id`, and no other stream has it.
    void add_outflow(Channel& channel, std::uint64_t id, Workspace& memory);
    void add_inflow(Channel& channel, std::uint64_t id, Workspace& memory);

    /// Posts the first receives. Call it once all streams are added.
    void prepare();
    /// Runs all streams to their end. Outgoing streams stop after `limit`.
    Share run(std::chrono::duration<double> limit);
    /// As Round's, for all incoming streams.
    std::uint64_t count_damaged_slots();

private:
    /// A stream ends with a window of empty messages, which use up the receives that are still posted. So
    /// the receiver need not know the count in advance.
    struct Flow {
        Round round;
        std::uint64_t count;
        std::uint64_t next = 0;

        bool has_ended() const { return next == count + round.plan.window; }
        bool is_ready() { return !has_ended() && !round.request(next).pending; }
        void send_next();
        void take_next();
    };

    Flow make_flow(Channel& channel, std::uint64_t id, Workspace& memory, Role role) const;
    /// Advances each stream by up to a window, and returns whether any moved.
    bool advance(std::vector<Flow>& flows, void (Flow::*step)());

    SharedEndpoint& shared_;
    const Plan plan_;
    std::vector<Flow> outflows_;
    std::vector<Flow> inflows_;
};

}  // namespace braid::tools::perf
