#include "verbs/link_port.hpp"

namespace braid::verbs {

// In a thread domain, mlx5 gives queue pairs a doorbell of their own and takes no lock to post
// (mlx5_alloc_td and mlx5_spinlock_init_pd in rdma-core). A provider that has none, or has run out, locks.
LinkPort::LinkPort(const Adapter& adapter, const Options& options)
    : HcaPort(adapter, options), events_(context(), number(), gid_index()) {
    ibv_td_init_attr plain{};
    thread_domain_.reset(ibv_alloc_td(context().get(), &plain));
    if (!thread_domain_) return;
    ibv_parent_domain_init_attr wanted{.pd = context().domain(), .td = thread_domain_.get()};
    parent_domain_.reset(ibv_alloc_parent_domain(context().get(), &wanted));
}

}  // namespace braid::verbs
