// The kernel numbers a group's sockets in the order of binding, and gives a closed socket's number to the
// last one (socket(7), SO_ATTACH_REUSEPORT_CBPF). So a member that leaves keeps its socket in the group, for
// the next that joins, and all close together.

#include "driver/udp/port_group.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>

#include "driver/grow.hpp"
#include "driver/kernel.hpp"
#include "driver/log.hpp"
#include "driver/per_process.hpp"

namespace braid::driver::udp {

/// Written under the lock of the process's table only.
struct PortGroup {
    ino_t network_namespace = 0;  ///< Equal addresses in two namespaces are different ports.
    Locator address{};
    decltype(PortSharing::make_program) make_program = nullptr;
    std::vector<Socket> sockets;
    std::array<std::atomic<std::uint64_t>, max_port_members> incarnations{};
    std::array<std::atomic<bool>, max_port_members> accepting{};

    PortMember member(std::size_t number) const { return {incarnations[number], accepting[number]}; }

    void set_member(std::size_t number, const PortMember& member) {
        accepting[number] = member.is_accepting;
        incarnations[number] = member.incarnation;
    }

    bool is_empty() const {
        return std::ranges::all_of(incarnations, [](std::uint64_t incarnation) { return incarnation == 0; });
    }
};

namespace {

struct GroupTable {
    std::mutex mutex;
    std::vector<std::shared_ptr<PortGroup>> groups;
};

Error steering_error(const Locator& address, int error) {
    const char* remedy = error == ENOMEM ? "raise net.core.optmem_max" : "do without share_port";
    return {Status::device_error, fmt::format("cannot share {}, as SO_ATTACH_REUSEPORT_CBPF fails: {}; {}",
                                              to_string(address), strerror(error), remedy)};
}

/// Returns an errno, or zero.
int attach(const Socket& socket, SteeringProgram program) {
    const sock_fprog code{static_cast<unsigned short>(program.size()), program.data()};
    const bool is_attached =
        setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &code, sizeof code) == 0;
    return is_attached ? 0 : errno;
}

/// Gives the kernel a program for the present members. Returns an errno, or zero.
int steer(const PortGroup& group) noexcept {
    int error = ENOMEM;
    try_to_grow([&] {
        std::vector<PortMember> members(group.sockets.size());
        for (std::size_t number = 0; number < members.size(); ++number)
            members[number] = group.member(number);
        error = attach(group.sockets.front(), group.make_program(members));
    });
    return error;
}

/// For a member that is leaving, and so cannot fail. False if the kernel keeps the old program.
bool steer_or_warn(const PortGroup& group) noexcept {
    const int error = steer(group);
    if (error == 0) return true;
    try_to_grow([&] {
        logf(LogLevel::warn, "some new clients get no answer until another endpoint joins or leaves: {}",
             steering_error(group.address, error).what());
    });
    return false;
}

Socket sharing_socket(const SocketAddress& address) {
    Socket socket = new_socket(address);
    set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
    return socket;
}

// A socket that has a program already joins no group when it binds (udp_lib_lport_inuse() in Linux). So a
// port that another process shares is refused, and no datagram is ever steered by the kernel's own hash.
std::shared_ptr<PortGroup> start_group(const SocketAddress& address, const std::optional<PortRange>& range,
                                       const PortSharing& sharing) {
    Socket socket = sharing_socket(address);
    const PortMember first{sharing.incarnation, true};
    if (const int error = attach(socket, sharing.make_program({&first, 1})))
        throw steering_error(address.locator(), error);
    socket = bind_to_receive(std::move(socket), address, range);

    auto group = std::make_shared<PortGroup>();
    group->network_namespace = network_namespace();
    group->address = address.with_port(port_of(socket)).locator();
    group->make_program = sharing.make_program;
    group->sockets.reserve(max_port_members);  // Once a socket is bound, it must not be lost.
    group->sockets.push_back(std::move(socket));
    return group;
}

/// A number that has a socket and no member. Throws Error.
std::uint8_t find_vacancy(PortGroup& group, const SocketAddress& address,
                          const std::optional<PortRange>& range) {
    std::size_t number = 0;
    while (number < group.sockets.size() && group.member(number).is_live()) ++number;
    if (number == max_port_members) {
        throw Error(Status::address_in_use,
                    fmt::format("{} endpoints share {}, which is the most that can; choose another port",
                                max_port_members, to_string(group.address)));
    }
    if (number == group.sockets.size())
        group.sockets.push_back(bind_to_receive(sharing_socket(address), address, range));
    return number;
}

Socket duplicate(const Socket& socket, const Locator& address) {
    Socket copy([&] { return fcntl(socket.get(), F_DUPFD_CLOEXEC, 0); });
    if (copy) return copy;
    throw Error(Status::device_error,
                fmt::format("cannot share {}: {}; raise ulimit -n", to_string(address), strerror(errno)));
}

// The C library's wrapper is a cancellation point.
void discard_datagrams(const Socket& socket) {
    while (syscall(SYS_recvfrom, socket.get(), nullptr, 0, 0, nullptr, nullptr) >= 0) {
    }
}

}  // namespace

GroupMembership::GroupMembership(const SocketAddress& address, const std::optional<PortRange>& range,
                                 const PortSharing& sharing) {
    auto& table = per_process<GroupTable>();
    const std::lock_guard lock(table.mutex);
    table.groups.reserve(table.groups.size() + 1);
    const ino_t here = network_namespace();
    const auto found = std::ranges::find_if(table.groups, [&](const auto& group) {
        return group->network_namespace == here && group->address == address.locator();
    });
    const bool is_new = found == table.groups.end();
    // Locals, so that a failure closes the sockets before the lock is released.
    const std::shared_ptr<PortGroup> group = is_new ? start_group(address, range, sharing) : *found;
    number_ = find_vacancy(*group, address, range);
    Socket socket = duplicate(group->sockets[number_], group->address);

    group->set_member(number_, {sharing.incarnation, true});
    if (const int error = steer(*group)) {
        group->set_member(number_, {});
        throw steering_error(group->address, error);
    }
    if (is_new) table.groups.push_back(group);
    group_ = group;
    socket_ = std::move(socket);
}

GroupMembership::~GroupMembership() {
    // A forked child has closed the sockets already, and has a table of its own.
    if (!birthplace_.is_here()) return;
    auto& table = per_process<GroupTable>();
    const std::lock_guard lock(table.mutex);
    group_->set_member(number_, {});
    if (group_->is_empty()) {
        group_->sockets.clear();
        std::erase(table.groups, group_);
    } else if (steer_or_warn(*group_)) {
        discard_datagrams(group_->sockets[number_]);
    }
}

void GroupMembership::stop_accepting() noexcept {
    if (!birthplace_.is_here()) return;
    const std::lock_guard lock(per_process<GroupTable>().mutex);
    group_->accepting[number_] = false;
    steer_or_warn(*group_);
}

PortMember GroupMembership::member(std::uint8_t number) const noexcept {
    return group_->member(number);
}

}  // namespace braid::driver::udp
