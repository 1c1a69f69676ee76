// Which interface and which address are best when there is no peer to go by. Nothing here asks the kernel.
#pragma once

#include <string>
#include <vector>

#include "driver/ip/interfaces.hpp"

namespace braid::driver::ip {

/// Gives each interface the NIC and the speed of the devices beneath it, and sorts the interfaces and their
/// addresses, best first.
void rank(std::vector<Interface>& all);

/// Why `loser` comes after `winner`, as a clause about the loser.
std::string why_it_loses(const Interface& loser, const Interface& winner);

}  // namespace braid::driver::ip
