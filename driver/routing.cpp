#include "driver/routing.hpp"

#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>

#include "driver/ip/interfaces.hpp"
#include "driver/ip/route.hpp"

namespace braid::driver {
namespace {

/// Routing is asked inside calls that cannot throw, so a thread must not be cancelled there.
class NoCancellation {
public:
    NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_); }
    NoCancellation(const NoCancellation&) = delete;
    NoCancellation& operator=(const NoCancellation&) = delete;
    ~NoCancellation() { pthread_setcancelstate(state_, nullptr); }

private:
    int state_ = PTHREAD_CANCEL_ENABLE;
};

bool is_scoped(const ip::Host& host) {
    return host.version == 6 && host.is_link_local();
}

class KernelRouting final : public Routing {
public:
    KernelRouting(const Driver& udp, DeviceSpec spec, Policy policy)
        : Routing(policy), udp_(udp), spec_(std::move(spec)) {}

    Lookup look_up(const Locator& peer) const noexcept override {
        const ip::Host host = ip::host_of(peer);
        if (!allows_version(host.version) || ip::port_of(peer) == 0) return {};
        const NoCancellation guard;
        const ip::RouteLookup route = ip::look_up_route(host, is_scoped(host) ? link_local_scope() : 0);
        if (!route) return {.may_work_later = route.may_work_later};
        return {.source = ip::make_locator(route.source, 0)};
    }

    LinkChoice link_at(const Locator& source) const override {
        DeviceSpec spec = spec_;
        spec.name = owner_of(ip::host_of(source));
        const auto open = [&udp = udp_, spec](const LinkRequest& request) {
            const NoCancellation guard;
            return udp.open(spec, request);
        };
        return {.key = sharing_key("udp:" + spec.name, spec, source), .open = open};
    }

    std::string explain(const Locator& peer, std::span<const Locator> own) const override {
        const ip::Host host = ip::host_of(peer);
        if (!allows_version(host.version))
            return "BRAID_DEVICES asks for the other IP version; leave out +ip";
        // No route tells which interface such a peer is on.
        const auto is_v6 = [](const Locator& link) { return ip::host_of(link).version == 6; };
        if (is_scoped(host) && std::ranges::any_of(own, is_v6)) return {};

        const Lookup route = look_up(peer);
        if (!route.source)
            return route.may_work_later ? "" : "there is no route to it; check the address, and `ip route`";
        const auto is_source = [&](const Locator& link) { return has_same_host(link, *route.source); };
        if (policy().adds_links || std::ranges::any_of(own, is_source)) return {};
        const ip::Host source = ip::host_of(*route.source);
        return fmt::format(
            "the route to it takes {0}, from {1}, which BRAID_DEVICES leaves out; name udp:{0}+ip={1} "
            "there, or udp alone, which follows the routes",
            owner_of(source), to_string(source));
    }

private:
    bool allows_version(std::uint8_t version) const {
        const auto option = spec_.options.find("ip");
        return option == spec_.options.end() || option->second == (version == 6 ? "6" : "4");
    }

    /// An address does not say which interface it is link-local to. The endpoint's own is the best guess.
    unsigned link_local_scope() const noexcept {
        try {
            const std::vector<ip::Interface> all = ip::interfaces();
            const auto own = std::ranges::find(all, spec_.name, &ip::Interface::name);
            if (own != all.end()) return own->index;
            return all.empty() ? 0 : all.front().index;
        } catch (const std::exception&) {
            return 0;
        }
    }

    static std::string owner_of(const ip::Host& source) {
        const NoCancellation guard;
        const std::optional<ip::Interface> owner = ip::interface_with(source);
        if (owner) return owner->name;
        throw Error(Status::device_error,
                    fmt::format("no interface has the address {}; see `ip route`", to_string(source)));
    }

    const Driver& udp_;
    DeviceSpec spec_;
};

}  // namespace

bool has_same_host(const Locator& one, const Locator& other) {
    return one.family == Family::ip && ip::host_of(one) == ip::host_of(other);
}

std::shared_ptr<const Routing> kernel_routing(const Driver& udp, const std::optional<DeviceSpec>& chosen,
                                              const std::optional<Locator>& listen) {
    const Routing::Policy policy{.adds_links = chosen.has_value(),
                                 .listens_everywhere = listen && ip::is_wildcard(*listen),
                                 .listens_on_one_address = listen && !ip::host_of(*listen).is_any()};
    return std::make_shared<KernelRouting>(udp, chosen.value_or(DeviceSpec{}), policy);
}

}  // namespace braid::driver
