#pragma once

#include <array>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "driver/link.hpp"
#include "driver/slots.hpp"
#include "verbs/link_port.hpp"
#include "verbs/registered_pool.hpp"
#include "verbs/registrations.hpp"

namespace braid::verbs {

/// A link's routes, and the UD queue pairs that send on them. A path has a queue pair and a flow label of its
/// own, because Soft-RoCE derives the UDP source port from the first, and mlx5 from the second.
class UdSender {
public:
    /// Throws Error.
    UdSender(LinkPort& port, Registrations& registrations);
    UdSender(const UdSender&) = delete;
    UdSender& operator=(const UdSender&) = delete;
    /// Waits briefly for accepted datagrams to leave: the last of them usually closes a connection.
    ~UdSender();

    Status connect(const UdAddress& remote, std::uint32_t owner, driver::Route& route) noexcept;
    void disconnect(driver::Route route) noexcept;
    const UdAddress& remote(driver::Route route) const { return destinations_[route].address; }
    std::uint32_t owner(driver::Route route) const { return destinations_[route].owner; }
    /// Any route to the link that has this qkey. It searches them all.
    std::optional<driver::Route> find_route(std::uint32_t qkey) const noexcept;

    /// As in Link::send().
    std::size_t send(driver::Route route, std::span<const driver::Outgoing> batch) noexcept;
    /// Sends an RC handshake, marked by immediate data. If there is no room, it is dropped.
    void send_control(driver::Route route, ConstBytes bytes) noexcept;

    /// Frees what the device has finished with, and notices a queue pair that has failed.
    void reap() noexcept;

    bool sends_in_place() const noexcept { return sends_in_place_; }
    /// As in Link::borrows(), and the same for all routes.
    bool borrows(driver::Route route) const noexcept { return destinations_[route].borrowed > 0; }
    bool borrows() const noexcept { return borrowed_ > 0; }
    /// As reap(), and it also destroys a queue pair that keeps a borrowed body for too long.
    void reap_borrowed() noexcept;

    /// Whether a send found no room since this was last asked.
    bool take_refusal() noexcept { return std::exchange(refused_, false); }

    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    static constexpr std::uint32_t depth = 128;
    static constexpr std::uint32_t no_packet = UINT32_MAX;

    /// It outlives disconnect() while sends still use its address handles.
    struct Destination {
        UdAddress address{};
        std::uint32_t owner = 0;
        std::uint32_t users = 0;     ///< One for the open route, and one for each outstanding send.
        std::uint32_t borrowed = 0;  ///< Those of the sends whose body is in place.
        std::array<AddressHandles::Shared, driver::max_paths> handles{};  ///< By path.
    };

    struct Posted {
        driver::Route route = 0;
        std::uint32_t packet = no_packet;
        bool signalled = false;
        bool in_place = false;
    };

    /// Send numbers start at 1 and continue across restarts, which tells a stale completion from a new one.
    struct Path {
        QueuePair pair{};
        std::uint64_t posted = 0;
        std::uint64_t completed = 0;
        std::uint64_t last_in_place = 0;
        std::uint64_t due = 0;  ///< The send that must have completed by `next_deadline_`.
        std::array<Posted, depth> ring{};
    };

    enum class Purpose : std::uint8_t { data, control, flush };

    int open(Path& path) noexcept;
    std::size_t post(driver::Route route, std::span<const driver::Outgoing> chain, Purpose purpose) noexcept;
    void gather(const driver::Outgoing& datagram, ibv_send_wr& request, Posted& posted) noexcept;
    bool borrow(const driver::Outgoing& datagram, ibv_send_wr& request, Posted& posted) noexcept;
    void complete(Path& path, std::uint64_t through) noexcept;
    void abandon(Path& path, const char* cause) noexcept;
    void release(driver::Route route) noexcept;

    LinkPort& port_;
    Registrations& registrations_;
    const bool sends_in_place_ = registration_survives_fork();
    RegisteredPool pool_;
    std::vector<driver::Lease> leases_;  ///< Of the bodies that are in place, by the packet of their head.
    driver::Slots<Destination> destinations_;
    CompletionQueue completions_;
    std::vector<Path> paths_;

    std::uint32_t inline_size_ = UINT32_MAX;
    bool refused_ = false;
    std::uint32_t borrowed_ = 0;
    Time next_deadline_{};

    std::uint64_t doorbells_ = 0;
    std::uint64_t inlined_ = 0;
    std::uint64_t in_place_ = 0;
    std::uint64_t signalled_ = 0;
    std::uint64_t restarts_ = 0;
};

}  // namespace braid::verbs
