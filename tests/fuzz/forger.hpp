// Makes up packets that belong to a live session. It reads the real ones as they pass, so its own bear the
// right token, numbers and operation ids, and mutations reach what lies behind those checks.
#pragma once

#include <array>

#include "datapath/wire/packet.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz {

/// The ids by which an endpoint has lately named its operations, the latest first.
using Ids = std::array<std::uint64_t, 4>;

/// For one direction.
class Forger {
public:
    /// A packet that is on its way in this direction, or in the other.
    void overhear(ConstBytes packet);
    void overhear_reply(ConstBytes packet);

    Buffer forge(Input& input);

    /// Makes the proof of the job key right again, if the packet has a hello.
    static void seal(Buffer& packet);

private:
    wire::Token token_{};
    wire::Hello hello_{};
    wire::Numbers next_{wire::first_serial, wire::first_serial};
    wire::Serial next_reply_ = wire::first_serial;
    Ids ids_{};
};

}  // namespace braid::fuzz
