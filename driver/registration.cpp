#include "driver/registration.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "driver/per_process.hpp"

namespace braid::driver {
namespace {

/// A NIC that has refused a range may have room later, but asking is slow.
constexpr std::uint32_t uses_between_tries = 256;

// A NIC reuses keys, so a peer's old key may name a later registration of the same memory. Peers therefore
// get I/O virtual addresses that no recent registration has had. They have 48 bits, as virtual addresses may,
// and keep the alignment of huge pages.
std::uint64_t unique_offset(Bytes range) {
    constexpr std::uint64_t first = std::uint64_t{1} << 47;
    const std::uint64_t page = range.size() >= 1 << 30 ? 1 << 30 : 2 << 20;
    static std::atomic<std::uint64_t> used{0};
    const std::uint64_t start = first + used.fetch_add(range.size() + 3 * page) % (first / 2);
    return (start / page + 1 - reinterpret_cast<std::uintptr_t>(range.data()) / page) * page;
}

}  // namespace

MemoryHandle::MemoryHandle(MemoryKind kind, Bytes range, Tenure tenure, Rights one_sided)
    : kind_(kind),
      tenure_(tenure),
      range_(range),
      registrations_(std::make_shared<RegistrationSet>(range, tenure, one_sided)) {}

bool MemoryHandle::holds(ConstBytes bytes) const {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(range_.data());
    return offset <= range_.size() && bytes.size() <= range_.size() - offset;
}

RegistrationSet::RegistrationSet(Bytes range, Tenure tenure, Rights one_sided)
    : range_(range),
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
    registration = nic.make(part, needed | (one_sided_ & right::one_sided), offset_);
    if (registration == nullptr) return std::nullopt;
    return Exposure{*registration, registration, weak_from_this()};
}

void RegistrationSet::Exposure::retire() const {
    const std::shared_ptr<RegistrationSet> owner = set.lock();
    if (owner == nullptr) return;
    const std::lock_guard lock(owner->mutex_);
    if (keys.offset == owner->offset_) owner->retire_remote();
}

bool RegistrationSet::clear() {
    const std::lock_guard lock(mutex_);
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

// A key can be revoked only when its leases have ended. Those of another domain may not end for a long time,
// so shared memory is leased through a registration whose key no peer has.
bool RegistrationSet::suits(const Entry& entry, Rights needed) const {
    if (entry.held == nullptr || (entry.rights & needed) != needed) return false;
    if ((needed & right::remote) == 0 && tenure_ == Tenure::pinned) return true;
    return (entry.rights & right::remote & ~(needed | one_sided_)) == 0;
}

const RegistrationSet::Entry* RegistrationSet::obtain(Registrar& nic, Rights needed) {
    const std::uintptr_t id = nic.id();
    for (const Entry& entry : entries_) {
        if (entry.nic == id && suits(entry, needed)) return &entry;
    }
    if (is_refused(id, needed)) return nullptr;

    // The new registration serves the local uses of an earlier one, whose pages would count twice.
    const bool serves_leases = tenure_ == Tenure::pinned || (needed & right::remote) == 0;
    for (Entry& entry : entries_) {
        if (serves_leases && entry.nic == id && (entry.rights & right::remote) == 0) entry.held = nullptr;
    }
    std::erase_if(entries_, [](const Entry& entry) { return entry.registration.expired(); });

    Rights least = needed | one_sided_;
    if ((least & right::remote_write) != 0) least |= right::local_write;
    Rights rights = serves_leases && tenure_ != Tenure::operation ? least | right::local_write : least;
    const std::uint64_t offset = (least & right::remote) != 0 ? offset_ : 0;
    Lease made = nic.make(range_, rights, offset);
    const bool may_be_read_only = made == nullptr && errno != ENOMEM && rights != least;
    if (may_be_read_only) made = nic.make(range_, rights = least, offset);
    if (made != nullptr) return &entries_.emplace_back(Entry{id, rights, made, made});
    refusals_.push_back({id, needed, uses_between_tries});
    return nullptr;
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
