#pragma once

#include <deque>
#include <map>

#include "datapath/net/pairing.hpp"
#include "datapath/net/probes.hpp"
#include "datapath/progress/platform.hpp"

namespace braid::progress {

/// The asking end of probes. It has links, and no connections, timers or domain. It chooses and
/// pairs them with the code that a connection uses.
class Prober {
public:
    /// Throws Error.
    Prober(std::unique_ptr<Platform> platform, const driver::Address& peer, const std::string& job_key);

    std::vector<ProbeRail> rails() const;
    Status send(const Probe& probe);
    std::optional<ProbeAnswer> receive(Timeout timeout);
    std::vector<LinkStatistics> statistics() const;

private:
    struct Rail {
        packet::EndpointLink* local = nullptr;
        driver::Locator remote{};
        std::uint32_t remote_mtu = driver::max_mtu;
        Status status = Status::unreachable;  ///< `again` until the link has made the route.
        driver::Route route = 0;

        std::uint32_t mtu() const { return local != nullptr ? std::min(local->traits->mtu, remote_mtu) : 0; }
    };

    struct Unanswered {
        Probe probe;
        Time sent;
    };

    bool is_on_this_host(std::uint64_t host) const { return host != 0 && host == identity_.address.host; }
    packet::EndpointLink adopt(std::unique_ptr<driver::Link> link);
    packet::EndpointLink* free_link_of(driver::Family family);
    Rail& add_rail(packet::EndpointLink* local, const driver::Locator& remote);
    static void connect(Rail& rail);
    void add_first_rail();
    void add_fallback_rails();
    void keep_one_fallback(ProbeAnswer& answer);
    void add_local_rail(std::uint64_t incarnation);
    void add_other_rails(std::size_t first, std::span<const wire::LinkEntry> remotes);

    template <class Self, class Visit>
    static void for_each_link(Self& self, Visit visit) {
        for (auto& link : self.links_.all()) visit(link);
        if (self.local_) visit(*self.local_);
    }

    bool poll();
    void on_route_failure(const packet::EndpointLink& local, const driver::RouteFailure& failure);
    void sleep(Time deadline);
    bool on_datagram(ConstBytes bytes, Time now);
    void learn_rails(ProbeAnswer& answer, std::span<const wire::LinkEntry> remotes);
    bool read_body(const wire::ProbeHead& head, wire::Reader& reader, ProbeAnswer& answer,
                   std::vector<wire::LinkEntry>& remotes) const;

    std::unique_ptr<Platform> platform_;
    driver::Address peer_;
    net::Identity identity_;
    std::vector<std::unique_ptr<driver::Link>> owned_links_;
    net::EndpointLinks links_;
    std::optional<packet::EndpointLink> local_;  ///< On shm.
    std::vector<Rail> rails_;
    std::size_t named_rails_ = 0;  ///< So many come from the address. Fallbacks follow them.
    int sent_on_first_ = 0;
    bool knows_all_rails_ = false;
    std::uint32_t next_id_;
    std::map<std::uint32_t, Unanswered> unanswered_;  ///< By id.
    std::deque<ProbeAnswer> answers_;
};

}  // namespace braid::progress
