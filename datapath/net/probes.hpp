// Probes, as `braid ping` sends them. An answer needs no connection and leaves none, is never larger than
// its question, and is never answered in turn. Without the job key, all that can be learned is that the keys
// or versions differ.
#pragma once

#include <optional>

#include <braid/statistics.hpp>

#include "datapath/net/identity.hpp"
#include "datapath/wire/probe.hpp"
#include "driver/time.hpp"

namespace braid::net {

/// A question or an answer, ready to send.
struct ProbePacket {
    ConstBytes head() const { return {head_bytes.data(), head_size}; }

    std::array<std::byte, min_probe_size> head_bytes{};
    std::size_t head_size = 0;
    ConstBytes padding{};
};

struct ProbeQuestion {
    wire::ProbeHead head;
    wire::ProbeBody body;
    std::size_t size = 0;
};

std::uint64_t probe_proof(const Identity& identity, const wire::ProbeHead& head, const wire::ProbeBody& body);

/// `incarnation` is the endpoint meant, or zero.
ProbePacket make_question(const Identity& asker, const wire::ProbeHead& head, std::uint64_t incarnation,
                          std::size_t size);

/// Empty unless the datagram is a question that a link of this family can answer.
std::optional<ProbeQuestion> parse_question(ConstBytes bytes, driver::Family family);

/// What an answer says of the endpoint, besides its identity.
struct ProbeCircumstances {
    bool is_accepting = true;
    std::uint32_t mtu = 0;
    Duration hold{};  ///< How long it took to make a route for the answer.
};

/// A question of another version or job key counts as dropped in `statistics`.
ProbePacket make_answer(const Identity& identity, const ProbeQuestion& question,
                        const ProbeCircumstances& circumstances, LinkStatistics& statistics);

/// The full address of the endpoint that has sent this answer. Empty unless that holds the job key and is
/// open.
std::optional<driver::Address> sender_of_answer(const Identity& asker, ConstBytes bytes);

}  // namespace braid::net
