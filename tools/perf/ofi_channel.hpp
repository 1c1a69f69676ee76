// The same tests over any libfabric provider, for comparison.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "tools/perf/channel.hpp"

namespace braid::tools::perf {

/// What the two sides must agree on. Plain data, since the client sends it.
struct OfiChoice {
    /// Empty for no libfabric at all.
    char provider[64];
    bool needs_rma;
    bool needs_atomics;
    bool on_one_host;
};

class OfiChannel : public Channel {
public:
    /// Loads libfabric.so.1 and opens an endpoint. `domain` may be empty. Not every provider notices a dead
    /// peer, so a wait fails after `timeout` with no completion, unless that is zero. Throws.
    static std::unique_ptr<OfiChannel> open(const OfiChoice& choice, const std::string& domain,
                                            std::chrono::milliseconds timeout);

    /// Trades addresses with the peer over a channel that works already.
    virtual void meet(Channel& introduction) = 0;

    /// Such as "libfabric 2.6, tcp on eth0".
    virtual std::string describe() const = 0;
};

}  // namespace braid::tools::perf
