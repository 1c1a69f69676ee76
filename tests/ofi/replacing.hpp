// For tests of Braid under other providers' names. A program that links this runs with the preload.
#pragma once

#include "tests/ofi/station.hpp"

namespace braid::test {

/// As run_alone(), without the devices that the rig sets.
void run_unset(const std::function<void()>& body);

Plan under(const char* provider, std::uint32_t format = FI_FORMAT_UNSPEC, const char* domain = nullptr);
/// The answer to the plan's hints. A node or a service is the source.
Info ask(const Plan& plan, const char* node = nullptr, const char* service = nullptr);
/// What is logged as the plan's hints are declined.
std::string refusal(const Plan& plan);

/// An encoded address as "ip:port".
std::string text_of(const Station& station, const void* address);
/// The "ip:port" of a new endpoint.
std::string new_endpoint(Station& station);
std::string ip_under(const Plan& plan);
/// The devices that an endpoint names as it closes.
std::string devices_under(const Plan& plan);

}  // namespace braid::test
