#include "efa-model/machine.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

/// Has a plain name so that profilers can leave it out: all of the model's data path runs beneath it.
extern "C" [[gnu::visibility("default")]] void* efa_model_device_thread(void* machine) {
    static_cast<efa_model::Machine*>(machine)->run();
}

namespace efa_model {
namespace {

std::atomic<Machine*> latest;

/// Programs spin on their completion queues, often on every core. Since Linux 6.12 a thread that asks for
/// short time slices gets to run as soon as it wakes.
void ask_to_wake_promptly() {
    struct {
        std::uint32_t size, policy;
        std::uint64_t flags;
        std::int32_t nice;
        std::uint32_t priority;
        std::uint64_t slice_ns, deadline, period;
    } attributes{};
    prctl(PR_SET_TIMERSLACK, 1000);
    if (under_valgrind() || syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
    attributes.slice_ns = 100'000;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

Machine::Machine(Machine* inherited) : pid_(getpid()), inherited_(inherited) {}

Machine* Machine::existing() {
    Machine* machine = latest;
    return machine && machine->pid_ == getpid() ? machine : nullptr;
}

Machine& Machine::get() {
    Machine* machine = latest;
    if (machine && machine->pid_ == getpid()) return *machine;
    std::unique_ptr<Machine> fresh(new Machine(machine));
    return latest.compare_exchange_strong(machine, fresh.get()) ? *fresh.release() : *machine;
}

// A busy device thread would take a plain mutex again before a waiter had woken.
std::unique_lock<std::mutex> Machine::lock() {
    const std::lock_guard turn(turnstile_);
    return std::unique_lock(mutex_);
}

Fabric& Machine::join(const Settings& settings) {
    return fabrics_.try_emplace(settings.fabric, settings.fabric).first->second;
}

const char* Machine::sysfs_root() {
    const auto held = lock();
    const Settings settings = Settings::from_environment();
    return join(settings).sysfs(settings).c_str();
}

const char* Machine::hwloc_root() {
    const auto held = lock();
    const Settings settings = Settings::from_environment();
    return join(settings).hwloc_root(settings).c_str();
}

bool Machine::has_node(std::uint32_t device) {
    const Settings settings = Settings::from_environment();
    return device < settings.devices && !settings.faults.no_device_node;
}

void Machine::open(int fd, std::uint32_t device) {
    const auto held = lock();
    const Settings settings = Settings::from_environment();
    report_.follow(settings);
    if (!wake_) start_device_thread();
    drivers_.erase(fd);
    drivers_.try_emplace(fd, settings.for_device(device), DeviceId::of(settings, device), join(settings),
                         report_, trap_, wake_);
}

void Machine::close(int fd) {
    const auto held = lock();
    drivers_.erase(fd);
    if (drivers_.empty()) network_.forget_all();
    network_.forget_departed();
}

Driver& Machine::driver(int fd) {
    require(drivers_.contains(fd), EBADF);
    return drivers_.at(fd);
}

void Machine::ioctl(int fd, ib_uverbs_ioctl_hdr& header) {
    const auto held = lock();
    // A doorbell reaches the NIC before any later command does.
    if (driver(fd).fetch(Clock::now())) wake();
    Command command(header);
    driver(fd).execute(command);
}

void* Machine::mmap(int fd, std::uint64_t key, std::size_t length, int protection) {
    const auto held = lock();
    wake();
    return driver(fd).map(key, length, protection);
}

void Machine::set_health(DeviceId port, Health health) {
    const auto held = lock();
    Fabric& fabric = join(Settings::from_environment());
    fabric.adapter(port).set_health(health);
    fabric.wake_users(port);
    // The caller's own events are there when this returns.
    for (auto& [fd, open_device] : drivers_) open_device.report_health();
}

std::uint64_t Machine::counter(std::size_t index) {
    const auto held = lock();
    report_.follow(Settings::from_environment());
    return report_.value(index);
}

void Machine::leave_fabrics() {
    const auto held = lock();
    for (auto& [name, fabric] : fabrics_) fabric.leave();
}

void Machine::start_device_thread() {
    // Under Yama's default policy only a parent could copy to and from this process.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    network_.start();
    wake_.reset(open_pipe(O_NONBLOCK));

    pthread_t thread{};
    const int error = start_thread(thread, efa_model_device_thread, this);
    if (error != 0) {
        wake_.reset();
        throw Refusal{error};
    }
    pthread_setname_np(thread, "efa-model");
    pthread_detach(thread);
}

void Machine::wake() const {
    // A full pipe wakes it just as well.
    [[maybe_unused]] const ssize_t written = write(wake_.fd(), "", 1);
}

Time Machine::work() {
    Time next = never;
    for (auto& [fd, open_device] : drivers_) next = std::min(next, open_device.work(network_, Clock::now()));
    return next;
}

void Machine::run() {
    ask_to_wake_promptly();
    pollfd sources[] = {{wake_.fd(), POLLIN, 0}, {-1, POLLIN, 0}};
    auto& [woken, caught] = sources;
    for (;;) {
        char bytes[64];
        while (woken.revents && read(woken.fd, bytes, sizeof bytes) == sizeof bytes) continue;

        auto held = lock();
        while (const auto write = caught.revents ? trap_.next_write() : std::nullopt) {
            for (auto& [fd, open_device] : drivers_) open_device.on_write(*write, Clock::now());
            // Even if its queue is gone.
            trap_.set_guard(write->page, false);
        }
        const Time next = work();
        caught.fd = trap_.fd();
        held.unlock();

        const auto wait = std::max(std::chrono::nanoseconds(next - Clock::now()).count(), std::int64_t{0});
        const timespec timeout{wait / 1'000'000'000, wait % 1'000'000'000};
        ppoll(sources, std::size(sources), next == never ? nullptr : &timeout, nullptr);
    }
}

}  // namespace efa_model
