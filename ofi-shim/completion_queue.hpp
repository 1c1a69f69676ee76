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

}  // namespace braid::ofi
