#pragma once

#include <map>

#include "efa-model/delivery.hpp"
#include "efa-model/dma.hpp"
#include "efa-model/send_queue.hpp"

namespace efa_model {

/// What lies between the NICs: finds the target, retries as SRD does, and loses, delays and times out by
/// seed.
class Network {
public:
    void start() { dma_.start(); }

    /// Advances the queue's operations that are due, and returns when the next one is.
    Time run(SendQueue& queue, Time now);

    /// Unmaps the devices that were closed, or whose process has ended.
    void forget_departed();
    /// Also closes the descriptors that it holds for peers.
    void forget_all() { peers_.clear(); }

private:
    /// Each returns when the operation is next due.
    Time transmit(SendQueue& queue, Operation& operation, Time now);
    Time on_answer(SendQueue& queue, Operation& operation, Status answer, Time now);

    Peer* reach(const Owner& owner);

    Dma dma_;
    std::map<Owner, Peer> peers_;
};

}  // namespace efa_model
