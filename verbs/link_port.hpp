#pragma once

#include "verbs/hca_port.hpp"
#include "verbs/port_events.hpp"

namespace braid::verbs {

/// A port as one open link holds it: with the link's thread domain, and its view of the port's health.
class LinkPort : public HcaPort {
public:
    /// Throws Error.
    LinkPort(const Adapter& adapter, const Options& options);

    /// For making queue pairs, which only one thread at a time may then use.
    ibv_pd* queue_domain() const { return parent_domain_ ? parent_domain_.get() : context().domain(); }

    /// Whether the port is up. It makes system calls: see PortEvents::check().
    bool check() noexcept { return events_.check() == Health::up; }
    /// Whether the port failed the latest check.
    bool has_failed() const noexcept { return events_.latest() != Health::up; }
    /// It checks only a port that had failed, so it is free while all is well.
    bool is_usable() noexcept { return !has_failed() || check(); }

private:
    static int free_thread_domain(ibv_td* domain) { return ibv_dealloc_td(domain); }

    PortEvents events_;
    std::unique_ptr<ibv_td, Destroyer<free_thread_domain>> thread_domain_;
    ProtectionDomain parent_domain_;
};

}  // namespace braid::verbs
