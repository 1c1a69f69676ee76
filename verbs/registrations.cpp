#include "verbs/registrations.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "driver/device_memory.hpp"
#include "driver/kernel.hpp"
#include "driver/log.hpp"
#include "driver/registration_cache.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {
namespace {

using driver::Access;
using driver::Keys;
using driver::Lease;
using driver::LocalBuffer;
using driver::Rights;
namespace right = driver::right;

/// What a Lease keeps alive. It may outlive every link.
class RegisteredRange : public Keys {
public:
    RegisteredRange(std::shared_ptr<const Context> context, Registration registration, std::uint64_t shift)
        : Keys{registration->lkey, registration->rkey, shift},
          context_(std::move(context)),
          registration_(std::move(registration)) {
        total_ += registration_->length;
    }
    RegisteredRange(const RegisteredRange&) = delete;
    RegisteredRange& operator=(const RegisteredRange&) = delete;
    ~RegisteredRange() {
        const std::size_t length = registration_->length;
        registration_.reset();  // First, so that bytes are counted for as long as their key works.
        total_ -= length;
    }

private:
    std::atomic<std::uint64_t>& total_ = driver::registered_bytes();
    std::shared_ptr<const Context> context_;
    Registration registration_;
};

unsigned flags_of(Rights rights) {
    unsigned flags = 0;
    if ((rights & right::local_write) != 0) flags |= IBV_ACCESS_LOCAL_WRITE;
    if ((rights & right::remote_read) != 0) flags |= IBV_ACCESS_REMOTE_READ;
    if ((rights & right::remote_write) != 0) flags |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
    return flags;
}

// An EFA without RDMA read or write refuses a registration that has that right (efa_reg_mr in its kernel
// driver). A one-sided region is then registered with the remaining rights.
bool drop_a_remote_right(unsigned& flags) {
    const unsigned before = flags;
    flags &= (flags & IBV_ACCESS_REMOTE_WRITE) != 0 ? ~IBV_ACCESS_REMOTE_WRITE : ~IBV_ACCESS_REMOTE_READ;
    return flags != before;
}

// aws-ofi-nccl asks for the PCIe mapping on EFA. mlx5 takes it only on its separate data-direct device.
driver::DeviceMemory::Mapping mapping_for(const Context& context) {
    using enum driver::DeviceMemory::Mapping;
    return context.adapter().kind == Kind::efa ? pcie : usual;
}

// With no dmabuf, a peer-memory module can pin CUDA memory by its address.
Registration register_range(const Context& context, ConstBytes bytes, const driver::DeviceMemory* device,
                            const driver::DeviceMemory::Exported& exported, std::uint64_t address,
                            unsigned flags) {
    if (exported.dmabuf) {
        const std::uint64_t offset = reinterpret_cast<std::uintptr_t>(bytes.data()) - exported.start;
        Registration made(ibv_reg_dmabuf_mr(context.domain(), offset, bytes.size(), address,
                                            exported.dmabuf.get(), static_cast<int>(flags)));
        if (made || !context.has_peer_memory()) return made;
    }
    if (device != nullptr && (device->kind() != MemoryKind::cuda || !context.has_peer_memory())) {
        errno = EFAULT;
        return {};
    }
    return Registration(ibv_reg_mr_iova2(context.domain(), const_cast<std::byte*>(bytes.data()), bytes.size(),
                                         address, flags));
}

/// Whether the memlock limit allows these bytes alone. If not, evicting other registrations cannot help.
bool may_ever_fit(ConstBytes bytes) {
    rlimit locked{};
    getrlimit(RLIMIT_MEMLOCK, &locked);
    return bytes.size() <= locked.rlim_cur || geteuid() == 0;
}

// After ibv_fork_init(), a forked child does not inherit registered pages. With the cache, it would also lose
// buffers whose transfers ended long ago.
bool may_keep_cached_registrations() {
    static const bool may_keep = [] {
        if (ibv_is_fork_initialized() != IBV_FORK_ENABLED) return true;
        log(LogLevel::warn,
            "registrations are not cached, because libibverbs hides registered pages from forked children; "
            "on Linux 5.12 or later, unset RDMAV_FORK_SAFE and IBV_FORK_SAFE");
        return false;
    }();
    return may_keep;
}

}  // namespace

