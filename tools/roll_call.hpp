#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tools/descriptor.hpp"

namespace braid::tools {

/// The listening end of ofi-shim/roll_call.hpp, for the processes that this one starts from now on. Where the
/// system refuses a socket or a thread, it hears nothing.
class RollCall {
public:
    RollCall();
    ~RollCall() { stop(); }

    /// Ends it. Returns a line that names the missing ranks of the last launch, if some answered and others
    /// did not.
    std::string finish();

private:
    struct Launch {
        std::uint64_t id = 0;
        std::uint32_t ranks = 0;
        std::set<std::uint32_t> present{};
    };

    void listen();
    void stop();

    Descriptor socket_;
    std::uint64_t number_ = 0;
    std::vector<Launch> launches_;  ///< In the order of their first answers.
    std::thread listener_;
};

}  // namespace braid::tools
