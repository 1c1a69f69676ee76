#include "verbs/port_events.hpp"

#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "driver/grow.hpp"
#include "driver/log.hpp"
#include "driver/per_process.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {
namespace {

/// False if another link on this port has logged the same.
bool is_news(const Context& context, unsigned port, Health health) {
    struct Announced {
        std::mutex mutex;
        std::map<std::pair<std::string, unsigned>, Health> by_port;
    };
    auto& announced = driver::per_process<Announced>();
    const std::lock_guard lock(announced.mutex);
    return std::exchange(announced.by_port[{context.label(), port}], health) != health;
}

}  // namespace

PortEvents::PortEvents(const Context& context, unsigned port, unsigned gid_index)
    : context_(context), port_(port), gid_index_(gid_index), gid_(context.gid(port, gid_index)) {
    ibv_port_attr attributes{};
    verbs::check(ibv_query_port(context.get(), port_, &attributes), context.label(), "query the port");
    lid_ = attributes.lid;
    // Links that saw the port fail may all have closed before it healed.
    if (attributes.state == IBV_PORT_ACTIVE) is_news(context, port, Health::up);
}

Health PortEvents::check() noexcept {
    if (health_ == Health::dead || context_.inherited()) return health_;
    const AsyncEvents::Summary events = context_.async_events().read();
    const bool has_changed = std::exchange(changes_seen_, events.port_changes) != events.port_changes;
    if (!has_changed && !events.is_fatal && health_ == Health::up) return health_;

    // An event may be out of date by now, so query the port's present state.
    ibv_port_attr attributes{};
    const Health found = events.is_fatal ? Health::dead : examine(attributes);
    if (std::exchange(health_, found) != found) try_to_grow([&] { announce(attributes); });
    return health_;
}

Health PortEvents::examine(ibv_port_attr& attributes) const noexcept {
    if (ibv_query_port(context_.get(), port_, &attributes) != 0) return Health::down;
    if (attributes.state != IBV_PORT_ACTIVE) return Health::down;
    ibv_gid gid{};
    const bool has_gid = ibv_query_gid(context_.get(), port_, static_cast<int>(gid_index_), &gid) == 0 &&
                         std::memcmp(gid.raw, gid_.raw, sizeof gid.raw) == 0;
    return has_gid && attributes.lid == lid_ ? Health::up : Health::readdressed;
}

void PortEvents::announce(const ibv_port_attr& attributes) const {
    if (!is_news(context_, port_, health_)) return;
    const std::string& label = context_.label();
    switch (health_) {
    case Health::up: return logf(LogLevel::info, "{}: port {} works again", label, port_);
    case Health::down: return log(LogLevel::warn, context_.explain_inactive(port_, attributes));
    case Health::readdressed:
        return logf(LogLevel::warn,
                    "{}: port {} no longer has the {}, by which peers know it; keep the address fixed while "
                    "jobs run, and restart this one to use the port again",
                    label, port_,
                    attributes.lid != lid_ ? fmt::format("LID {}", lid_) : "GID " + to_string(gid_));
    case Health::dead:
        return logf(
            LogLevel::warn,
            "{}: the device has failed or was removed; see dmesg, and restart the job to use it again",
            label);
    }
}

}  // namespace braid::verbs
