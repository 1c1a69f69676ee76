// The Platform of a real process.

#include <fmt/core.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

#include "datapath/progress/platform.hpp"
#include "datapath/wire/siphash.hpp"
#include "driver/capture/link.hpp"
#include "driver/registration_cache.hpp"
#include "driver/selection.hpp"

namespace braid::progress {
namespace {

Time read_clock(clockid_t clock) {
    timespec now{};
    clock_gettime(clock, &now);
    return Time(std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec));
}

/// A user namespace shows all the users that it does not map as the overflow user, so that number says
/// nothing outside the namespace.
std::string name_of_user() {
    uid_t overflow = 65534;
    std::ifstream("/proc/sys/kernel/overflowuid") >> overflow;
    if (geteuid() != overflow) return std::to_string(geteuid());
    struct stat users{};
    stat("/proc/thread-self/ns/user", &users);
    return fmt::format("{}@{}", overflow, users.st_ino);
}

class System final : public Platform {
public:
    explicit System(const Settings& settings)
        : devices_(settings.devices),
          gpu_(settings.gpu),
          capture_directory_(driver::capture::resolve_directory(settings.capture)),
          first_placement_(driver::placement_of_thread(gpu_)),
          gpu_path_(settings.gpu_path) {}

    Time now() noexcept override { return read_clock(CLOCK_MONOTONIC); }
    Time coarse_now() noexcept override { return read_clock(CLOCK_MONOTONIC_COARSE); }

    std::uint64_t random() noexcept override {
        // If a sandbox refuses the call, this at least differs between processes and over time.
        std::uint64_t value = now().time_since_epoch().count() ^ static_cast<std::uint64_t>(getpid()) << 40;
        while (getrandom(&value, sizeof value, 0) < 0 && errno == EINTR) {
        }
        return value;
    }

    // shm meets over an abstract socket, which belongs to a network namespace, and admits one user.
    std::uint64_t host_id() override {
        std::string boot;
        std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
        struct stat network{};
        stat("/proc/thread-self/ns/net", &network);
        const std::string name =
            fmt::format("{}/{}/{}/{}", boot, network.st_ino, name_of_user(), driver::shm_version);
        return boot.empty() ? random() : wire::siphash({}, std::as_bytes(std::span(name)));
    }

    driver::Selection select_devices(const std::optional<driver::Locator>& listen,
                                     std::uint64_t incarnation) override {
        const driver::Placement placement =
            gpu_path_ == GpuPath::direct ? first_placement_ : driver::placement_of_thread(gpu_);
        driver::Selection selection =
            driver::select_devices(driver::all_drivers(), devices_, listen, placement);
        if (!capture_directory_.empty()) driver::capture::wrap(selection, capture_directory_, incarnation);
        return selection;
    }

    void set_gpu_path(GpuPath path) noexcept override { gpu_path_ = path; }

    std::shared_ptr<driver::RegistrationCache> registration_cache() override {
        return driver::RegistrationCache::share();
    }

    void sleep(std::span<pollfd> descriptors, Time deadline) noexcept override {
        sleep_on(descriptors, deadline);
    }

    Duration spin_time() const noexcept override { return std::chrono::microseconds(50); }

private:
    std::string devices_;
    std::string gpu_;
    std::string capture_directory_;
    /// That of the thread that made the domain, for when CUDA may no longer be asked.
    driver::Placement first_placement_;
    GpuPath gpu_path_;
};

}  // namespace

void sleep_on(std::span<pollfd> descriptors, Time deadline) noexcept {
    const std::int64_t left = std::max(deadline - read_clock(CLOCK_MONOTONIC), Duration::zero()).count();
    const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
    ppoll(descriptors.data(), descriptors.size(), deadline == never ? nullptr : &timeout, nullptr);
}

std::unique_ptr<Platform> system_platform(const Settings& settings) {
    if (!settings.devices.empty())
        driver::survey(driver::all_drivers(), settings.devices);  // For its errors.
    return std::make_unique<System>(settings);
}

}  // namespace braid::progress
