// Owners of libibverbs objects. Declare them in creation order, so that they are destroyed in reverse.
#pragma once

#include <infiniband/verbs.h>
#include <unistd.h>

#include <memory>

namespace braid::verbs {

/// A forked child shares its parent's kernel objects, so only the process that made one destroys it.
template <auto destroy>
struct Destroyer {
    pid_t maker = getpid();

    template <class Object>
    void operator()(Object* object) const noexcept {
        if (maker == getpid()) destroy(object);
    }
};

using ContextHandle = std::unique_ptr<ibv_context, Destroyer<ibv_close_device>>;
using ProtectionDomain = std::unique_ptr<ibv_pd, Destroyer<ibv_dealloc_pd>>;
using Registration = std::unique_ptr<ibv_mr, Destroyer<ibv_dereg_mr>>;
using ChannelHandle = std::unique_ptr<ibv_comp_channel, Destroyer<ibv_destroy_comp_channel>>;
using CompletionQueue = std::unique_ptr<ibv_cq, Destroyer<ibv_destroy_cq>>;
using QueuePair = std::unique_ptr<ibv_qp, Destroyer<ibv_destroy_qp>>;
using AddressHandle = std::unique_ptr<ibv_ah, Destroyer<ibv_destroy_ah>>;

}  // namespace braid::verbs
