// Probes need no connection, and work between any two protocol versions. docs/wire.md has the rules.
#pragma once

#include <braid/probe.hpp>

#include "datapath/wire/packet.hpp"

namespace braid::wire {

/// No protocol has the version 0.
inline constexpr std::uint8_t probe_signature = signature & 0xf0;

enum class ProbeKind : std::uint8_t {
    question = 1,
    answer = 2,
    other_version = 3,  ///< Answers a question in a version that the sender does not speak. It has no body.
};

/// This layout is the same in every version: it is how any two releases learn that they cannot talk.
struct ProbeHead {
    std::uint8_t signature = probe_signature;
    ProbeKind kind = ProbeKind::question;
    std::uint8_t oldest_version = protocol_version;  ///< The oldest that the sender speaks.
    std::uint8_t version = protocol_version;         ///< Of the body; without one, the sender's newest.
    std::uint32_t id = 0;                            ///< An answer repeats it.
    driver::Locator reply_to{};                      ///< Zero in an answer.
    std::uint8_t path = 0;
};
static_assert(sizeof(ProbeHead) == 40 && std::has_unique_object_representations_v<ProbeHead>);

/// A question has only the incarnation meant and the proof, and a refusal only the status. Then come
/// `links` LinkEntries, and zeros up to the size of the question.
struct ProbeBody {
    std::uint64_t incarnation = 0;
    std::uint64_t host = 0;
    std::uint32_t hold_ns = 0;
    Status status = Status::ok;
    std::uint8_t links = 0;
    std::uint16_t unused = 0;
    std::uint64_t proof = 0;  ///< Proves the job key. It covers the head and the fields above.
};
static_assert(sizeof(ProbeBody) == 32 && std::has_unique_object_representations_v<ProbeBody>);

static_assert(min_probe_size ==
              sizeof(ProbeHead) + sizeof(ProbeBody) + driver::max_links * sizeof(LinkEntry));

inline bool is_probe(ConstBytes bytes) {
    return bytes.size() >= sizeof(ProbeHead) && bytes[0] == std::byte{probe_signature};
}

}  // namespace braid::wire
