#pragma once

#include <functional>
#include <vector>

#include "datapath/net/identity.hpp"
#include "datapath/packet/rail.hpp"
#include "driver/routing.hpp"

namespace braid::net {

/// After so many unanswered hellos, some 60 ms, the other ways to a peer are tried.
inline constexpr int hellos_on_one_link = 10;

/// The links of an endpoint or a prober, and which of them leads to a peer.
///
/// It opens with the selected links, which its identity lists. If Braid chose those, it adds a *routed* udp
/// link for each source address that the kernel's route to some peer needs. A routed link has the name of
/// the first IP link, as another address of that one, so a connection never has rails on both.
class EndpointLinks {
public:
    /// Throws Error.
    using Open = std::function<packet::EndpointLink(const driver::LinkChoice& choice,
                                                    const std::optional<driver::Locator>& listen)>;

    /// The links that may reach a locator, best first.
    struct Ways {
        auto begin() const { return links.begin(); }
        auto end() const { return links.begin() + count; }

        std::array<packet::EndpointLink*, driver::max_links + 1> links{};
        std::size_t count = 0;
        bool may_grow = false;  ///< Descriptors or memory were too short to follow the route.
    };

    enum class Wanted : std::uint8_t { first_choice, fallbacks_too };

    /// `open_routed` is called from ways_to() and to_answer(), and so on the data path.
    explicit EndpointLinks(Open open_routed) : open_routed_(std::move(open_routed)) {}

    /// Opens the selected links, and adds them to the identity. Throws Error, and keeps those that opened.
    void open(const driver::Selection& selection, const std::optional<driver::Locator>& listen,
              Identity& identity, const Open& open_selected);

    /// Pointers to these links stay valid.
    std::span<packet::EndpointLink> all() { return links_; }
    std::span<const packet::EndpointLink> all() const { return links_; }

    Ways ways_to(const driver::Locator& remote, Wanted wanted) noexcept;

    /// The link on which to answer a packet that came to `arrival` and asks for an answer at `remote`.
    packet::EndpointLink& to_answer(packet::EndpointLink& arrival, const driver::Locator& remote) noexcept;

    /// Fills in the links of a hello that `sender` is to send.
    void list(const Identity& identity, const packet::EndpointLink& sender, wire::Hello& hello) const;

    /// The selected links that such a hello lists, which are those that the peer pairs with.
    std::span<packet::EndpointLink> listed_with(const packet::EndpointLink& sender) {
        return all().first(std::min(selected_, driver::max_links - (is_routed(sender) ? 1 : 0)));
    }

    /// What the kernel's route says of a peer that cannot be reached. Empty if it says nothing.
    std::string explain_failure(const driver::Locator& remote) const noexcept;

private:
    bool is_routed(const packet::EndpointLink& link) const { return &link >= links_.data() + selected_; }
    bool has_choice_of_ip_links() const;
    packet::EndpointLink* follow_route(const driver::Locator& remote, bool& may_work_later) noexcept;
    packet::EndpointLink& add_routed(const driver::Locator& source);

    std::vector<packet::EndpointLink> links_;
    std::size_t selected_ = 0;
    std::shared_ptr<const driver::Routing> routing_;
    Open open_routed_;
    driver::Routing::Policy policy_;
    bool has_logged_failure_ = false;
};

/// Link::affinity(), and zero across families.
inline int affinity(const packet::EndpointLink& local, const driver::Locator& remote) {
    return local.family() == remote.family ? local.link->affinity(remote) : 0;
}

}  // namespace braid::net
