#include "verbs/registrations.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <utility>

#include "driver/log.hpp"
#include "driver/text.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {
namespace {

using driver::Access;

std::pair<std::uintptr_t, std::size_t> extent_of(ConstBytes memory) {
    return {reinterpret_cast<std::uintptr_t>(memory.data()), memory.size()};
}

}  // namespace

bool registration_survives_fork() {
    if (ibv_is_fork_initialized() != IBV_FORK_DISABLED) return true;
    // libibverbs asks by netlink, which a sandbox may refuse.
    utsname system{};
    uname(&system);
    const auto release = split(system.release, '.');
    if (release.size() < 2) return false;
    const std::pair version(parse_number(release[0]).value_or(0), parse_number(release[1]).value_or(0));
    return version >= decltype(version)(5, 12);
}

void Registrations::pin(Bytes memory) noexcept try {
    ++pinned_[extent_of(memory)].pins;
    longest_pinned_ = std::max(longest_pinned_, memory.size());
} catch (const std::bad_alloc&) {
    ++refused_;
}

void Registrations::unpin(Bytes memory) noexcept {
    const auto range = pinned_.find(extent_of(memory));
    if (range != pinned_.end() && --range->second.pins == 0) pinned_.erase(range);
    if (pinned_.empty()) longest_pinned_ = 0;
}

Registrations::Lease Registrations::lease(ConstBytes buffer, Access access) noexcept try {
    const Shared shared = obtain(buffer, access == Access::read ? Use::local_read : Use::local_write);
    return shared ? Lease(shared, shared->get()) : nullptr;
} catch (const std::bad_alloc&) {
    return nullptr;
}

std::optional<driver::Window> Registrations::expose(Bytes buffer, Access access) noexcept try {
    const Shared shared = obtain(buffer, access == Access::read ? Use::remote_read : Use::remote_write);
    std::uint32_t slot = 0;
    if (!shared || windows_.add({shared}, slot) != Status::ok) return std::nullopt;
    windows_[slot].handle = ++windows_opened_ << 32 | slot;
    return driver::Window{.key = (*shared)->rkey, .handle = windows_[slot].handle};
} catch (const std::bad_alloc&) {
    return std::nullopt;
}

void Registrations::revoke(const driver::Window& window, driver::Revocation why) noexcept {
    const auto slot = static_cast<std::uint32_t>(window.handle);
    if (windows_[slot].handle != window.handle) return;
    if (why == driver::Revocation::aborted) windows_[slot].registration->reset();
    windows_.remove(slot);
}

void Registrations::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    counters["registrations_single"] = made_single_;
    counters["registrations_pinned"] = made_pinned_;
    counters["registrations_reused"] = reused_;
    counters["registrations_refused"] = refused_;
    counters["windows_open"] = windows_.size();
}

Registrations::Shared Registrations::obtain(ConstBytes buffer, Use use) {
    const Use pinned_use = use == Use::local_read ? Use::local_write : use;
    if (Shared shared = from_pinned(extent_of(buffer), pinned_use)) return shared;
    Shared shared = make(extent_of(buffer), use);
    if (shared) {
        ++made_single_;
        return shared;
    }
    const int error = errno;
    const LogLevel level =
        error == ENOMEM && !std::exchange(warned_, true) ? LogLevel::warn : LogLevel::debug;
    ++refused_;
    const std::string action = fmt::format("register {} KiB for RDMA", buffer.size() / 1024);
    logf(level, "{}. Such data is copied instead", explain(context_.label(), action, error));
    return nullptr;
}

Registrations::Shared Registrations::from_pinned(Extent buffer, Use use) {
    const std::uintptr_t end = buffer.first + buffer.second;
    const auto index = static_cast<std::size_t>(use);
    // Downwards from the last range that starts at or before the buffer, while one could still reach it.
    const auto above = pinned_.upper_bound({buffer.first, SIZE_MAX});
    for (auto candidate = std::make_reverse_iterator(above); candidate != pinned_.rend(); ++candidate) {
        auto& [extent, range] = *candidate;
        if (extent.first + longest_pinned_ < end) break;
        if (extent.first + extent.second < end || range.refused[index]) continue;

        Shared& shared = range.registrations[index];
        if (shared && *shared) {
            ++reused_;
            return shared;
        }
        shared = make(extent, use);
        if (shared) {
            ++made_pinned_;
            return shared;
        }
        range.refused[index] = true;
        ++refused_;
    }
    return nullptr;
}

Registrations::Shared Registrations::make(Extent extent, Use use) {
    constexpr std::array<unsigned, 4> rights = {0, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ,
                                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE};
    Registration made(ibv_reg_mr(context_.domain(), reinterpret_cast<void*>(extent.first), extent.second,
                                 rights[static_cast<std::size_t>(use)]));
    return made ? std::make_shared<Registration>(std::move(made)) : nullptr;
}

}  // namespace braid::verbs
