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
        AddressRange pages;
        std::shared_ptr<MemoryHandle> handle;
    };
    /// Entries that leave are moved to such a list, and end after the lock is released: deregistering is
    /// slow.
    using Entries = std::list<Entry>;

    bool start();
    bool catch_up(Entries& stale);
    void invalidate(Entries& stale);
    std::shared_ptr<MemoryHandle> find(AddressRange pages);
    std::shared_ptr<MemoryHandle> insert(AddressRange pages, std::uint64_t limit, Entries& evicted);
    bool evict_one(Entries& evicted);
    void remove(Entries::iterator entry, Entries& removed);
    void release_unmapped();

    mutable std::mutex mutex_;
    Entries entries_;  ///< The least recently used first.
    /// By first address. No entry lies inside another, so they are in the order of their ends too.
    std::map<std::uintptr_t, Entries::iterator> by_address_;
    RegistrationStatistics statistics_;
    bool has_logged_full_ = false;
    std::optional<MemoryMonitor> monitor_;
    std::atomic<bool> is_stopping_{false};
    std::thread releaser_;
};

}  // namespace braid::driver
