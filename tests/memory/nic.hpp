// What the tests of registered memory share. They run on an RDMA NIC: Soft-RoCE, or the EFA model.
#pragma once

#include "tests/endpoint/scene.hpp"
#include "tests/support/efa_model.hpp"
#include "tests/support/endpoints.hpp"

namespace braid::test {

/// Goes by RDMA, and is small enough for an emulated guest.
inline constexpr std::size_t bulk = 256 * kib;

inline RegistrationStatistics registrations_of(const Node& node) {
    return node.endpoint.statistics().registrations;
}

/// The sum of those of these driver counters that the link has.
inline std::uint64_t counted(const Node& node, std::initializer_list<const char*> names) {
    auto counters = link_of(node).driver;
    std::uint64_t sum = 0;
    for (const char* name : names) sum += counters[name];
    return sum;
}

inline std::uint64_t registrations_made(const Node& node) {
    return counted(node, {"registrations_single", "registrations_pinned"});
}

/// One of the model's own counters, for all hosts together. Zero on Soft-RoCE.
inline std::uint64_t on_model(const char* name) {
    return has_efa_model() ? model_counter(name) : 0;
}

/// Host 0 sends pattern `seed` out of its buffer, and host 1 receives it into its own. Then the other way.
inline void exchange_through(Node& node, Bytes buffer, std::uint64_t seed, Where where = Where::current()) {
    for (int sender = 0; sender < 2; ++sender) {
        if (node.host.index() == sender) {
            fill_pattern(buffer, 2 * seed + sender);
            node.post_send(1 - sender, buffer, {}, where);
            node.complete(1, where);
        } else {
            node.post_receive(buffer, {}, where);
            node.complete(1, where);
            ASSERT_TRUE(has_pattern(buffer, 2 * seed + sender)) << "in round " << seed;
        }
    }
}

}  // namespace braid::test
