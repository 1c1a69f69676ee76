// All that the datapath takes from the world outside. The simulator supplies its own.
#pragma once

#include <poll.h>

#include <memory>
#include <optional>
#include <span>

#include <braid/domain.hpp>

#include "datapath/base/clock.hpp"
#include "driver/selection.hpp"

namespace braid::driver {
class RegistrationCache;
}

namespace braid::progress {

class Platform : public TimeSource {
public:
    /// Unpredictable to other hosts.
    virtual std::uint64_t random() noexcept = 0;

    /// Equal for two processes that shm is likely to be able to join.
    virtual std::uint64_t host_id() = 0;

    /// The devices of a new endpoint. Throws Error.
    virtual driver::Selection select_devices(const std::optional<driver::Locator>& listen,
                                             std::uint64_t incarnation) = 0;

    /// Under GpuPath::direct, select_devices() makes no CUDA call.
    virtual void set_gpu_path(GpuPath /*path*/) noexcept {}

    /// Null if registrations are not to be cached. Throws std::bad_alloc.
    virtual std::shared_ptr<driver::RegistrationCache> registration_cache() { return nullptr; }

    /// Every blocking call sleeps here, outside the domain lock, until a descriptor is readable or the
    /// deadline passes. It may return early.
    virtual void sleep(std::span<pollfd> descriptors, Time deadline) noexcept = 0;

    /// How long a blocking call polls before it sleeps. Zero also means that polling never yields the CPU
    /// and never skips an idle link.
    virtual Duration spin_time() const noexcept = 0;

    /// False if the platform itself polls each domain by next_deadline(), as the progress thread would.
    virtual bool needs_progress_thread() const noexcept { return true; }
};

/// Platform::sleep() on the real clock.
void sleep_on(std::span<pollfd> descriptors, Time deadline) noexcept;

/// The operating system, with the devices and the capture that the settings ask for. Throws Error.
std::unique_ptr<Platform> system_platform(const Settings& settings);

/// The state for a braid::Domain on this platform. It ignores `settings.devices`: the platform selects the
/// devices.
std::shared_ptr<Domain> make_domain(const Settings& settings, std::unique_ptr<Platform> platform);

/// When the domain next needs a poll even if no link has events: not after now if it has work left.
Time next_deadline(Domain& domain) noexcept;

}  // namespace braid::progress
