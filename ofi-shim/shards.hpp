// A braid::Domain is one lock. So a scalable endpoint's further contexts each get a domain of their own, a
// shard, with the queues and counters that only they use, and with copies of the regions and address vectors.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include <braid/memory.hpp>

#include "ofi-shim/object.hpp"

namespace braid::ofi {

struct Shard {
    explicit Shard(const Settings& settings) : core(settings) {}

    braid::Domain core;
    std::atomic<int> users = 0;
};

class Shards {
public:
    explicit Shards(Settings settings) : settings_(std::move(settings)) {}

    /// One that nothing uses. Empty if contexts are to stay in the main domain.
    Use<Shard> take();

    /// For those that there are, and those to come.
    void set_gpu_path(GpuPath path);

    /// Keeps a copy of a region in each shard.
    class Region {
    public:
        Region(Shards& shards, Bytes memory, const RegionOptions& options, std::uint64_t key);
        Region(const Region&) = delete;
        Region& operator=(const Region&) = delete;
        ~Region();

        /// A counter counts in one domain only. Throws Refusal if the region has copies.
        void confine_to_main_domain();

    private:
        friend Shards;

        /// The program may close its descriptor of a dmabuf before a later shard needs it.
        struct KeptDescriptor {
            explicit KeptDescriptor(std::optional<DmaBuf>& dmabuf);
            KeptDescriptor(const KeptDescriptor&) = delete;
            KeptDescriptor& operator=(const KeptDescriptor&) = delete;
            ~KeptDescriptor();

            int number = -1;
        };

        Shards& shards_;
        Bytes memory_;
        RegionOptions options_;
        KeptDescriptor descriptor_;
        std::map<const Shard*, braid::MemoryRegion> copies_;
        std::list<Region*>::iterator place_;
    };

private:
    Settings settings_;
    std::mutex mutex_;
    std::list<Shard> shards_;
    std::list<Region*> regions_;
    bool is_confined_ = false;
};

/// Where a queue or a counter is. It starts in the main domain, and may move once, before it is first used.
class Placement {
public:
    /// For each binding. Two different owners, or a null one, fix it where it is.
    void claim(const void* owner);
    /// It stays where it is from now on.
    Waitable& fix();

    /// Needs fix(). Null for the main domain.
    Shard* shard() const noexcept { return shard_ ? &*shard_ : nullptr; }

    /// The place of one that is fixed already, if any is.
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

/// Another thread may be polling the first object while it moves, so that one stays.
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
