#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "driver/link.hpp"
#include "verbs/channel.hpp"
#include "verbs/link_port.hpp"
#include "verbs/registered_pool.hpp"

namespace braid::verbs {

/// The UD queue pair that a link's locator names. It never sends, so no failed send can break it.
class UdReceiver {
public:
    static constexpr std::uint32_t depth = 1024;
    static constexpr std::size_t batch = 32;

    /// Valid until the next poll().
    struct Arrivals {
        std::span<const driver::Incoming> datagrams{};
        std::span<const ConstBytes> control{};  ///< RC handshakes, which are marked by immediate data.
    };

    /// Throws Error.
    UdReceiver(const LinkPort& port, const Channel& channel, std::uint32_t qkey);

    ibv_qp* queue_pair() const { return pair_.get(); }

    Arrivals poll() noexcept;
    /// Returns how long the caller may sleep.
    Duration arm() noexcept;

    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    int start() noexcept;
    int post_spent() noexcept;
    void restart() noexcept;

    const LinkPort& port_;
    const Network network_;
    const std::uint32_t qkey_;
    RegisteredPool pool_;
    CompletionQueue completions_;
    QueuePair pair_;

    std::vector<std::uint32_t> spent_;  ///< Packets to post again.
    std::array<driver::Incoming, batch> datagrams_{};
    std::array<ConstBytes, batch> control_{};
    bool broken_ = false;
    std::optional<Time> next_restart_;  ///< Set while restarts fail.
    std::uint64_t restarts_ = 0;
    std::uint64_t marks_ = 0;
};

}  // namespace braid::verbs
