#pragma once

#include <rte_ethdev.h>

#include <braid/status.hpp>

#include "driver/dpdk/module/isolation.hpp"
#include "driver/dpdk/module/pool.hpp"
#include "driver/dpdk/nic.hpp"

namespace braid::driver::dpdk {

/// The control path of one DPDK port: all but its bursts. It takes one call at a time. Those that can fail
/// throw Error.
class Ethdev {
public:
    /// Frames from the kernel's side of a bifurcated port that can wait to be received.
    static constexpr std::size_t max_arp_frames = 256;

    Ethdev(NicRequest request, LogSink log);
    Ethdev(const Ethdev&) = delete;
    Ethdev& operator=(const Ethdev&) = delete;
    /// If the port was not closed, its pool is leaked: the driver still uses it.
    ~Ethdev();

    /// Finds the port, takes it, and makes its pool.
    void probe();
    /// Configures it and starts it, at first and after a reset.
    NicTraits start();
    /// Leaves it stopped. A driver that has no reset is only stopped.
    void reset();
    void stop() noexcept;
    void close() noexcept;

    /// On some NICs this is a firmware command.
    bool link_is_up() const noexcept;
    /// Whether its driver needs rte_timer_manage() to be called on the thread that started it.
    bool has_timers() const noexcept;

    const NicRequest& request() const { return request_; }
    bool is_open() const { return id_ != no_port; }
    std::uint16_t id() const { return id_; }
    rte_mempool* pool() const { return pool_.get(); }
    /// Null unless the port is bifurcated.
    Isolation* isolation() const { return isolation_.get(); }

    [[noreturn]] void refuse(Status status, std::string_view problem, std::string_view remedy) const;

private:
    static constexpr std::uint16_t no_port = RTE_MAX_ETHPORTS;

    void check(int result, const char* step) const;
    void take(std::uint16_t port, bool was_probed, const std::string& arguments);
    void make_mbufs();
    rte_eth_conf configure();
    void start_queues();
    bool has_link_events() const noexcept;
    bool is_ena() const noexcept;

    NicRequest request_;
    LogSink log_;
    std::uint16_t ring_length_ = 0;
    std::uint16_t id_ = no_port;
    bool was_reset_ = false;
    rte_eth_dev_info info_{};
    Pool pool_;
    std::unique_ptr<Isolation> isolation_;
};

}  // namespace braid::driver::dpdk
