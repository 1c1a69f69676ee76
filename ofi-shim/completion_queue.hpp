#pragma once

#include <array>

#include "ofi-shim/domain.hpp"
#include "ofi-shim/info.hpp"
#include "ofi-shim/user_ids.hpp"
#include "ofi-shim/waiting.hpp"

namespace braid::ofi {

class CompletionQueue : public Object<CompletionQueue, fid_cq> {
public:
    CompletionQueue(Domain& parent, fi_cq_attr& attributes, void* context);

    int control(int command, void* argument) { return wait_object.control(command, argument); }
    ssize_t read_error(fi_cq_err_entry* entry, std::uint64_t flags);

    /// For each endpoint that completes receives here. Throws Refusal.
    void report_sources_of(const std::shared_ptr<UserIds>& vector);
    fi_addr_t source_for(PeerId peer) const noexcept {
        UserIds* ids = user_ids_.load(std::memory_order_acquire);
        return ids != nullptr ? ids->source_for(peer) : fi_addr_of(peer);
    }

    const Use<Domain> domain;
    Placed<braid::CompletionQueue> core;
    WaitObject wait_object;

private:
    std::mutex mutex_;
    std::vector<std::shared_ptr<UserIds>> vectors_;
    std::atomic<UserIds*> user_ids_ = nullptr;  ///< The latest of `vectors_`.

    /// err_data, for callers that bring no buffer.
    std::array<char, max_error_data> error_data_{};
};

}  // namespace braid::ofi
