#pragma once

#include <array>
#include <string_view>

namespace braid::driver::shm {

/// These two name what could not be done, the cause (errno, for the first) and its remedy.
[[noreturn]] void throw_system_error(std::string_view action);
void log_system_error(std::string_view action, int error) noexcept;

/// The cause and its remedy alone, as a C string. It allocates nothing.
std::array<char, 128> explain(int error) noexcept;

}  // namespace braid::driver::shm
