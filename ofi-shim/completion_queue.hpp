#pragma once

#include <array>

#include "ofi-shim/domain.hpp"
#include "ofi-shim/info.hpp"
#include "ofi-shim/waiting.hpp"

namespace braid::ofi {

class CompletionQueue : public Object<CompletionQueue, fid_cq> {
public:
    CompletionQueue(Domain& parent, fi_cq_attr& attributes, void* context);

    int control(int command, void* argument) { return wait_object.control(command, argument); }
    ssize_t read_error(fi_cq_err_entry* entry, std::uint64_t flags);

    const Use<Domain> domain;
    braid::CompletionQueue core;
    WaitObject wait_object;

private:
    /// err_data, for callers that bring no buffer.
    std::array<char, max_error_data> error_data_{};
};

/// Anything out of range, FI_ADDR_UNSPEC included, becomes any_peer, to which nothing can be sent.
inline PeerId peer_of(fi_addr_t address) noexcept {
    return static_cast<PeerId>(std::min(address, static_cast<fi_addr_t>(any_peer)));
}

inline fi_addr_t fi_addr_of(PeerId peer) noexcept {
    return peer == any_peer ? FI_ADDR_NOTAVAIL : static_cast<fi_addr_t>(peer);
}

}  // namespace braid::ofi
