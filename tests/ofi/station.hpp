// One host's libfabric objects, opened the way programs open them.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/hosts.hpp"
#include "tests/support/log.hpp"
#include "tests/support/pattern.hpp"

namespace braid::test {

struct FreeInfo {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

/// Hints that name Braid and nothing else.
Info braid_hints();
/// Null if the provider declines. It asks for the API of the loaded library.
Info get_info(const fi_info* hints, const char* node = nullptr, const char* service = nullptr,
              std::uint64_t flags = 0);

/// Throws unless a libfabric call returned zero.
void must(ssize_t result, Where where = Where::current());

/// Sets BRAID_PEER_TIMEOUT_MS, stretched by RIG_SLOW, for the stations that are opened later.
void set_peer_timeout(std::chrono::milliseconds timeout);

/// Runs a test that needs no peer, in a process of its own.
void run_alone(const std::function<void()>& body);

struct Plan {
    std::uint64_t caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE;
    fi_cq_format format = FI_CQ_FORMAT_TAGGED;
    fi_wait_obj wait = FI_WAIT_NONE;
    bool selective = false;
    /// The operations that `counter` counts.
    std::uint64_t counted = 0;
    std::function<void(fi_info&)> adjust_hints{};
    std::function<void(fid_ep*)> before_enable{};
    /// Whether to insert every host's address, so that host i is fi_addr_t i.
    bool introduce = true;
};

/// A completion and its source, or an error entry.
struct Entry : fi_cq_err_entry {
    /// Later libfabrics have one more field here.
    fi_addr_t error_source = 0;
    fi_addr_t source = FI_ADDR_NOTAVAIL;
};

class Station {
public:
    /// Opens everything up to the queue, and no endpoint.
    explicit Station(const Plan& plan = {});
    explicit Station(Host& host, const Plan& plan = {});
    Station(const Station&) = delete;
    Station& operator=(const Station&) = delete;
    /// Waits for the other hosts, so that none closes while another still needs it.
    ~Station();

    /// A further endpoint on the same queue and address vector.
    fid_ep* open_endpoint();
    /// The station closes it, before all that it opened earlier.
    void adopt(fid* object) { opened_.push_back(object); }
    void close(fid* object);
    fid_mr* expose(std::span<std::byte> memory, std::uint64_t key,
                   std::uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE);
    fi_addr_t insert(const std::string& name);

    /// Polls for the next entry. Throws if none comes.
    Entry next(Where where = Where::current());
    /// The same for `count` entries that must all be successes, returning the last.
    Entry complete(int count = 1, Where where = Where::current());
    bool queue_is_empty() const;
    /// Repeats a post while it returns -FI_EAGAIN.
    void post(const std::function<ssize_t()>& call, Where where = Where::current()) const;
    void until(const std::function<bool()>& condition, Where where = Where::current()) const;

    /// Sends pattern(size, tag) and waits for the completion.
    void send_pattern(fi_addr_t to, std::size_t size, std::uint64_t tag, Where where = Where::current());
    void receive_pattern(std::size_t size, std::uint64_t tag, Where where = Where::current());

    Info info;
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_av* av = nullptr;
    fid_wait* wait_set = nullptr;
    fid_cq* cq = nullptr;
    fid_cntr* counter = nullptr;
    fid_ep* ep = nullptr;

private:
    Plan plan_;
    Host* host_ = nullptr;
    std::vector<fid*> opened_;
};

std::string name_of(fid_ep* endpoint);

using StationBody = std::function<void(Host&, Station&)>;
/// Runs two hosts, each with a station.
void run_pair(const Plan& plan, const StationBody& first, const StationBody& second);

/// A context that is only ever compared.
inline void* context(std::uintptr_t number) {
    return reinterpret_cast<void*>(number);
}

}  // namespace braid::test
