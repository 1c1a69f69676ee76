#include "tests/sim/rdma.hpp"

#include <algorithm>

#include "tests/sim/attachment.hpp"
#include "tests/sim/process_state.hpp"

namespace braid::sim {
namespace {

using driver::Access;

constexpr std::size_t max_running_copies = 4;

bool overlap(ConstBytes a, ConstBytes b) {
    return !a.empty() && !b.empty() && a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

Bytes bytes_of(const driver::LocalBuffer& buffer) {
    if (buffer.memory == nullptr) return buffer.bytes;
    const Bytes range = buffer.memory->range();
    check(range.begin() <= buffer.bytes.begin() && buffer.bytes.end() <= range.end(),
          "a buffer lies outside its memory handle");
    return buffer.bytes;
}

}  // namespace

bool Transfers::reaches(ConstBytes memory) const {
    return std::ranges::any_of(windows_, [&](const auto& w) { return overlap(w.second.memory, memory); }) ||
           std::ranges::any_of(copies_, [&](const auto& c) { return overlap(c.second.local, memory); });
}

bool Transfers::empty() const {
    const auto is_lasting = [](const auto& w) { return w.second.is_region && !w.second.revoke_cookie; };
    return std::ranges::all_of(windows_, is_lasting) && copies_.empty();
}

bool Transfers::is_copying(std::uint64_t key) const {
    return std::ranges::any_of(copies_, [&](const auto& copy) { return copy.second.remote.key == key; });
}

void Transfers::finish_revokes() {
    std::erase_if(windows_, [&](const auto& entry) {
        const auto& [key, window] = entry;
        if (!window.revoke_cookie || is_copying(key)) return false;
        window.owner->attachment_.on_copy_ended({*window.revoke_cookie, true});
        return true;
    });
}

std::optional<driver::Window> Rdma::expose(driver::Route route, driver::LocalBuffer buffer,
                                           Access access) noexcept {
    const OutsideProcess outside;
    const auto peer = attachment_.destination(route);
    if (!peer || !attachment_.is_plugged() || fabric_.world().random().chance(fabric_.faults.rdma_refusal))
        return {};
    Transfers& transfers = fabric_.transfers();
    const std::uint64_t key = ++transfers.last_id_;
    const bool is_region = buffer.memory != nullptr && buffer.memory->tenure() == driver::Tenure::pinned;
    transfers.windows_[key] = {.owner = this,
                               .route = route,
                               .peer = *peer,
                               .memory = bytes_of(buffer),
                               .access = access,
                               .is_region = is_region};
    return driver::Window{key, key, reinterpret_cast<std::uintptr_t>(buffer.bytes.data())};
}

bool Rdma::revoke(const driver::Window& window, driver::Revocation why, std::uint64_t cookie) noexcept {
    const OutsideProcess outside;
    if (!attachment_.is_plugged()) return true;
    Transfers& transfers = fabric_.transfers();
    const auto found = transfers.windows_.find(window.handle);
    const bool is_open = found != transfers.windows_.end() && !found->second.revoke_cookie;
    if (!check(is_open, "a window was revoked twice")) return true;

    if (transfers.is_copying(window.key)) {
        check(why == driver::Revocation::aborted || found->second.is_region,
              "a window was revoked as finished in mid-copy");
        if (fabric_.world().random().chance(fabric_.faults.deferred_revoke)) {
            found->second.revoke_cookie = cookie;
            return false;
        }
    }
    transfers.windows_.erase(found);
    return true;
}

Status Rdma::read(driver::Route route, driver::LocalBuffer sink, driver::RemoteSpot source,
                  std::uint64_t cookie) noexcept {
    const OutsideProcess outside;
    check(rdma_traits().can_read, "read() on a link that cannot read");
    return start({.route = route,
                  .local = bytes_of(sink),
                  .remote = source,
                  .access = Access::read,
                  .cookie = cookie});
}

Status Rdma::write(driver::Route route, driver::LocalBuffer source, driver::RemoteSpot sink,
                   std::uint64_t cookie) noexcept {
    const OutsideProcess outside;
    check(rdma_traits().can_write, "write() on a link that cannot write");
    return start({.route = route,
                  .local = bytes_of(source),
                  .remote = sink,
                  .access = Access::write,
                  .cookie = cookie});
}

bool Rdma::accept_immediates(driver::Route route) noexcept {
    const OutsideProcess outside;
    return attachment_.accept_immediates(route);
}

Status Rdma::write_with_immediate(driver::Route route, driver::LocalBuffer source, driver::RemoteSpot sink,
                                  std::uint32_t data, std::uint64_t cookie) noexcept {
    const OutsideProcess outside;
    return start({.route = route,
                  .local = bytes_of(source),
                  .remote = sink,
                  .access = Access::write,
                  .cookie = cookie,
                  .immediate = data});
}

Status Rdma::start(Transfers::Copy copy) {
    World& world = fabric_.world();
    check(copy.local.size() <= rdma_traits().max_size, "a copy of {} bytes is too large", copy.local.size());
    const auto peer = attachment_.destination(copy.route);
    if (!peer || !attachment_.is_plugged() || world.random().chance(fabric_.faults.rdma_refusal)) {
        return Status::unsupported;
    }
    if (running_ == max_running_copies) return Status::again;

    Transfers& transfers = fabric_.transfers();
    const auto window = transfers.windows_.find(copy.remote.key);
    copy.owner = this;
    copy.peer = *peer;
    copy.cut_short = window == transfers.windows_.end() || window->second.revoke_cookie.has_value();
    const std::uint64_t id = ++transfers.last_id_;
    transfers.copies_[id] = copy;
    ++running_;

    idle_at_ = std::max(idle_at_, world.now()) + fabric_.time_to_send(copy.local.size());
    const Duration delay =
        fabric_.options().round_trip + world.random().up_to(fabric_.faults.completion_delay);
    agenda_.at(idle_at_ + delay, [this, id] { finish(id); });
    return Status::ok;
}

void Rdma::finish(std::uint64_t id) {
    Transfers& transfers = fabric_.transfers();
    const auto entry = transfers.copies_.extract(id);
    if (entry.empty()) return;
    --running_;
    attachment_.on_copy_ended({entry.mapped().cookie, move_bytes(entry.mapped())});
    transfers.finish_revokes();
}

bool Rdma::move_bytes(const Transfers::Copy& copy) {
    const auto& windows = fabric_.transfers().windows_;
    const auto found = windows.find(copy.remote.key);
    if (copy.cut_short || found == windows.end() || !fabric_.connects(attachment_.station(), copy.peer))
        return false;

    const Transfers::Window& window = found->second;
    const std::uint64_t offset = copy.remote.address - reinterpret_cast<std::uintptr_t>(window.memory.data());
    const bool inside = offset <= window.memory.size() && copy.local.size() <= window.memory.size() - offset;
    const bool ours =
        window.peer == attachment_.station() && window.owner->attachment_.station() == copy.peer;
    if (!check(inside && ours && window.access == copy.access, "a copy strays from its window")) return false;

    // A copy that fails has moved a part.
    const bool fails = fabric_.world().random().chance(fabric_.faults.rdma_failure);
    const std::size_t length = fails ? copy.local.size() / 2 : copy.local.size();
    std::byte* remote = window.memory.data() + offset;
    if (copy.access == Access::read) {
        std::copy_n(remote, length, copy.local.data());
    } else {
        std::copy_n(copy.local.data(), length, remote);
    }
    if (fails) return false;
    if (copy.immediate && !send_immediate(copy, window)) return false;
    return fabric_.connects(copy.peer, attachment_.station());
}

/// False if the writer is told of a failure. The immediate may arrive all the same, and even later.
bool Rdma::send_immediate(const Transfers::Copy& copy, const Transfers::Window& window) {
    World& world = fabric_.world();
    Attachment& target = window.owner->attachment_;
    const auto arrive = [&target, route = window.route, copy] {
        return target.is_plugged() &&
               target.on_immediate(route, copy.remote.key, *copy.immediate, copy.local.size());
    };
    if (!world.random().chance(0.3)) return arrive();
    window.owner->agenda_.at(world.now() + world.random().up_to(4 * fabric_.options().round_trip), arrive);
    return false;
}

void Rdma::cut_short(driver::Route route) {
    for (auto& [id, copy] : fabric_.transfers().copies_) {
        if (copy.owner == this && copy.route == route) copy.cut_short = true;
    }
}

void Rdma::abandon() {
    Transfers& transfers = fabric_.transfers();
    // The dying endpoint is still closed, and waits for these results.
    std::erase_if(transfers.copies_, [&](const auto& entry) {
        if (entry.second.owner == this) attachment_.on_copy_ended({entry.second.cookie, false});
        return entry.second.owner == this;
    });
    std::erase_if(transfers.windows_, [&](const auto& entry) {
        const Transfers::Window& window = entry.second;
        if (window.owner == this && window.revoke_cookie)
            attachment_.on_copy_ended({*window.revoke_cookie, true});
        return window.owner == this;
    });
    transfers.finish_revokes();
}

void Rdma::check_idle() const {
    const auto is_ours = [this](const auto& entry) { return entry.second.owner == this; };
    check(std::ranges::none_of(fabric_.transfers().windows_, is_ours), "a window outlives its endpoint");
    check(std::ranges::none_of(fabric_.transfers().copies_, is_ours), "a copy outlives its endpoint");
}

}  // namespace braid::sim
