// Makes up packets that belong to a live connection. It reads the real ones as they pass, so its own bear
// the right token, numbers, operation ids and checksum, and mutations reach what lies behind those checks.
#pragma once

#include <array>

#include "datapath/wire/packet.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz {

/// The ids by which an endpoint has lately named its operations, the latest first.
using Ids = std::array<std::uint64_t, 4>;

/// The frames that an input can choose. The requests are in the order of wire::RequestType.
enum class FrameChoice : std::uint8_t {
    message,
    write,
    read,
    atomic,
    fetch_atomic,
    continuation,
    clear_to_send,
    segment,
    finish,
    credit,
    key_request,
    key_reply,
    notice,
    immediate_query,
    management,
    identity,
    context_query,
    context_answer,
    withdraw,
    key_query,
    any_kind,
    count,
};

/// For one direction.
class Forger {
public:
    /// A packet that is on its way in this direction, or in the other.
    void observe(ConstBytes packet);
    void observe_reply(ConstBytes packet);

    /// Only a reliable link takes packets with the short header.
    Buffer forge(Input& input, bool may_be_short);

    /// Makes the checksum right again, and the proof of the job key if the packet has a hello.
    static void seal(Buffer& packet);

private:
    wire::Header header_from(Input& input, bool is_short);
    void write_sections(wire::Writer& writer, Input& input, std::uint8_t flags) const;

    wire::Token token_{};
    wire::Hello hello_{};
    wire::Serial next_ = wire::first_serial;
    wire::Serial next_reply_ = wire::first_serial;
    Ids ids_{};
};

}  // namespace braid::fuzz
