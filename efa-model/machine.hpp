#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include <map>
#include <mutex>
#include <string>

#include "efa-model/driver.hpp"

namespace efa_model {

/// One process's share of the model: its open devices, and the thread that does their work. It is never
/// destroyed, since programs use their devices until the very end. A child of fork starts a new one.
class Machine {
public:
    static Machine& get();
    /// Null if this process has not used the model.
    static Machine* existing();

    const char* sysfs_root();
    const char* hwloc_root();
    static bool has_node(std::uint32_t device);

    // System calls on a device node. They throw Refusal.
    void open(int fd, std::uint32_t device);
    void close(int fd);
    void ioctl(int fd, ib_uverbs_ioctl_hdr& header);
    void* mmap(int fd, std::uint64_t key, std::size_t length, int protection);

    void set_health(DeviceId port, Health health);
    std::uint64_t counter(std::size_t index);
    void leave_fabrics();

    /// The device thread's body.
    [[noreturn]] void run();

private:
    explicit Machine(Machine* inherited);

    std::unique_lock<std::mutex> lock();
    Fabric& join(const Settings& settings);
    Driver& driver(int fd);
    void start_device_thread();
    void wake() const;
    Time work();

    const int pid_;
    /// The parent's, kept only so that leak checkers can still reach it.
    [[maybe_unused]] Machine* const inherited_;
    std::mutex turnstile_;
    std::mutex mutex_;
    File wake_;
    Report report_;
    DoorbellTrap trap_;
    Network network_;
    std::map<std::string, Fabric> fabrics_;
    std::map<int, Driver> drivers_;
};

}  // namespace efa_model
