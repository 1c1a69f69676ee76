// A braid::Domain has one lock. So a scalable endpoint's further contexts each get a domain of their own, a
// shard, with the queues and counters that only they use, and with copies of the regions and address vectors.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <optional>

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

    /// An unused shard, new if need be. Empty if contexts are to stay in the main domain.
    Use<Shard> take();

    /// Applies to existing and future shards.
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

}  // namespace braid::ofi
