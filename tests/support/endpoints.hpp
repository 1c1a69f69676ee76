// Shorthands for tests that choose their own devices and look at the links' statistics.
#pragma once

#include <string>
#include <vector>

#include "tests/support/node.hpp"

namespace braid::test {

inline Domain domain_on(const std::string& devices) {
    return Domain(Settings{.devices = devices});
}

inline EndpointOptions listening(const std::string& address) {
    return {.listen = Address::parse(address)};
}

/// An endpoint with an empty address table. Unlike a Node, it exchanges no addresses.
struct LoneEndpoint {
    explicit LoneEndpoint(Domain& domain, const EndpointOptions& options = {})
        : table(domain), queue(domain), endpoint(table, queue, options) {}
    explicit LoneEndpoint(Domain&& domain, const EndpointOptions& options = {})
        : LoneEndpoint(domain, options) {}

    AddressTable table;
    CompletionQueue queue;
    Endpoint endpoint;
};

/// The "ip:port" part of an address.
inline std::string ip_and_port(const Address& address) {
    const std::string text = address.to_string();
    return text.substr(0, text.find('/'));
}

/// The device of each of the endpoint's links.
inline std::vector<std::string> links_of(const Endpoint& endpoint) {
    std::vector<std::string> names;
    for (const LinkStatistics& link : endpoint.statistics().links) names.push_back(link.device);
    return names;
}

inline LinkStatistics link_of(const Node& node, std::size_t index = 0) {
    return node.endpoint.statistics().links.at(index);
}

/// One of the first link's driver counters. Throws if there is no such counter.
inline std::uint64_t counter(const Node& node, const std::string& name) {
    return link_of(node).driver.at(name);
}

}  // namespace braid::test
