#include "driver/registration.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "driver/device_memory.hpp"
#include "driver/per_process.hpp"

namespace braid::driver {
namespace {

/// A NIC that has refused a range may have room later, but asking is slow.
constexpr std::uint32_t uses_between_tries = 256;

// A NIC reuses keys, so a peer's old key may name a later registration of the same memory. Peers therefore
// get I/O virtual addresses that no recent registration has had. They have 48 bits, as virtual addresses may,
// and keep the alignment of huge pages.
std::uint64_t unique_offset(Bytes range) {
    constexpr std::uint64_t lowest = std::uint64_t{1} << 47;
    constexpr std::uint64_t span = std::uint64_t{1} << 46;
    const std::uint64_t page = range.size() >= 1 << 30 ? 1 << 30 : 2 << 20;
    const std::uint64_t size_with_alignment = range.size() + 2 * page;
    static std::atomic<std::uint64_t> used{0};
    const std::uint64_t own_page = (lowest + used.fetch_add(size_with_alignment) % span) / page + 1;
    // The difference may wrap, as the sum in Keys::address_of() then does.
    return (own_page - reinterpret_cast<std::uintptr_t>(range.data()) / page) * page;
}

}  // namespace

MemoryHandle::MemoryHandle(std::shared_ptr<DeviceMemory> device, Bytes range, Tenure tenure, Rights one_sided)
    : device_(std::move(device)),
      tenure_(tenure),
      range_(range),
      registrations_(std::make_shared<RegistrationSet>(range, device_.get(), tenure, one_sided)) {}

MemoryKind MemoryHandle::kind() const {
    return device_ != nullptr ? device_->kind() : MemoryKind::host;
}

bool MemoryHandle::holds(ConstBytes bytes) const {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(range_.data());
    return offset <= range_.size() && bytes.size() <= range_.size() - offset;
}

RegistrationSet::RegistrationSet(Bytes range, const DeviceMemory* device, Tenure tenure, Rights one_sided)
    : range_(range),
      device_(device),
      tenure_(tenure),
      one_sided_(one_sided != 0 ? one_sided | right::one_sided : 0),
      offset_(unique_offset(range)) {}

Lease RegistrationSet::lease(Registrar& nic, Rights needed) {
    const std::lock_guard lock(mutex_);
    const Entry* entry = obtain(nic, needed);
    return entry != nullptr ? entry->held : nullptr;
}

std::optional<RegistrationSet::Exposure> RegistrationSet::expose(Registrar& nic, Rights needed) {
    const std::lock_guard lock(mutex_);
    const Entry* entry = obtain(nic, needed);
    if (entry == nullptr) return std::nullopt;
    return Exposure{*entry->held, entry->registration, weak_from_this()};
}

std::optional<RegistrationSet::Exposure> RegistrationSet::expose_part(Registrar& nic, ConstBytes part,
                                                                      Rights needed, Lease& registration) {
    const std::lock_guard lock(mutex_);
    const bool is_refused_already = !is_closed_ && part.size() == range_.size();
    if (is_refused_already) return std::nullopt;
    registration = nic.make(part, device_, needed | (one_sided_ & right::one_sided), offset_);
    if (registration == nullptr) return std::nullopt;
    return Exposure{*registration, registration, weak_from_this()};
}

void RegistrationSet::Exposure::retire() const {
    const std::shared_ptr<RegistrationSet> owner = set.lock();
    if (owner == nullptr) return;
    const std::lock_guard lock(owner->mutex_);
    if (keys.offset == owner->offset_) owner->retire_remote();
}

bool RegistrationSet::close() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    for (Entry& entry : entries_) entry.held = nullptr;
    std::erase_if(entries_, [](const Entry& entry) { return entry.registration.expired(); });
    return entries_.empty();
}

bool RegistrationSet::end_one_sided_access() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(one_sided_, 0) != 0) retire_remote();
    return std::ranges::none_of(entries_, [](const Entry& entry) {
        return (entry.rights & right::one_sided) != 0 && !entry.registration.expired();
    });
}

void RegistrationSet::retire_remote() {
    offset_ = unique_offset(range_);
    for (Entry& entry : entries_) {
        if ((entry.rights & right::remote) != 0) entry.held = nullptr;
    }
}

// A key can be revoked only after all its leases have ended, and another domain may hold one for long. So
// only a pinned region, which one domain uses, may be leased through a registration that has remote rights.
bool RegistrationSet::may_lease(Rights rights) const {
    return tenure_ == Tenure::pinned || (rights & right::remote) == 0;
}

bool RegistrationSet::suits(const Entry& entry, Rights needed) const {
    if (entry.held == nullptr || (entry.rights & needed) != needed) return false;
    if ((needed & right::remote) == 0) return may_lease(entry.rights);
    const Rights surplus = entry.rights & right::remote & ~(needed | one_sided_);
    return surplus == 0;
}

const RegistrationSet::Entry* RegistrationSet::obtain(Registrar& nic, Rights needed) {
    for (const Entry& entry : entries_) {
        if (entry.nic == nic.id() && suits(entry, needed)) return &entry;
    }
    if (is_closed_ || is_refused(nic.id(), needed)) return nullptr;
    const Entry* added = add(nic, needed);
    if (added == nullptr) refusals_.push_back({nic.id(), needed, uses_between_tries});
    return added;
}

const RegistrationSet::Entry* RegistrationSet::add(Registrar& nic, Rights needed) {
    const Rights least = needed | one_sided_;
    // If the new registration can serve all local uses, retire the local-only one, so that the pages do not
    // count twice against the memlock limit.
    const bool replaces_local = may_lease(least) && tenure_ != Tenure::operation;
    for (Entry& entry : entries_) {
        if (replaces_local && entry.nic == nic.id() && (entry.rights & right::remote) == 0)
            entry.held = nullptr;
    }
    std::erase_if(entries_, [](const Entry& entry) { return entry.registration.expired(); });

    const std::uint64_t offset = (least & right::remote) != 0 ? offset_ : 0;
    Rights rights = replaces_local ? least | right::local_write : least;
    Lease made = nic.make(range_, device_, rights, offset);
    const bool may_be_read_only = made == nullptr && errno != ENOMEM && rights != least;
    if (may_be_read_only) {
        rights = least;
        made = nic.make(range_, device_, rights, offset);
    }
    return made != nullptr ? &entries_.emplace_back(Entry{nic.id(), rights, made, made}) : nullptr;
}

bool RegistrationSet::is_refused(std::uintptr_t nic, Rights needed) {
    const auto refusal = std::ranges::find_if(
        refusals_, [&](const Refusal& earlier) { return earlier.nic == nic && earlier.rights == needed; });
    if (refusal == refusals_.end()) return false;
    if (--refusal->uses_to_skip == 0) refusals_.erase(refusal);
    return true;
}

std::atomic<std::uint64_t>& registered_bytes() {
    struct Total {
        std::atomic<std::uint64_t> bytes{0};
    };
    return per_process<Total>().bytes;
}

}  // namespace braid::driver
