#include "verbs/ud_sender.hpp"

#include <sched.h>

#include <algorithm>

#include "driver/copy.hpp"
#include "driver/log.hpp"
#include "verbs/flow_labels.hpp"
#include "verbs/queues.hpp"

namespace braid::verbs {
namespace {

using driver::Outgoing;
using driver::Route;
using namespace std::chrono_literals;

// One send in this many asks for a completion, which also completes those before it.
constexpr std::uint32_t signal_interval = 16;
constexpr std::uint32_t packet_count = 384;
static_assert(packet_count > driver::max_paths * signal_interval, "an empty pool must await a completion");

constexpr std::size_t max_chain = 32;
// The first fills a 256-byte descriptor on mlx5, the most that goes out with the doorbell.
constexpr std::array<std::uint32_t, 3> inline_sizes = {188, 60, 0};
constexpr std::uint8_t ecn_capable = 0b10;
constexpr Duration flush_limit = 100ms;
// A UD send waits for no peer, but a dead device or a port that is paused for good never completes it.
constexpr Duration borrow_limit = 1s;

}  // namespace

UdSender::UdSender(LinkPort& port, Registrations& registrations)
    : port_(port),
      registrations_(registrations),
      pool_(port.context(), packet_count, port.mtu(), port.options().relaxed_ordering),
      leases_(packet_count),
      // Twice what can be posted: a failed queue pair's completions may remain when its replacement fails.
      completions_(make_completion_queue(port, 2 * depth * port.options().paths, nullptr)),
      paths_(port.options().paths) {
    for (Path& path : paths_) check(open(path), port.label(), "make a UD queue pair");
}

UdSender::~UdSender() {
    if (port_.context().inherited()) return;
    const Time deadline = std::chrono::steady_clock::now() + flush_limit;
    for (std::size_t index = 0; index < paths_.size(); ++index) {
        Path& path = paths_[index];
        const Outgoing nothing{.path = static_cast<std::uint8_t>(index)};
        while (path.completed < path.posted && std::chrono::steady_clock::now() < deadline) {
            const Posted last = path.ring[path.posted % depth];
            if (!last.signalled) post(last.route, {&nothing, 1}, Purpose::flush);
            sched_yield();
            reap();
        }
    }
}

Status UdSender::connect(const UdAddress& remote, std::uint32_t owner, Route& route) noexcept try {
    Destination destination{.address = remote, .owner = owner, .users = 1};
    for (unsigned index = 0; index < paths_.size(); ++index) {
        ibv_ah_attr path = port_.path_to(remote, flow_label_of_path(index));
        if (is_roce_v2(remote.network) && (path.grh.traffic_class & 0b11) == 0) {
            path.grh.traffic_class |= ecn_capable;
        }
        const Status status = port_.context().address_handles().acquire(path, destination.handles[index]);
        if (status != Status::ok) return status;
    }
    return destinations_.add(std::move(destination), route);
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
}

void UdSender::disconnect(Route route) noexcept {
    release(route);
}

std::optional<Route> UdSender::find_route(std::uint32_t qkey) const noexcept {
    for (Route route = 0; route < destinations_.bound(); ++route) {
        if (destinations_[route].users > 0 && remote(route).qkey == qkey) return route;
    }
    return std::nullopt;
}

std::size_t UdSender::send(Route route, std::span<const Outgoing> batch) noexcept {
    std::size_t taken = 0;
    while (taken < batch.size()) {
        const auto rest = batch.subspan(taken);
        std::size_t chain = 1;
        while (chain < std::min(rest.size(), max_chain) && rest[chain].path == rest[0].path) ++chain;
        const std::size_t posted = post(route, rest.first(chain), Purpose::data);
        taken += posted;
        if (posted < chain) {
            refused_ = true;
            break;
        }
    }
    return taken;
}

void UdSender::send_control(Route route, ConstBytes bytes) noexcept {
    // Each takes the next path, so that a resend avoids a dead one.
    const Outgoing datagram{.head = bytes, .path = static_cast<std::uint8_t>(doorbells_ % paths_.size())};
    post(route, {&datagram, 1}, Purpose::control);
}

void UdSender::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    for (const Path& path : paths_) counters["ud_sends"] += path.posted;
    counters["ud_sends_inline"] = inlined_;
    counters["ud_sends_in_place"] = in_place_;
    counters["ud_sends_signalled"] = signalled_;
    counters["ud_doorbells"] = doorbells_;
    counters["ud_restarts"] += restarts_;
    counters["address_handles"] = port_.context().address_handles().size();
}

int UdSender::open(Path& path) noexcept {
    for (const std::uint32_t size : inline_sizes) {
        ibv_qp_cap capacity{.max_send_wr = depth, .max_send_sge = 2, .max_inline_data = size};
        QueuePair pair = make_queue_pair(port_, IBV_QPT_UD, completions_.get(), capacity);
        if (!pair) continue;
        if (const int error = start_ud(port_, pair.get(), 0)) return error;
        inline_size_ = std::min(inline_size_, size);
        path.pair = std::move(pair);
        return 0;
    }
    return errno;
}

