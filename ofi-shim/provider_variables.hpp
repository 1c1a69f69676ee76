// The variables of the providers that Braid stands in for, such as FI_TCP_IFACE, as Braid's devices.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <braid/domain.hpp>

namespace braid::ofi {

/// What a provider's variables ask for. All is empty if none is set.
struct Restriction {
    std::string variables{};  ///< Those that are set, with their values, for error messages.
    /// Entries of Settings::devices. If there are any, no other network device is used.
    std::vector<std::string> devices{};
    /// The udp entries from which a socket address is taken. Empty if any will do.
    std::vector<std::string> interfaces{};
    std::string udp_options{};
    std::string verbs_options{};
};

/// Empty if `settings` names devices. Throws Error, naming the variable, for a wrong value.
Restriction read_restriction(std::string_view provider, const Settings& settings);

/// Settings::devices for these entries, or for Braid's own choice if there are none, with shm and with the
/// restriction's options. Throws Error, naming the variables, if that cannot be used.
std::string restricted_devices(const Restriction& restriction, std::vector<std::string> entries,
                               const Settings& settings);

}  // namespace braid::ofi
