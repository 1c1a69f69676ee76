#pragma once

#include <deque>
#include <map>

#include "datapath/net/probes.hpp"
#include "datapath/progress/platform.hpp"

namespace braid::progress {

/// The asking end of probes. It has links, and no connections, timers or domain.
class Prober {
public:
    /// Throws Error.
    Prober(std::unique_ptr<Platform> platform, const driver::Address& peer, const std::string& job_key);

    std::vector<ProbeRail> rails() const;
    Status send(const Probe& probe);
    std::optional<ProbeAnswer> receive(Timeout timeout);
    std::vector<LinkStatistics> statistics() const;

private:
    struct OpenDevice {
        driver::Family family() const { return traits.locator.family; }

        std::unique_ptr<driver::Link> link;
        driver::Traits traits = link->traits();
        std::uint32_t routes = 0;
        LinkStatistics statistics{.device = traits.device};
    };

    struct Rail {
        OpenDevice* device = nullptr;
        driver::Locator remote{};
        std::uint32_t remote_mtu = driver::max_mtu;
        Status status = Status::unreachable;  ///< `again` until the link has made the route.
        driver::Route route = 0;

        std::uint32_t mtu() const { return device != nullptr ? std::min(device->traits.mtu, remote_mtu) : 0; }
    };

    struct Unanswered {
        Probe probe;
        Time sent;
    };

    bool is_on_this_host(std::uint64_t host) const { return host != 0 && host == identity_.address.host; }
    OpenDevice* closest_free_device(const driver::Locator& remote);
    Rail& add_rail(OpenDevice* device, const driver::Locator& remote);
    void connect(Rail& rail);
    void add_other_rails(std::vector<wire::LinkEntry> remotes, bool same_host);

    bool poll();
    void sleep(Time deadline);
    bool on_datagram(ConstBytes bytes, Time now);
    bool read_body(const wire::ProbeHead& head, wire::Reader& reader, ProbeAnswer& answer);

    std::unique_ptr<Platform> platform_;
    driver::Address peer_;
    std::vector<OpenDevice> devices_;
    net::Identity identity_;
    std::vector<Rail> rails_;
    bool knows_all_rails_ = false;
    std::uint32_t next_id_;
    std::map<std::uint32_t, Unanswered> unanswered_;  ///< By id.
    std::deque<ProbeAnswer> answers_;
};

}  // namespace braid::progress
