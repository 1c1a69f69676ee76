#pragma once

#include <braid/log.hpp>

#include "datapath/base/timers.hpp"
#include "datapath/net/endpoint_links.hpp"
#include "datapath/net/probes.hpp"
#include "datapath/packet/resources.hpp"

namespace braid::net {

class Connection;
class Network;
struct SharedLink;

/// One endpoint on the network: its links, and its answers to packets that no connection takes.
class Connector final : public driver::Connector {
public:
    /// Opens the links that the network does not have yet, and adds those that it gets to the identity.
    /// Throws Error.
    Connector(Network& network, const driver::Selection& selection,
              const std::optional<driver::Locator>& listen, Identity& identity, driver::Acceptor& acceptor);
    Connector(const Connector&) = delete;
    Connector& operator=(const Connector&) = delete;
    ~Connector() override;

    driver::Connection* connect(const driver::Address& peer,
                                driver::ConnectionHandler& handler) noexcept override;
    void stop_accepting() noexcept override;
    std::optional<driver::RdmaRail> loopback(std::uint32_t turn) noexcept override;
    void add_to(Statistics& statistics) const override;

    Network& network() const { return network_; }
    Identity& identity() const { return identity_; }
    driver::Acceptor& acceptor() const { return acceptor_; }
    BatchClock& clock() const { return resources_.clock; }
    Timers& timers() const { return timers_; }
    packet::Resources& resources() { return resources_; }
    EndpointLinks& links() { return links_; }
    bool has_reliable_link() const { return has_reliable_link_; }

    /// For the connection with this index in the pool.
    wire::Token make_token(std::uint32_t index);

    /// What this endpoint promises with wire::Ack::lease.
    Duration lease() const;

    /// Null if the endpoint does not use this link.
    packet::EndpointLink* use_of(const driver::Link& link) {
        for (packet::EndpointLink& local : links_.all()) {
            if (local.link == &link) return &local;
        }
        return nullptr;
    }

    /// `addressed` is the connection whose token the packet bears, if any.
    void on_hello(packet::EndpointLink& link, Connection* addressed, const wire::Packet& packet,
                  const wire::Hello& hello);
    void answer_probe(packet::EndpointLink& arrival, const ProbeQuestion& question);

    wire::Hello make_hello(const packet::EndpointLink& link, wire::Signal signal) const;

    /// Needs no connection, and is never larger than the hello that it answers.
    void answer(packet::EndpointLink& arrival, const wire::Hello& asker, wire::Signal signal, Status cause);

    // The answer to a connection's probe tells whether the peer speaks this version, and which way works.
    void probe(const packet::Rail& rail, wire::Token connection);
    void probe_from(packet::EndpointLink& link, const driver::Locator& remote, wire::Token connection);

    /// Only the first fallback is a warning, since one broken network affects every peer.
    LogLevel level_for_fallback() {
        return std::exchange(has_fallen_back_, true) ? LogLevel::info : LogLevel::warn;
    }

    /// Whether the last hello without the job key claimed to come from there. Anyone can claim that.
    bool has_seen_other_key_at(const driver::Locator& home) const { return home == home_with_other_key_; }

private:
    void leave_links();
    void on_reset_or_redirect(packet::EndpointLink& link, Connection* addressed, const wire::Hello& hello,
                              bool holds_key);
    Connection* find_or_accept(packet::EndpointLink& link, const wire::Hello& hello);
    void refuse(packet::EndpointLink& link, const wire::Hello& asker, Status cause);

    Network& network_;
    Timers& timers_;
    Identity& identity_;
    driver::Acceptor& acceptor_;
    EndpointLinks links_;
    packet::Resources resources_;
    driver::PortMembership* membership_ = nullptr;  ///< Of the first link, if it shares its port.
    driver::Locator home_with_other_key_{};
    bool has_reliable_link_ = false;
    bool is_accepting_ = true;
    bool has_fallen_back_ = false;
};

}  // namespace braid::net
