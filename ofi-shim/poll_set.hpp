#pragma once

#include <mutex>
#include <vector>

#include "ofi-shim/completion_queue.hpp"
#include "ofi-shim/counter.hpp"

namespace braid::ofi {

/// Tells which of several queues hold something, and which counters have changed.
class PollSet : public Object<PollSet, fid_poll> {
public:
    PollSet(Domain& domain, const fi_poll_attr& attributes, void* context);

    int poll(void** contexts, int capacity);
    int add(struct fid* object, std::uint64_t flags);
    int remove(struct fid* object, std::uint64_t flags);

private:
    struct Member {
        struct fid* object;
        Use<CompletionQueue> queue{};
        Use<Counter> counter{};
        braid::Counter::Value seen{};

        bool has_news() noexcept;
    };

    Use<Domain> domain_;
    std::mutex mutex_;
    std::vector<Member> members_;
};

}  // namespace braid::ofi
