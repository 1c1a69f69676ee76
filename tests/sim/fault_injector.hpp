// The faults that come and go while a random program runs.
#pragma once

#include "tests/sim/model.hpp"
#include "tests/sim/scenario.hpp"

namespace braid::sim {

class FaultInjector {
public:
    FaultInjector(Cluster& cluster, Model& model, const Scenario& scenario);

    /// Starts the standing faults.
    void start();
    /// Starts one fault, which ends by itself.
    void change();
    /// Ends all faults, the standing ones too.
    void clear();

private:
    std::size_t random_node() { return random_.below(cluster_.size()); }
    void stall_link(Fabric& fabric, Duration duration);
    void partition(Duration duration);
    void run_short_of_memory(Duration duration);
    void outlast_the_peer_timeout();
    void replay();

    Cluster& cluster_;
    Model& model_;
    const Scenario& scenario_;
    Random& random_;
    std::vector<std::pair<Fabric*, Packet>> old_packets_;
};

}  // namespace braid::sim
