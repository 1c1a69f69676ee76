// Following the kernel's routes, to reach IP addresses that an endpoint's initial links cannot.
#pragma once

#include <span>

#include "driver/selection.hpp"

namespace braid::driver {

class Routing {
public:
    struct Policy {
        bool adds_links = false;  ///< False if the user named the devices, which are then the only ones.
        bool listens_everywhere = false;  ///< The first link has a port on every address of the host.
        bool listens_on_one_address = false;
    };

    struct Lookup {
        std::optional<Locator> source{};  ///< With the port zero. Empty if there is no route.
        bool may_work_later = false;      ///< The kernel could not be asked.
    };

    explicit Routing(Policy policy) : policy_(policy) {}
    virtual ~Routing() = default;

    const Policy& policy() const { return policy_; }

    /// The address that packets to the peer would leave from.
    virtual Lookup look_up(const Locator& peer) const noexcept = 0;

    /// The udp link that has this address, if it is opened with that as LinkRequest::listen. Needs
    /// Policy::adds_links. Throws Error.
    virtual LinkChoice link_at(const Locator& source) const = 0;

    /// Why links with these locators may not reach the peer, and the remedy. Empty if the route gives no
    /// reason. Throws Error.
    virtual std::string explain(const Locator& peer, std::span<const Locator> own) const = 0;

private:
    Policy policy_;
};

/// Whether both are of Family::ip, and differ in nothing but the port.
bool has_same_host(const Locator& one, const Locator& other);

/// By the kernel's routes. `chosen` is the spec of the udp link if Braid chooses that, with no name if the
/// endpoint opens with none.
std::shared_ptr<const Routing> kernel_routing(const Driver& udp, const std::optional<DeviceSpec>& chosen,
                                              const std::optional<Locator>& listen);

}  // namespace braid::driver
