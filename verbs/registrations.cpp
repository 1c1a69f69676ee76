#include "verbs/registrations.hpp"

#include <sys/utsname.h>

#include <functional>
#include <utility>

#include "driver/log.hpp"
#include "driver/text.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {
namespace {

using driver::Access;
using driver::LocalBuffer;

bool is_pinned(LocalBuffer buffer) {
    if (buffer.memory == nullptr) return false;
    const Bytes range = buffer.memory->range();
    const std::less_equal<> in_order;
    return in_order(range.data(), buffer.bytes.data()) &&
           in_order(buffer.bytes.data() + buffer.bytes.size(), range.data() + range.size());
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

Registrations::~Registrations() {
    for (const std::weak_ptr<Registration>& exposed : exposed_) {
        if (const Shared registration = exposed.lock()) registration->reset();
    }
}

Registrations::Lease Registrations::lease(LocalBuffer buffer, Access access) noexcept try {
    const Shared shared = obtain(buffer, access == Access::read ? Use::local_read : Use::local_write);
    return shared ? Lease(shared, shared->get()) : nullptr;
} catch (const std::bad_alloc&) {
    return nullptr;
}

std::optional<driver::Window> Registrations::expose(LocalBuffer buffer, Access access) noexcept try {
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

Registrations::Shared Registrations::obtain(LocalBuffer buffer, Use use) {
    if (is_pinned(buffer)) {
        const Use pinned_use = use == Use::local_read ? Use::local_write : use;
        if (Shared shared = from_pinned(*buffer.memory, pinned_use)) return shared;
    }
    Shared shared = make(buffer.bytes, use);
    if (shared) {
        ++made_single_;
        return shared;
    }
    const int error = errno;
    const LogLevel level =
        error == ENOMEM && !std::exchange(warned_, true) ? LogLevel::warn : LogLevel::debug;
    ++refused_;
    const std::string action = fmt::format("register {} KiB for RDMA", buffer.bytes.size() / 1024);
    logf(level, "{}. Such data is copied instead", explain(context_->label(), action, error));
    return nullptr;
}

Registrations::Shared Registrations::from_pinned(driver::MemoryHandle& memory, Use use) {
    std::shared_ptr<void>& kept = memory.registrations_of(context_.get());
    if (!kept) kept = std::make_shared<PinnedRange>(PinnedRange{context_});
    PinnedRange& range = *static_cast<PinnedRange*>(kept.get());
    const auto index = static_cast<std::size_t>(use);
    if (range.refused[index]) return nullptr;

    Shared& shared = range.registrations[index];
    if (shared && *shared) {
        ++reused_;
    } else {
        shared = make(memory.range(), use);
        range.refused[index] = !shared;
        ++(shared ? made_pinned_ : refused_);
    }
    if (shared && use != Use::local_write) note_exposed(shared);
    return shared;
}

void Registrations::note_exposed(const Shared& registration) {
    if (exposed_.contains(registration)) return;
    if (exposed_.size() >= prune_at_) {
        std::erase_if(exposed_, [](const auto& exposed) { return exposed.expired(); });
        prune_at_ = 2 * exposed_.size() + 16;
    }
    exposed_.insert(registration);
}

Registrations::Shared Registrations::make(ConstBytes bytes, Use use) {
    constexpr std::array<unsigned, 4> rights = {0, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ,
                                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE};
    Registration made(ibv_reg_mr(context_->domain(), const_cast<std::byte*>(bytes.data()), bytes.size(),
                                 rights[static_cast<std::size_t>(use)]));
    return made ? std::make_shared<Registration>(std::move(made)) : nullptr;
}

}  // namespace braid::verbs
