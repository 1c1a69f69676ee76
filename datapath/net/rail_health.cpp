// What a connection does about rails that fail and heal. Its Sender knows which those are.

#include <algorithm>

#include "datapath/net/connection.hpp"
#include "datapath/net/connector.hpp"
#include "driver/log.hpp"

namespace braid::net {

using packet::contains;
using packet::EndpointLink;
using packet::only;

std::size_t Connection::working_rail(std::size_t preferred) const {
    if (sender_ == nullptr || !sender_->is_down(preferred)) return preferred;
    for (std::size_t rail = 0; rail < rails_.all().size(); ++rail) {
        if (!sender_->is_down(rail)) return rail;
    }
    return preferred;
}

std::span<driver::RdmaRail> Connection::rdma_rails(std::span<driver::RdmaRail> space) noexcept {
    if (!can_send()) return {};
    const std::span<const packet::Rail> rails = rails_.all();
    packet::RailSet fit = 0;
    for (std::size_t i = 0; i < rails.size(); ++i) {
        if (rails[i].local->link->rdma() == nullptr || rails[i].standby) continue;
        if (!sender_->is_down(i)) fit |= only(i);
        // One-sided traffic has no packets that would try the rail.
        if (sender_->is_down(i) || contains(sender_->suspects, i)) sender_->retry(i);
    }
    if (sender_->pings_due != 0) send_pings();
    if ((fit & ~sender_->suspects) != 0) fit &= ~sender_->suspects;

    std::size_t count = 0;
    for (std::size_t i = 0; i < rails.size(); ++i) {
        if (!contains(fit, i)) continue;
        EndpointLink& local = *rails[i].local;
        space[count++] = {local.link->rdma(), rails[i].route, local.name, rails[i].remote_name,
                          &local.statistics};
    }
    return space.first(count);
}

void Connection::suspect(const driver::RdmaRail& rail) noexcept {
    const std::span<const packet::Rail> rails = rails_.all();
    const auto found =
        std::ranges::find(rails, rail.local_name, [](const packet::Rail& own) { return own.local->name; });
    if (!can_send() || found == rails.end() || rails.size() == 1) return;
    sender_->suspect(found - rails.begin());
    send_pings();
}

// One failed rail does not show that the peer has died: its queue pair may be gone only because its device
// was reset. If the peer has died, the pings on the other rails soon show that.
void Connection::on_route_failure(const driver::Link& link, const driver::RouteFailure& failure) {
    const std::span<const packet::Rail> rails = rails_.all();
    const auto found = std::ranges::find_if(rails, [&](const packet::Rail& rail) {
        return rail.local->link == &link && rail.route == failure.route;
    });
    if (found == rails.end()) return;

    if (sender_ != nullptr) {
        if (sender_->fail(found - rails.begin())) return scheduler_.schedule(*this);
    } else if (is_open() && failure.cause == Status::device_error) {
        if (rails_.move_to_next_link(connector_.links().all(), home_))
            return step_at(connector_.clock().now());
    }
    // A peer that lives may still count on its lease.
    if (failure.cause != Status::peer_died) return abort(failure.cause);
    close_when_drained(failure.cause);
}

/// Only a pong shows that a fault is the rail's and not the peer's.
[[gnu::cold]] void Connection::log_rail_changes(const wire::Ack& pong) {
    const std::span<const packet::Rail> rails = rails_.all();
    for (std::size_t i = 0; i < rails.size(); ++i) {
        const bool is_down = sender_->is_down(i);
        if (is_down == contains(sender_->logged_as_down, i)) continue;
        if (is_down && (i == pong.echo_attempt || !sender_->was_down_at(i, pong.echo_sequence))) continue;
        sender_->logged_as_down ^= only(i);
        const driver::Address peer{.home = home_};
        const std::string& device = rails[i].traits().device;
        if (!is_down) {
            logf(LogLevel::info, "{}: the rail to {} works again", device, peer);
            continue;
        }
        // Warn once for each link, since a dead NIC fails a rail of every connection.
        const bool is_first = !std::exchange(rails[i].local->has_logged_failure, true);
        logf(is_first ? LogLevel::warn : LogLevel::info,
             "{}: the rail to {} has failed, so the others carry its traffic; see dmesg and `braid info` on "
             "both hosts, or leave the device out of BRAID_DEVICES",
             device, peer);
    }
}

}  // namespace braid::net
