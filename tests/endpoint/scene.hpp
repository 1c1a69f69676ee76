// What the conformance tests share. They use the public API alone, so they run unchanged on every link.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/errors.hpp"
#include "tests/support/node.hpp"

namespace braid::test {

using namespace std::chrono_literals;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t gib = 1024 * mib;

/// A size that is sent eagerly on every link, and one that goes by rendezvous.
inline constexpr std::size_t small = 200;
inline constexpr std::size_t large = mib + 13;
/// One size for each way in which a link may move data.
inline constexpr std::size_t assorted_sizes[] = {1, small, 3000, 20'001, 150'003, large};

/// Who moves the bytes of a region's reads and writes, on a link that has RDMA.
enum class Service : std::uint8_t { by_target, one_sided };

/// What applies to every node of a test.
struct Scene {
    EndpointOptions endpoint = EndpointOptions();
    Progress progress = Progress::automatic;
    Threading threading = Threading::single;
    std::optional<std::chrono::milliseconds> peer_timeout{};
    HostOptions hosts{};
    Service service = Service::by_target;  ///< For run_against_region().

    Domain domain() const;
};

using Role = std::function<void(Node&)>;

/// Gives each role a host with a Node. When all have returned, no node may hold an operation, a message,
/// a buffer or a completion: so every test also checks that each operation ends exactly once.
void run_nodes(const std::vector<Role>& roles, const Scene& scene = {});
void run_nodes(int count, const Role& role, const Scene& scene = {});

/// The role of a peer that only has to be there.
void stand_by(Node& node);

/// A peer timeout that a test can afford to wait for.
std::chrono::milliseconds short_timeout();

/// Contexts that are numbers, from zero.
inline void* context(std::size_t number) {
    return reinterpret_cast<void*>(number + 1);
}
inline std::size_t number_of(const Completion& completion) {
    return reinterpret_cast<std::size_t>(completion.context) - 1;
}

/// Takes one completion for each of the contexts 0 to count - 1, and returns them in that order.
std::vector<Completion> collect(Node& node, std::size_t count, Where where = Where::current());

/// How an operation ended, whether it was refused when posted or failed later.
Status outcome(CompletionQueue& queue, Status posted);

/// Waits until at least `count` unexpected messages have arrived.
void await_unexpected(Node& node, std::size_t count, Where where = Where::current());

/// One message each way, so that the connection is open.
void greet(Node& node, int other, Where where = Where::current());

inline constexpr std::uint64_t region_key = 0xb4a1d;

/// A region that peers may read and write.
MemoryRegion expose(Domain& domain, Bytes memory, std::uint64_t key = region_key,
                    Service service = Service::by_target);

/// Accesses host 1's region without changing it. If it is one-sided, its keys are then here, and if it can be
/// read, the NICs are connected.
void learn_keys(Node& node, std::uint64_t key);
inline RemoteMemory at(std::uint64_t offset) {
    return {.key = region_key, .offset = offset};
}

/// Runs the role on host 0, while host 1 serves a region of `size` zero bytes. The role is given the very
/// same pages, so it can check what has reached the target without asking through Braid.
void run_against_region(std::size_t size, const std::function<void(Node&, Bytes target)>& initiator,
                        const Scene& scene = {});

template <class Value>
Bytes bytes_of(Value& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}
template <class Value>
ConstBytes bytes_of(const Value& value) {
    return std::as_bytes(std::span(&value, 1));
}

/// Whether the status says that the peer is gone, in any of the ways in which links can tell.
testing::AssertionResult is_peer_failure(Status status);

/// The Error that the call throws. The test fails if there is none.
Error error_of(const std::function<void()>& call, Where where = Where::current());

/// A bare address with port zero, at which this host may listen.
Address any_port();
/// The bare form of a listening endpoint's address.
Address bare(const Address& address);

std::chrono::nanoseconds cpu_time(clockid_t clock);

/// A number from /proc/self/status.
std::size_t process_status(const std::string& field);
/// Bytes of this process's own memory that are in use.
std::size_t private_memory();

}  // namespace braid::test
