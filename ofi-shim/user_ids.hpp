// FI_AV_USER_ID: numbers of the program's choice, which completions report in place of an fi_addr_t.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "ofi-shim/address_format.hpp"
#include "ofi-shim/errors.hpp"

namespace braid::ofi {

/// The user IDs of one address vector. The queues that report them may outlive it.
class UserIds {
public:
    /// With `is_explicit`, a peer that has been given none is reported as unknown.
    explicit UserIds(bool is_explicit) : is_used(is_explicit), is_explicit_(is_explicit) {}

    void set(PeerId peer, std::optional<fi_addr_t> id) {
        const std::lock_guard lock(mutex_);
        const auto index = static_cast<std::size_t>(peer);
        if (index >= ids_.size() && id) ids_.resize(index + 1);
        if (index < ids_.size()) ids_[index] = id;
    }

    fi_addr_t source_for(PeerId peer) noexcept {
        if (!is_used.load(std::memory_order_relaxed)) return fi_addr_of(peer);
        const std::lock_guard lock(mutex_);
        const auto index = static_cast<std::size_t>(peer);
        if (index < ids_.size() && ids_[index]) return *ids_[index];
        return is_explicit_ ? FI_ADDR_NOTAVAIL : fi_addr_of(peer);
    }

    /// A completion does not say which address vector its peer belongs to.
    static void require_own_queue(bool has_it) {
        require(has_it, FI_EOPNOTSUPP,
                "FI_AV_USER_ID needs receive queues that serve no other address vector");
    }

    std::atomic<bool> is_used;
    std::atomic<bool> shares_queue = false;
    std::atomic<bool> is_open = true;

private:
    bool is_explicit_;
    std::mutex mutex_;
    std::vector<std::optional<fi_addr_t>> ids_;
};

}  // namespace braid::ofi
