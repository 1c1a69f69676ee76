#pragma once

#include <map>

#include "efa-model/command.hpp"
#include "efa-model/device.hpp"
#include "efa-model/network.hpp"
#include "efa-model/send_queue.hpp"
#include "efa-model/share.hpp"

namespace efa_model {

/// The kernel driver's side of one open device node. Commands that it refuses throw Refusal.
class Driver {
public:
    Driver(const Settings& settings, DeviceId port, Fabric& fabric, Report& report, DoorbellTrap& trap,
           const File& wake);
    Driver(const Driver&) = delete;
    Driver& operator=(const Driver&) = delete;
    ~Driver();

    void execute(Command& command);
    /// `key` is an offset in DeviceMemory, which a reply handed out.
    void* map(std::uint64_t key, std::size_t length, int protection);

    /// Takes what every doorbell announces. Returns whether there was any.
    bool fetch(Time now);
    void on_write(const DoorbellTrap::Write& write, Time now);
    /// Does the device thread's pending work. Returns when more is due.
    Time work(Network& network, Time now);
    /// Raises an asynchronous event for each change of the device's health since the last call.
    void report_health();

private:
    struct Channel {
        File pipe;
        /// Names the queue to libibverbs.
        std::uint64_t user_handle = 0;
        std::uint32_t events = 0;
    };

    // driver.cpp
    void dispatch(Command& command);
    void open_context(Command& command);
    void query_device(Command& command, bool extended) const;
    void query_port(Command& command) const;
    void query_gid(Command& command) const;

    // resources.cpp
    void create_domain(Command& command);
    void destroy_domain(Command& command);
    void create_region(Command& command);
    void create_dmabuf_region(Command& command);
    std::uint32_t checked_access(std::uint32_t flags) const;
    /// Gives the region a slot and a key.
    const Region& add_region(Region region);
    void destroy_region(Command& command);
    void create_address_handle(Command& command);
    void destroy_address_handle(Command& command);
    void create_pin_tables();
    bool pin(std::uint32_t slot, const Region& region);
    void unpin(std::uint32_t slot);
    std::uint32_t& users_of_domain(std::uint32_t domain);

    // completion_queues.cpp
    void create_completion_queue(Command& command);
    void destroy_completion_queue(Command& command);
    Time raise_events(Time now);

    // queue_pairs.cpp
    void create_queue_pair(Command& command);
    void modify_queue_pair(Command& command);
    void query_queue_pair(Command& command);
    void destroy_queue_pair(Command& command);
    SendQueue& send_queue(std::uint32_t number);
    void enter_state(SendQueue& queue, ibv_qp_state state);

    /// Gives part of the device's memory back to the system. It then reads as zeroes.
    template <class T>
    void clear(T& part) {
        clear(&part, sizeof part);
    }
    void clear(void* part, std::size_t size);
    std::uint64_t key_of(const void* part) const;

    Device device_;
    Share share_;
    /// The pipe that the program has as the context's async_fd. Closed after a fatal event.
    File async_events_;
    std::uint32_t port_changes_reported_;
    std::map<std::uint32_t, std::uint32_t> domain_users_;
    std::uint32_t regions_ = 0;
    /// No slot of the region table below this is free.
    std::uint32_t next_region_ = 0;
    std::uint64_t registered_bytes_ = 0;
    std::uint64_t locked_bytes_ = 0;
    /// By the slot of their region.
    std::map<std::uint32_t, File> dmabufs_;
    std::map<std::uint32_t, Channel> channels_;
    std::map<std::uint32_t, SendQueue> send_queues_;
};

}  // namespace efa_model
