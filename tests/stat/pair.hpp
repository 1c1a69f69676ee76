// Two hosts with an endpoint each, for the tests of statistics and of inspection.
#pragma once

#include "tests/support/node.hpp"

namespace braid::test {

using Role = std::function<void(Node&)>;

/// Host 0 plays `first`, and host 1 `second`. Neither closes before both have finished.
inline void run_pair(const Role& first, const Role& second, const EndpointOptions& options = {}) {
    run_hosts(2, [&](Host& host) {
        Node node(host, options);
        (host.index() == 0 ? first : second)(node);
        host.barrier();
        node.endpoint.close(Timeout::zero());
    });
}

inline void stand_by(Node& /*node*/) {}

inline void answer_greeting(Node& node) {
    node.receive_pattern(8, 1);
    node.send_pattern(0, 8, 2);
    node.host.notify(0);
}

inline void greet(Node& node) {
    node.send_pattern(1, 8, 1);
    node.receive_pattern(8, 2);
    node.host.await(1);
}

}  // namespace braid::test
