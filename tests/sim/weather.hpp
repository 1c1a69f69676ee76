// The faults that come and go while a random program runs.
#pragma once

#include "tests/sim/model.hpp"

namespace braid::sim {

class Weather {
public:
    /// Only lethal weather has outages that outlast the peer timeout.
    Weather(Cluster& cluster, Model& model, bool lethal);

    /// Starts one fault, which ends by itself.
    void change();
    /// Ends all faults, the standing ones too.
    void clear();

private:
    void partition(Duration duration);
    void partition_for_long();
    void replay();

    Cluster& cluster_;
    Model& model_;
    bool lethal_;
    Random& random_;
    std::vector<std::pair<Fabric*, Packet>> old_packets_;
};

}  // namespace braid::sim
