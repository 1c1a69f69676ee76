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
    /// Opens a port that BRAID_DEVICES and BRAID_PORTS allow, if it is wanted.
    explicit RollCall(bool is_wanted);
    ~RollCall() { stop(); }

    int descriptor() const { return socket_.get(); }
    void start();
    void stop();

    /// After stop(): a line that names the missing ranks of the last launch, if some answered and others did
    /// not.
    std::string describe_missing() const;
    /// After stop(): whether a rank has opened the provider.
    bool has_heard_of_use() const { return has_heard_of_use_; }

private:
    struct Launch {
        std::uint64_t id = 0;
        std::uint32_t ranks = 0;
        std::set<std::uint32_t> present{};
    };

    void listen();

    Descriptor socket_;
    std::uint16_t port_ = 0;
    std::uint64_t number_ = 0;
    bool has_heard_of_use_ = false;
    std::vector<Launch> launches_;  ///< In the order of their first answers.
    std::thread listener_;
};

}  // namespace braid::tools