bool registration_survives_fork() {
    if (ibv_is_fork_initialized() != IBV_FORK_DISABLED) return true;
    // libibverbs asks by netlink, which a sandbox may refuse.
    return driver::kernel_is_at_least(5, 12);
}

Registrations::~Registrations() {
    for (const auto& [registration, exposure] : exposed_) exposure.retire();
}

Lease Registrations::lease(LocalBuffer buffer, Access access) noexcept try {
    const Rights rights = access == Access::read ? 0 : right::local_write;
    driver::RegistrationSet* set = set_of(buffer.bytes, buffer.memory);
    Lease kept = set != nullptr ? set->lease(*this, rights) : nullptr;
    if (kept == nullptr) return make_single(buffer, rights);
    ++handle_uses_;
    return kept;
} catch (const std::bad_alloc&) {
    return nullptr;
}

Lease Registrations::lease_body(const driver::Outgoing& datagram) noexcept try {
    driver::RegistrationSet* set = set_of(datagram.body, datagram.memory);
    Lease kept = set != nullptr ? set->lease(*this, 0) : nullptr;
    if (kept != nullptr) ++handle_uses_;
    return kept;
} catch (const std::bad_alloc&) {
    return nullptr;
}

std::optional<driver::Window> Registrations::expose(LocalBuffer buffer, Access access) noexcept try {
    const Rights rights = access == Access::read ? right::remote_read : right::remote_write;
    revoking_.reserve(std::bit_ceil(revoking_.size() + windows_.size() + 1));
    driver::RegistrationSet* set = set_of(buffer.bytes, buffer.memory);
    OpenWindow window;
    if (const auto kept = set != nullptr ? set->expose(*this, rights) : std::nullopt) {
        ++handle_uses_;
        note_exposed(window.exposure = *kept);
    } else if (!expose_singly(buffer, rights, window)) {
        return std::nullopt;
    }

    const Keys keys = window.exposure.keys;
    std::uint32_t slot = 0;
    if (windows_.add(std::move(window), slot) != Status::ok) return std::nullopt;
    windows_[slot].handle = ++windows_opened_ << 32 | slot;
    return driver::Window{keys.remote, windows_[slot].handle, keys.address_of(buffer.bytes.data())};
} catch (const std::bad_alloc&) {
    return std::nullopt;
}

bool Registrations::revoke(const driver::Window& window, driver::Revocation why,
                           std::uint64_t cookie) noexcept {
    const auto slot = static_cast<std::uint32_t>(window.handle);
    if (windows_[slot].handle != window.handle) return true;
    const Exposure exposure = windows_[slot].exposure;
    windows_.remove(slot);
    if (why == driver::Revocation::finished) return true;
    exposure.retire();
    if (!exposure.is_valid()) return true;
    revoking_.push_back({exposure, cookie});
    return false;
}

std::optional<driver::RdmaResult> Registrations::take_revoked() noexcept {
    const auto ended =
        std::ranges::find_if(revoking_, [](const Revoking& revoke) { return !revoke.exposure.is_valid(); });
    if (ended == revoking_.end()) return std::nullopt;
    const driver::RdmaResult result{ended->cookie, true};
    revoking_.erase(ended);
    return result;
}

void Registrations::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    const std::uint64_t made_for_handles = made_ - made_single_;
    counters["registrations_single"] = made_single_;
    counters["registrations_pinned"] = made_for_handles;
    counters["registrations_reused"] = handle_uses_ - made_for_handles;
    counters["registrations_refused"] = refused_;
    counters["windows_open"] = windows_.size();
}

