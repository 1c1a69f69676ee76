#include "driver/memory_monitor.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <string>
#include <system_error>

#include "driver/kernel.hpp"
#include "driver/log.hpp"
#include "driver/thread.hpp"

namespace braid::driver {
namespace {

constexpr const char* maps_file = "/proc/thread-self/maps";

void require(bool succeeded, const char* call) {
    if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

int open_userfaultfd() {
    return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
}

/// The whole mappings that these pages lie in, if they are all private and anonymous.
std::optional<AddressRange> anonymous_mappings(AddressRange pages) {
    std::ifstream maps(maps_file);
    AddressRange found{pages.begin, pages.begin};
    for (std::string line; found.end < pages.end && std::getline(maps, line);) {
        AddressRange mapping;
        char sharing = 0;
        std::uint64_t inode = 0;
        const int fields = std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %" SCNu64,
                                       &mapping.begin, &mapping.end, &sharing, &inode);
        if (fields == 4 && mapping.end <= found.end) continue;
        if (fields != 4 || mapping.begin > found.end || sharing != 'p' || inode != 0) return std::nullopt;
        found = {std::min(found.begin, mapping.begin), mapping.end};
    }
    return found.end >= pages.end ? std::optional(found) : std::nullopt;
}

}  // namespace

MemoryMonitor::MemoryMonitor() : events_(open_userfaultfd) {
    require(static_cast<bool>(events_), "userfaultfd");
    uffdio_api api{.api = UFFD_API,
                   .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP |
                               UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_PAGEFAULT_FLAG_WP};
    require(ioctl(events_.get(), UFFDIO_API, &api) == 0, "userfaultfd's write-protect mode");
    // Before 5.15, is_up_to_date() could miss the second of two changes at once. An older kernel to which a
    // later feature was backported has that fix too.
    errno = ENOTSUP;
    require(kernel_is_at_least(5, 15) || (api.features & UFFD_FEATURE_EXACT_ADDRESS) != 0,
            "this kernel's userfaultfd");
    require(std::ifstream(maps_file).is_open(), maps_file);
    stop_ = Descriptor(eventfd(0, EFD_CLOEXEC));
    require(static_cast<bool>(stop_), "eventfd");
    thread_ = start_quiet_thread([this] { run(); });
}

MemoryMonitor::~MemoryMonitor() {
    eventfd_write(stop_.get(), 1);
    thread_.join();
}

// In write-protect mode, with no page ever protected, there are no faults to serve. Whole mappings are
// watched, because watching a part would split one, and mremap() refuses a range that spans two.
bool MemoryMonitor::watch(AddressRange pages) {
    const std::optional<AddressRange> mappings = anonymous_mappings(pages);
    if (!mappings) return false;
    uffdio_register request{.range = {mappings->begin, mappings->size()}, .mode = UFFDIO_REGISTER_MODE_WP};
    if (ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0) return true;
    if (errno == EBUSY && !std::exchange(has_logged_rival_, true)) {
        log(LogLevel::warn,
            "another userfaultfd watches a buffer, so it is registered for each transfer; put it in a pinned "
            "region. If libfabric's cache is the other, set FI_MR_CACHE_MONITOR=memhooks");
    }
    return false;
}

// From the start of a change until its event is read, this request fails with EAGAIN before its arguments
// are looked at (mmap_changing in fs/userfaultfd.c).
bool MemoryMonitor::is_up_to_date() const {
    uffdio_writeprotect nothing{};
    const bool is_changing = ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EAGAIN;
    return !is_changing && !is_reading_;
}

std::optional<AddressRange> MemoryMonitor::take_change() {
    if (has_overflowed_ && has_overflowed_.exchange(false)) return AddressRange{0, UINTPTR_MAX};
    if (taken_ == recorded_) return std::nullopt;
    const AddressRange change = changes_[taken_ % changes_.size()];
    ++taken_;
    return change;
}

void MemoryMonitor::nudge() {
    ++activity_;
    activity_.notify_all();
}

void MemoryMonitor::run() {
    std::array<pollfd, 2> descriptors{{{events_.get(), POLLIN}, {stop_.get(), POLLIN}}};
    while (poll(descriptors.data(), descriptors.size(), -1) < 0 || descriptors[1].revents == 0) {
        is_reading_ = true;
        uffd_msg message{};
        if (read(events_.get(), &message, sizeof message) == sizeof message) {
            const auto& remap = message.arg.remap;
            const auto& remove = message.arg.remove;
            record(message.event == UFFD_EVENT_REMAP ? AddressRange{remap.from, remap.from + remap.len}
                                                     : AddressRange{remove.start, remove.end});
        }
        is_reading_ = false;
        nudge();
    }
    // Ends all watching before this thread frees anything, as nobody would read the event.
    dup3(stop_.get(), events_.get(), O_CLOEXEC);
}

void MemoryMonitor::record(AddressRange change) {
    if (recorded_ - taken_ == changes_.size()) {
        has_overflowed_ = true;
        return;
    }
    changes_[recorded_ % changes_.size()] = change;
    ++recorded_;
}

}  // namespace braid::driver
