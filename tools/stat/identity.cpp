#include "tools/stat/identity.hpp"

#include <fmt/core.h>
#include <pwd.h>
#include <sys/stat.h>

#include <charconv>
#include <fstream>

namespace braid::tools::stat {
namespace {

/// An MPI launcher within a Slurm step leaves SLURM_PROCID as that of its daemon, so it comes last.
constexpr const char* rank_variables[] = {
    "PMIX_RANK=", "PMI_RANK=", "OMPI_COMM_WORLD_RANK=", "SLURM_PROCID="};

std::ifstream open_fact(int pid, const char* name) {
    return std::ifstream(fmt::format("/proc/{}/{}", pid, name));
}

/// The number that follows `key` in the first record that starts with it.
std::optional<std::uint64_t> number_after(std::ifstream file, std::string_view key, char end_of_record) {
    for (std::string record; std::getline(file, record, end_of_record);) {
        if (!record.starts_with(key)) continue;
        std::uint64_t number = 0;
        const auto result =
            std::from_chars(record.data() + key.size(), record.data() + record.size(), number);
        if (result.ec == std::errc()) return number;
    }
    return std::nullopt;
}

bool has_loaded_mpi(int pid) {
    std::ifstream maps = open_fact(pid, "maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find("/libmpi") != std::string::npos) return true;
    }
    return false;
}

}  // namespace

Identity identify(int pid) {
    Identity identity{.pid = pid};
    struct stat folder{};
    if (::stat(fmt::format("/proc/{}", pid).c_str(), &folder) == 0) identity.uid = folder.st_uid;
    std::getline(open_fact(pid, "comm"), identity.command);
    for (const char* variable : rank_variables) {
        if (!identity.rank) identity.rank = number_after(open_fact(pid, "environ"), variable, '\0');
    }
    identity.uses_mpi = has_loaded_mpi(pid);
    return identity;
}

std::string name_of_user(std::uint32_t uid) {
    const passwd* user = getpwuid(uid);
    return user != nullptr ? user->pw_name : std::to_string(uid);
}

bool descends_from(int pid, int ancestor) {
    while (pid != ancestor && pid > 0) {
        pid = static_cast<int>(number_after(open_fact(pid, "status"), "PPid:\t", '\n').value_or(0));
    }
    return pid == ancestor;
}

}  // namespace braid::tools::stat
