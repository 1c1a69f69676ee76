#pragma once

#include <list>
#include <map>
#include <mutex>

#include <braid/statistics.hpp>

#include "driver/memory.hpp"
#include "driver/memory_monitor.hpp"

namespace braid::driver {

/// Keeps memory handles for ordinary buffers, and so their registrations on every NIC, until the pages
/// change. A process has one, which any thread may use. It starts its two threads at first use.
class RegistrationCache {
public:
    static constexpr std::size_t max_entries = 1024;

    /// It lasts as long as its users. A forked child gets its own. Throws std::bad_alloc.
    static std::shared_ptr<RegistrationCache> share();
    /// For when a NIC or the memlock limit refuses something: evicts idle entries of about this size in all.
    /// False if there were none.
    static bool make_room(std::uint64_t bytes);
    /// A fair share of the host's memory for a process on each CPU.
    static std::uint64_t default_limit();

    RegistrationCache() = default;
    RegistrationCache(const RegistrationCache&) = delete;
    RegistrationCache& operator=(const RegistrationCache&) = delete;
    ~RegistrationCache();

    /// A handle that holds the buffer, for as long as the buffer is in use. Null if it cannot be cached, or
    /// not within `limit` bytes.
    std::shared_ptr<MemoryHandle> acquire(Bytes buffer, std::uint64_t limit) noexcept;
    RegistrationStatistics statistics() const;

private:
    struct Entry {
        bool is_idle() const { return handle.use_count() == 1; }

        AddressRange pages;
        std::shared_ptr<MemoryHandle> handle;
    };
    using Entries = std::list<Entry>;
    /// Holds removed entries, and deregisters them in its destructor, even if an operation still uses a part
    /// of one. That is slow, so declare it before the lock guard, to run after the unlock.
    struct Removed {
        ~Removed();
        Entries entries;
    };

    bool start();
    bool catch_up(Removed& stale);
    void invalidate(Removed& stale);
    std::shared_ptr<MemoryHandle> find(AddressRange pages);
    std::shared_ptr<MemoryHandle> insert(AddressRange pages, std::uint64_t limit, Removed& evicted);
    bool evict_one(Removed& evicted);
    void remove(Entries::iterator entry, Removed& removed);
    void release_unmapped();

    mutable std::mutex mutex_;
    Entries entries_;  ///< The least recently used first.
    /// By first address. No entry lies inside another, so they are in the order of their ends too.
    std::map<std::uintptr_t, Entries::iterator> by_address_;
    RegistrationStatistics statistics_;
    bool has_logged_full_ = false;
    bool has_logged_shortage_ = false;
    std::optional<MemoryMonitor> monitor_;
    std::atomic<bool> is_stopping_{false};
    std::thread releaser_;
};

}  // namespace braid::driver
