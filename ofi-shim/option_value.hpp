// The values of fi_getopt and fi_setopt. Both functions throw Refusal for a wrong argument.
#pragma once

#include <cstring>
#include <string>
#include <utility>

#include "ofi-shim/errors.hpp"

namespace braid::ofi {

template <class T>
int write_option(T option, void* value, std::size_t* length) {
    require(length != nullptr, FI_EINVAL, "fi_getopt needs a length");
    if (std::exchange(*length, sizeof option) < sizeof option) return -FI_ETOOSMALL;
    require(value != nullptr, FI_EINVAL, "fi_getopt needs a buffer");
    std::memcpy(value, &option, sizeof option);
    return 0;
}

template <class T>
T read_option(const void* value, std::size_t length) {
    if (value == nullptr || length != sizeof(T)) {
        throw Refusal(FI_EINVAL, "this endpoint option has a value of size " + std::to_string(sizeof(T)));
    }
    T option{};
    std::memcpy(&option, value, sizeof option);
    return option;
}

}  // namespace braid::ofi
