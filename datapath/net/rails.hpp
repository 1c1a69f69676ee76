#pragma once

#include <vector>

#include "datapath/net/endpoint_links.hpp"

namespace braid::net {

/// The owner of a route that belongs to no connection: a loopback, or one for a single probe or answer.
inline constexpr std::uint32_t no_connection = UINT32_MAX;

/// A peer's link of which only the address is known.
inline wire::LinkEntry entry_of_home(const driver::Locator& home) {
    return {home, first_link_of(home.family), driver::min_mtu};
}

/// The rails of one connection. The first carries the handshake. The hellos list each end's links, and each
/// end then pairs up those of the best family that both have.
class Rails {
public:
    /// `owner` names the connection to the links.
    explicit Rails(std::uint32_t owner) : owner_(owner) {}
    Rails(const Rails&) = delete;
    Rails& operator=(const Rails&) = delete;
    ~Rails();

    /// Status::again and Status::out_of_memory mean that a later try may work.
    Status add(packet::EndpointLink& local, const wire::LinkEntry& remote);

    /// Adds a rail on the link that suits this locator best, of those that can reach it.
    Status add_best(EndpointLinks& locals, const driver::Locator& remote);

    // Until it is paired with others, the first rail can move within its family. Both return whether it has
    // moved.
    bool move_to(packet::EndpointLink& local, const wire::LinkEntry& remote);
    bool move_to_next_link(std::span<packet::EndpointLink> locals, const driver::Locator& remote);

    /// False if a link could not connect just now. Calling it again adds what is missing. `first` is where
    /// the first rail leads, if that is over IP.
    bool pair(std::span<packet::EndpointLink> locals, std::span<const wire::LinkEntry> remotes,
              const driver::Locator& first);

    std::span<const packet::Rail> all() const { return rails_; }
    packet::ReceiveWindow::Usage& usage(std::size_t rail) { return rails_[rail].usage; }

    /// The path for a hello of the handshake. It changes if the handshake goes on for long.
    std::uint8_t hello_path(std::size_t index, Time now);

    /// The rail on this link, or else the first.
    std::uint8_t on(const packet::EndpointLink& local) const {
        for (const packet::Rail& rail : rails_) {
            if (rail.local == &local) return &rail - rails_.data();
        }
        return 0;
    }

private:
    bool pair_family(driver::Family family, std::span<packet::EndpointLink> locals,
                     std::span<const wire::LinkEntry> remotes);

    std::vector<packet::Rail> rails_;
    packet::PathSearch hello_search_;
    std::uint32_t owner_;
};

}  // namespace braid::net