std::uintptr_t Registrations::id() const {
    return reinterpret_cast<std::uintptr_t>(context_.get()) | (relaxed_ordering_ ? 1 : 0);
}

Lease Registrations::make(ConstBytes bytes, const driver::DeviceMemory* device, Rights rights,
                          std::uint64_t offset) {
    // A one-sided write must not pass one that it was fenced behind.
    const bool is_relaxed = relaxed_ordering_ && (rights & right::one_sided) == 0;
    unsigned flags = flags_of(rights) | (is_relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);
    const std::uint64_t address = Keys{.offset = offset}.address_of(bytes.data());
    const auto exported =
        device != nullptr ? device->export_dmabuf(mapping_for(*context_)) : driver::DeviceMemory::Exported{};
    int error = 0;
    const auto can_try_again = [&] {
        if (error == EOPNOTSUPP && (rights & right::one_sided) != 0) return drop_a_remote_right(flags);
        return error == ENOMEM && may_ever_fit(bytes) && driver::RegistrationCache::make_room(bytes.size());
    };
    do {
        Registration made = register_range(*context_, bytes, device, exported, address, flags);
        if (made) {
            Lease lease = std::make_shared<RegisteredRange>(context_, std::move(made), offset);
            ++made_;
            return lease;
        }
        error = errno;
    } while (can_try_again());

    ++refused_;
    const std::string action =
        fmt::format("register {} KiB{}", bytes.size() / 1024, device != nullptr ? " of device memory" : "");
    std::string cause = explain(context_->label(), action, error);
    if (exported.problem != nullptr) {
        cause = fmt::format(
            "{}: cannot {}, because CUDA gives no dmabuf for it ({}); use NVIDIA's open kernel modules, or "
            "load a peer-memory module",
            context_->label(), action, exported.problem);
    }
    // In host memory, EFAULT is for pages that are read-only or not mapped, which a smaller request may
    // avoid.
    const bool is_news = device != nullptr ? !std::exchange(has_warned_of_device_, true)
                                           : error != EFAULT && !std::exchange(has_warned_, true);
    logf(is_news ? LogLevel::warn : LogLevel::debug, "{}. Such data is moved in pieces, or copied instead",
         cause);
    errno = error;
    return nullptr;
}

Lease Registrations::make_single(LocalBuffer buffer, Rights rights) {
    Lease made = make(buffer.bytes, buffer.device(), rights, 0);
    if (made != nullptr) ++made_single_;
    return made;
}

bool Registrations::expose_singly(LocalBuffer buffer, Rights rights, OpenWindow& window) {
    driver::RegistrationSet* set = set_of(buffer.bytes, buffer.memory);
    if (set == nullptr) {
        window.own = make_single(buffer, rights);
        if (window.own != nullptr) window.exposure = {*window.own, window.own};
    } else if (const auto part = set->expose_part(*this, buffer.bytes, rights, window.own)) {
        window.exposure = *part;
        ++made_single_;
    }
    return window.own != nullptr;
}

/// Null if the bytes have no handle that this NIC can use.
driver::RegistrationSet* Registrations::set_of(ConstBytes bytes, const driver::MemoryHandle* memory) {
    if (memory == nullptr || !memory->holds(bytes)) return nullptr;
    if (memory->tenure() == driver::Tenure::cached && !may_keep_cached_registrations()) return nullptr;
    return &memory->registrations();
}

void Registrations::note_exposed(const Exposure& exposure) {
    if (exposed_.contains(exposure.registration)) return;
    if (exposed_.size() >= prune_at_) {
        std::erase_if(exposed_, [](const auto& exposed) { return exposed.first.expired(); });
        prune_at_ = 2 * exposed_.size() + 16;
    }
    exposed_.emplace(exposure.registration, exposure);
}

}  // namespace braid::verbs