// Posts datagrams of one path as one chain, with one doorbell. Returns how many there was room for.
std::size_t UdSender::post(Route route, std::span<const Outgoing> chain, Purpose purpose) noexcept {
    const std::uint8_t index = chain.front().path;
    Path& path = paths_[index];
    const auto room = [&] { return std::min(depth - (path.posted - path.completed), pool_.available()); };
    if (room() < chain.size()) reap();
    if (!path.pair && open(path) != 0) [[unlikely]] {
        return chain.size();  // They count as sent and lost.
    }
    const std::size_t count = std::min(room(), chain.size());
    if (count == 0) return 0;

    Destination& destination = destinations_[route];
    ibv_ah* const handle = destination.handles[index].get();
    const std::uint64_t first = path.posted + 1;
    std::array<ibv_send_wr, max_chain> requests;
    std::array<ibv_sge, 2 * max_chain> elements;
    for (std::size_t i = 0; i < count; ++i) {
        const std::uint64_t number = ++path.posted;
        const bool signalled = number % signal_interval == 0 || purpose == Purpose::flush;
        ibv_send_wr& request = requests[i];
        request.wr_id = number * driver::max_paths + index;
        request.next = i + 1 < count ? &requests[i + 1] : nullptr;
        request.sg_list = &elements[2 * i];
        request.opcode = purpose == Purpose::data ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM;
        request.imm_data = 0;
        request.send_flags = signalled ? IBV_SEND_SIGNALED : 0;
        request.wr.ud = {handle, destination.address.queue_pair, destination.address.qkey};
        Posted& posted = path.ring[number % depth] = {.route = route, .signalled = signalled};
        gather(chain[i], request, posted);
        if (posted.in_place) path.last_in_place = number;
    }
    destination.users += count;
    if (path.last_in_place >= first) {  // The caller waits to get its buffers back.
        requests[path.last_in_place - first].send_flags |= IBV_SEND_SIGNALED;
        path.ring[path.last_in_place % depth].signalled = true;
    }

    ++doorbells_;
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(path.pair.get(), requests.data(), &refused) != 0) abandon(path, "it refused a send");
    return count;
}

// Points the request at the datagram's bytes, and takes a packet if they do not go inline.
void UdSender::gather(const Outgoing& datagram, ibv_send_wr& request, Posted& posted) noexcept {
    const std::uint32_t size = datagram.head.size() + datagram.body.size();
    if (size <= inline_size_) {
        request.send_flags |= IBV_SEND_INLINE;
        request.num_sge = 0;
        for (const ConstBytes part : {datagram.head, datagram.body}) {
            if (part.empty()) continue;
            request.sg_list[request.num_sge++] = {reinterpret_cast<std::uintptr_t>(part.data()),
                                                  static_cast<std::uint32_t>(part.size()), 0};
        }
        ++inlined_;
        return;
    }
    posted.packet = pool_.take();
    if (datagram.memory != nullptr && borrow(datagram, request, posted)) return;
    copy_bytes(pool_.packet(posted.packet).data(), datagram.head, datagram.body);
    request.sg_list[0] = pool_.element(posted.packet, size);
    request.num_sge = 1;
}

// The head goes from the packet, and the body from where it lies. False if the body has to be copied.
bool UdSender::borrow(const Outgoing& datagram, ibv_send_wr& request, Posted& posted) noexcept {
    if (!sends_in_place_ || datagram.body.empty()) return false;
    const driver::Lease& lease = leases_[posted.packet] = registrations_.lease_body(datagram);
    if (!lease) return false;

    request.num_sge = 0;
    if (!datagram.head.empty()) {
        std::ranges::copy(datagram.head, pool_.packet(posted.packet).begin());
        request.sg_list[request.num_sge++] = pool_.element(posted.packet, datagram.head.size());
    }
    request.sg_list[request.num_sge++] = {lease->address_of(datagram.body.data()),
                                          static_cast<std::uint32_t>(datagram.body.size()), lease->local};
    posted.in_place = true;
    ++destinations_[posted.route].borrowed;
    ++borrowed_;
    ++in_place_;
    return true;
}

void UdSender::reap() noexcept {
    std::array<ibv_wc, 16> ended;
    int count = 0;
    do {
        count = std::max(ibv_poll_cq(completions_.get(), ended.size(), ended.data()), 0);
        for (const ibv_wc& completion : std::span(ended).first(count)) {
            Path& path = paths_[completion.wr_id % driver::max_paths];
            const std::uint64_t number = completion.wr_id / driver::max_paths;
            if (number <= path.completed) continue;
            if (completion.status == IBV_WC_SUCCESS) {
                complete(path, number);
            } else {
                abandon(path, ibv_wc_status_str(completion.status));
            }
        }
    } while (count == ended.size());
}

void UdSender::reap_borrowed() noexcept {
    // Read the clock before reaping, so that a pause of this thread is not taken for a stalled device.
    const Time now = std::chrono::steady_clock::now();
    reap();
    if (now < next_deadline_) return;
    next_deadline_ = now + borrow_limit;
    for (Path& path : paths_) {
        if (path.completed < path.due) abandon(path, "it stopped sending");
        path.due = path.last_in_place;
    }
}

void UdSender::complete(Path& path, std::uint64_t through) noexcept {
    while (path.completed < through) {
        const Posted& sent = path.ring[++path.completed % depth];
        if (sent.packet != no_packet) pool_.give_back(sent.packet);
        if (sent.signalled) ++signalled_;
        if (sent.in_place) {
            leases_[sent.packet].reset();
            --destinations_[sent.route].borrowed;
            --borrowed_;
        }
        release(sent.route);
    }
}

// A failed send stops its queue pair. What it held is lost, and the next send makes another.
void UdSender::abandon(Path& path, const char* cause) noexcept {
    const bool is_explained = !port_.check();
    logf(restarts_++ == 0 && !is_explained ? LogLevel::warn : LogLevel::debug,
         "{}: a UD queue pair failed ({}) and is replaced; see dmesg", port_.label(), cause);
    path.pair.reset();
    complete(path, path.posted);
}

void UdSender::release(Route route) noexcept {
    if (--destinations_[route].users == 0) destinations_.remove(route);
}

}  // namespace braid::verbs
