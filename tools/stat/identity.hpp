// What /proc says of a process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace braid::tools::stat {

struct Identity {
    int pid = 0;
    std::uint32_t uid = 0;
    std::string command;
    /// As a launcher gave it in the environment.
    std::optional<std::uint64_t> rank;
    bool uses_mpi = false;
};

Identity identify(int pid);

/// The user's name, or else the number.
std::string name_of_user(std::uint32_t uid);

/// Whether `pid` is `ancestor`, or descends from it.
bool descends_from(int pid, int ancestor);

}  // namespace braid::tools::stat
