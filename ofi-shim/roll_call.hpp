// How `braid run` learns which ranks have loaded Braid: each sends it a UDP datagram. MPI ends a job in which
// one has not, often before Braid is given any address, so no rank could say which one it was. The preload
// shares this file, and so it needs nothing from the C++ runtime.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>

#include "ofi-shim/names.hpp"

namespace braid::ofi {

/// "NUMBER,PORT,HOST,ADDRESS...": a random number for answers to repeat, and where `braid run` listens. Ranks
/// of its own host use the first address.
inline constexpr const char* roll_call_variable = "BRAIDRUN_ROLL_CALL";

struct RollCallAnswer {
    std::uint64_t number = 0;
    std::uint64_t launch = 0;  ///< Tells apart the launchers that one script starts.
    std::uint32_t rank = 0;
    std::uint32_t ranks = 0;
    std::uint64_t has_opened = 0;  ///< 1 from the provider, and 0 from the preload.
};

namespace roll_call {

/// The text is within a C string. Zero if it starts with no number.
inline std::uint64_t number_in(std::string_view text) noexcept {
    return text.empty() ? 0 : std::strtoull(text.data(), nullptr, 10);
}

/// False if no launcher has made this process a rank.
inline bool find_rank(RollCallAnswer& answer) noexcept {
    constexpr const char* names[][2] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                        {"PMI_RANK", "PMI_SIZE"},
                                        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    for (const auto& [rank, ranks] : names) {
        if (variable(rank).empty() || variable(ranks).empty()) continue;
        answer.rank = number_in(variable(rank));
        answer.ranks = number_in(variable(ranks));
        return true;
    }
    return false;
}

inline sockaddr_in socket_address(std::uint32_t ip, std::uint16_t port) noexcept {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(ip)}, .sin_zero = {}};
}

/// A number for this host's name and network namespace.
inline std::uint64_t own_host() noexcept {
    struct stat network{};
    std::uint64_t hash = stat("/proc/self/ns/net", &network) == 0 ? network.st_ino : 0;
    char name[256] = {};
    gethostname(name, sizeof name - 1);
    for (const unsigned char byte : std::string_view(name)) hash = hash * 131 + byte;
    return hash;
}

/// Hosts may have an address in common, such as that of loopback or of a container bridge. A remote rank
/// skips such an address, since its datagram would go to an unrelated port of its own host.
inline void send_to(const sockaddr_in& to, bool is_remote, const RollCallAnswer& answer) noexcept {
    const int sender = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (sender < 0) return;
    sockaddr_in from{};
    socklen_t size = sizeof from;
    const bool has_route = connect(sender, reinterpret_cast<const sockaddr*>(&to), sizeof to) == 0 &&
                           getsockname(sender, reinterpret_cast<sockaddr*>(&from), &size) == 0;
    const bool is_own_address = from.sin_addr.s_addr == to.sin_addr.s_addr;
    if (has_route && !(is_remote && is_own_address)) send(sender, &answer, sizeof answer, 0);
    ::close(sender);
}

}  // namespace roll_call

/// Never waits, and does nothing outside a rank of a job of `braid run`.
inline void answer_roll_call(std::string_view launch, bool has_opened) noexcept {
    std::string_view rest = variable(roll_call_variable);
    RollCallAnswer answer{.number = roll_call::number_in(take_item(rest)),
                          .launch = roll_call::number_in(launch),
                          .has_opened = has_opened};
    const auto port = static_cast<std::uint16_t>(roll_call::number_in(take_item(rest)));
    if (port == 0 || !roll_call::find_rank(answer)) return;

    const bool is_remote = roll_call::number_in(take_item(rest)) != roll_call::own_host();
    for (auto ip = take_item(rest); !ip.empty(); ip = take_item(rest)) {
        roll_call::send_to(roll_call::socket_address(roll_call::number_in(ip), port), is_remote, answer);
        if (!is_remote) return;
    }
}

}  // namespace braid::ofi
