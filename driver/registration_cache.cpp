#include "driver/registration_cache.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "driver/log.hpp"
#include "driver/per_process.hpp"
#include "driver/registration.hpp"
#include "driver/thread.hpp"

namespace braid::driver {
namespace {

/// A change takes some microseconds to be reported. If it takes longer, the buffer does without the cache.
constexpr int max_yields = 64;

struct Shared {
    std::mutex mutex;
    std::weak_ptr<RegistrationCache> cache;
};

AddressRange pages_of(Bytes buffer) {
    const auto page = static_cast<std::uintptr_t>(getpagesize());
    const auto first = reinterpret_cast<std::uintptr_t>(buffer.data());
    return {first / page * page, (first + buffer.size() + page - 1) / page * page};
}

bool is_shortage(std::error_code error) {
    using enum std::errc;
    return error == too_many_files_open || error == too_many_files_open_in_system ||
           error == not_enough_memory || error == resource_unavailable_try_again;
}

}  // namespace

RegistrationCache::Removed::~Removed() {
    for (const Entry& entry : entries) entry.handle->registrations().close();
}

std::shared_ptr<RegistrationCache> RegistrationCache::share() {
    auto& shared = per_process<Shared>();
    const std::lock_guard lock(shared.mutex);
    std::shared_ptr<RegistrationCache> cache = shared.cache.lock();
    if (cache == nullptr) shared.cache = cache = std::make_shared<RegistrationCache>();
    return cache;
}

bool RegistrationCache::make_room(std::uint64_t bytes) {
    const std::shared_ptr<RegistrationCache> cache = share();
    Removed evicted;
    const std::lock_guard lock(cache->mutex_);
    const std::uint64_t& cached = cache->statistics_.cached_bytes;
    const std::uint64_t goal = cached - std::min(cached, bytes);
    while (cached > goal && cache->evict_one(evicted)) {
    }
    return !evicted.entries.empty();
}

std::uint64_t RegistrationCache::default_limit() {
    const auto memory = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
    return memory / 2 / std::max(std::thread::hardware_concurrency(), 2U);
}

RegistrationCache::~RegistrationCache() {
    if (!releaser_.joinable()) return;
    is_stopping_ = true;
    monitor_->nudge();
    releaser_.join();
}

std::shared_ptr<MemoryHandle> RegistrationCache::acquire(Bytes buffer, std::uint64_t limit) noexcept try {
    const AddressRange pages = pages_of(buffer);
    Removed removed;
    const std::lock_guard lock(mutex_);
    const bool is_usable = start() && catch_up(removed);
    std::shared_ptr<MemoryHandle> handle = is_usable ? find(pages) : nullptr;
    ++(handle != nullptr ? statistics_.hits : statistics_.misses);
    if (handle == nullptr && is_usable) handle = insert(pages, limit, removed);
    return handle;
} catch (const std::bad_alloc&) {
    return nullptr;
}

RegistrationStatistics RegistrationCache::statistics() const {
    const std::lock_guard lock(mutex_);
    RegistrationStatistics statistics = statistics_;
    statistics.cached_buffers = entries_.size();
    return statistics;
}

/// False if the cache cannot run. After a shortage, the next buffer tries again.
bool RegistrationCache::start() try {
    if (releaser_.joinable() || !statistics_.caching) return statistics_.caching;
    monitor_.emplace();
    releaser_ = start_quiet_thread([this] { release_unmapped(); });
    return true;
} catch (const std::system_error& error) {
    monitor_.reset();
    if (is_shortage(error.code())) {
        logf(std::exchange(has_logged_shortage_, true) ? LogLevel::debug : LogLevel::warn,
             "the registration cache cannot start yet, so large buffers are registered for each transfer "
             "({}); raise `ulimit -u` or `ulimit -n`",
             error.what());
        return false;
    }
    statistics_.caching = false;
    logf(LogLevel::warn,
         "the registration cache is off, so large buffers are registered for each transfer ({}); allow "
         "userfaultfd in the sandbox's seccomp profile, on Linux 5.15 or later (6.10 on Arm), or use pinned "
         "regions. BRAID_REGISTRATION_CACHE=off silences this",
         error.what());
    return false;
}

/// False if the entries cannot be trusted just now.
bool RegistrationCache::catch_up(Removed& stale) {
    for (int yields = 0; !monitor_->is_up_to_date(); ++yields) {
        if (yields == max_yields) return false;
        sched_yield();
    }
    invalidate(stale);
    return true;
}

void RegistrationCache::invalidate(Removed& stale) {
    while (const std::optional<AddressRange> change = monitor_->take_change()) {
        const auto after = by_address_.lower_bound(change->end);
        while (after != by_address_.begin() && std::prev(after)->second->pages.end > change->begin) {
            remove(std::prev(after)->second, stale);
            ++statistics_.invalidations;
        }
    }
}

std::shared_ptr<MemoryHandle> RegistrationCache::find(AddressRange pages) {
    const auto after = by_address_.upper_bound(pages.begin);
    if (after == by_address_.begin()) return nullptr;
    const Entries::iterator entry = std::prev(after)->second;
    if (entry->pages.end < pages.end) return nullptr;
    entries_.splice(entries_.end(), entries_, entry);
    return entry->handle;
}

// Neighbours are never merged. So a key reaches only pages that were one buffer, and all the pages that are
// registered now are in use by the caller: nobody is discarding them meanwhile.
std::shared_ptr<MemoryHandle> RegistrationCache::insert(AddressRange pages, std::uint64_t limit,
                                                        Removed& evicted) {
    if (!monitor_->watch(pages)) return nullptr;
    auto inside = by_address_.lower_bound(pages.begin);
    while (inside != by_address_.end() && inside->second->pages.end <= pages.end) {
        if (!inside->second->is_idle()) return nullptr;
        remove((inside++)->second, evicted);
    }

    while (entries_.size() == max_entries || statistics_.cached_bytes + pages.size() > limit) {
        if (!std::exchange(has_logged_full_, true)) {
            logf(LogLevel::warn,
                 "the registration cache is full ({} buffers, {} of {} KiB), so some buffers are registered "
                 "again; {}put the buffers in a pinned region",
                 entries_.size(), statistics_.cached_bytes >> 10, limit >> 10,
                 entries_.size() < max_entries ? "raise BRAID_REGISTRATION_CACHE, or " : "");
        }
        if (pages.size() > limit || !evict_one(evicted)) return nullptr;
    }

    const Bytes range(reinterpret_cast<std::byte*>(pages.begin), pages.size());
    Entries fresh{{pages, std::make_shared<MemoryHandle>(nullptr, range, Tenure::cached)}};
    by_address_.emplace(pages.begin, fresh.begin());
    entries_.splice(entries_.end(), fresh);
    statistics_.cached_bytes += pages.size();
    return entries_.back().handle;
}

/// False if every entry is in use.
bool RegistrationCache::evict_one(Removed& evicted) {
    const auto idle = std::ranges::find_if(entries_, &Entry::is_idle);
    if (idle == entries_.end()) return false;
    remove(idle, evicted);
    ++statistics_.evictions;
    return true;
}

void RegistrationCache::remove(Entries::iterator entry, Removed& removed) {
    statistics_.cached_bytes -= entry->pages.size();
    by_address_.erase(entry->pages.begin);
    removed.entries.splice(removed.entries.end(), entries_, entry);
}

// Without this thread, unmapped pages would stay pinned, and within reach of old keys, until the next lookup.
void RegistrationCache::release_unmapped() {
    for (;;) {
        const std::uint32_t seen = monitor_->activity();
        if (is_stopping_) return;
        {
            Removed stale;
            const std::lock_guard lock(mutex_);
            invalidate(stale);
        }
        monitor_->activity().wait(seen);
    }
}

}  // namespace braid::driver
