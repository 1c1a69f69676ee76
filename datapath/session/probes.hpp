// What the two ends of a probe share.
#pragma once

#include "datapath/session/identity.hpp"
#include "datapath/wire/probe.hpp"

namespace braid::session {

std::uint64_t probe_proof(const Identity& identity, const wire::ProbeHead& head, const wire::ProbeBody& body);

/// So many zeros, up to driver::max_mtu.
ConstBytes probe_padding(std::size_t size);

}  // namespace braid::session
