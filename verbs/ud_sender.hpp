#pragma once

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "driver/link.hpp"
#include "driver/slots.hpp"
#include "verbs/hca_port.hpp"
#include "verbs/registered_pool.hpp"

namespace braid::verbs {

/// A link's routes, and the UD queue pairs that send on them. Each queue pair is a path, because RoCE
/// derives the UDP source port, which switches hash, from its number.
class UdSender {
public:
    /// Throws Error.
    explicit UdSender(const HcaPort& port);
    UdSender(const UdSender&) = delete;
    UdSender& operator=(const UdSender&) = delete;
    /// Waits briefly for accepted datagrams to leave: the last of them usually closes a connection.
    ~UdSender();

    Status connect(const UdAddress& remote, driver::Route& route) noexcept;
    void disconnect(driver::Route route) noexcept;
    const UdAddress& remote(driver::Route route) const { return destinations_[route].address; }

    /// As in Link::send().
    std::size_t send(driver::Route route, std::span<const driver::Outgoing> batch) noexcept;
    /// Marks the datagram as the link's own. With no room it is lost, as it might be on the wire.
    void send_control(driver::Route route, ConstBytes bytes) noexcept;

    /// Frees what the device has finished with, and notices a queue pair that has failed.
    void reap() noexcept;

    /// Whether a send found no room since this was last asked.
    bool take_refusal() noexcept { return std::exchange(refused_, false); }

    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    static constexpr std::uint32_t depth = 128;
    static constexpr std::uint32_t no_packet = UINT32_MAX;

    /// It outlives disconnect() while sends still use its address handle.
    struct Destination {
        UdAddress address{};
        AddressHandles::Shared handle{};
        std::uint32_t users = 0;  ///< The route, and each send that has not been seen to complete.
    };

    struct Posted {
        driver::Route route = 0;
        std::uint32_t packet = no_packet;
        bool signalled = false;
    };

    /// Send numbers start at 1 and continue across restarts, which tells a stale completion from a new one.
    struct Path {
        QueuePair pair{};
        std::uint64_t posted = 0;
        std::uint64_t completed = 0;
        std::array<Posted, depth> ring{};
    };

    enum class Purpose : std::uint8_t { data, control, flush };

    int open(Path& path) noexcept;
    std::size_t post(driver::Route route, std::span<const driver::Outgoing> chain, Purpose purpose) noexcept;
    std::uint32_t gather(const driver::Outgoing& datagram, ibv_send_wr& request) noexcept;
    void complete(Path& path, std::uint64_t through) noexcept;
    void abandon(Path& path, const char* cause) noexcept;
    void release(driver::Route route) noexcept;

    const HcaPort& port_;
    RegisteredPool pool_;
    driver::Slots<Destination> destinations_;
    CompletionQueue completions_;
    std::vector<Path> paths_;

    std::uint32_t inline_size_ = UINT32_MAX;
    bool refused_ = false;

    std::uint64_t doorbells_ = 0;
    std::uint64_t inlined_ = 0;
    std::uint64_t signalled_ = 0;
    std::uint64_t restarts_ = 0;
};

}  // namespace braid::verbs
