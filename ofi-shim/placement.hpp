// Which braid::Domain holds a completion queue or a counter: the main one, or a shard.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>

#include <braid/completion.hpp>

#include "ofi-shim/shards.hpp"

namespace braid::ofi {

/// Where a queue or a counter is. It starts in the main domain, and may move once, before it is first used.
class Placement {
public:
    /// Called for each binding. A second owner, or a null one, fixes it in its current domain.
    void claim(const void* owner);
    /// Keeps it in its current domain from now on.
    Waitable& fix();

    /// Valid once it is fixed. Null for the main domain.
    Shard* shard() const noexcept { return shard_ ? &*shard_ : nullptr; }

    /// The shard of the first that is already fixed. Empty if none is.
    static std::optional<Shard*> find_fixed(std::span<Placement* const> all);
    /// Moves and fixes them all. Throws Refusal if one is fixed elsewhere.
    static void gather(std::span<Placement* const> all, Shard* shard);

protected:
    Placement() = default;
    ~Placement() = default;

    virtual Waitable& remake_in(braid::Domain& domain) = 0;

    std::atomic<Waitable*> current_ = nullptr;

private:
    std::mutex mutex_;
    std::atomic<bool> is_fixed_ = false;
    const void* owner_ = nullptr;
    Use<Shard> shard_;
};

/// A move makes a new object and keeps the first, which another thread may still be polling.
template <class Core>
class Placed final : public Placement {
public:
    explicit Placed(braid::Domain& domain) : first_(domain) { current_ = &first_; }

    Core* operator->() const noexcept { return static_cast<Core*>(current_.load(std::memory_order_acquire)); }
    /// Fixes it.
    Core& fixed() { return static_cast<Core&>(fix()); }

private:
    Waitable& remake_in(braid::Domain& domain) override {
        Core& moved = moved_.emplace(domain);
        if constexpr (std::is_same_v<Core, braid::Counter>) moved.add(first_.read());
        return moved;
    }

    Core first_;
    std::optional<Core> moved_;
};

}  // namespace braid::ofi
