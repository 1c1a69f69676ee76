// Reading the kernel's tables of links, addresses and routes; see rtnetlink(7).
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

#include <braid/types.hpp>

#include "driver/descriptor.hpp"

namespace braid::driver::ip::netlink {

/// The value at the start of the bytes. What they lack of it is zero.
template <class Value>
Value read(ConstBytes bytes) {
    Value value{};
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), std::min(sizeof value, bytes.size()));
    return value;
}

std::string read_text(ConstBytes bytes);

/// What follows a header of this size and its padding.
ConstBytes skip(ConstBytes bytes, std::size_t size);

/// The payload of an attribute in a list. Empty if there is none of that type.
ConstBytes attribute(ConstBytes list, std::uint16_t type);

/// Invalid, with errno set, if it cannot be opened.
Descriptor open_socket();

/// Asks for a whole table, such as RTM_GETLINK, and visits each entry: its header, then its attributes.
/// False, with errno set, if that fails.
bool dump(const Descriptor& socket, std::uint16_t table, std::uint8_t family,
          const std::function<void(ConstBytes)>& visit);

}  // namespace braid::driver::ip::netlink
