#include "verbs/ud_sender.hpp"

#include <sched.h>

#include <algorithm>

#include "driver/copy.hpp"
#include "driver/log.hpp"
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

}  // namespace

UdSender::UdSender(const HcaPort& port)
    : port_(port),
      pool_(port.context(), packet_count, port.mtu()),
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

Status UdSender::connect(const UdAddress& remote, Route& route) noexcept {
    ibv_ah_attr path = port_.path_to(remote);
    if (remote.network == Network::roce_ipv4 || remote.network == Network::roce_ipv6) {
        if ((path.grh.traffic_class & 0b11) == 0) path.grh.traffic_class |= ecn_capable;
    }
    AddressHandles::Shared handle;
    const Status status = port_.context().address_handles().acquire(path, handle);
    if (status != Status::ok) return status;
    return destinations_.add({.address = remote, .handle = std::move(handle), .users = 1}, route);
}

void UdSender::disconnect(Route route) noexcept {
    release(route);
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
        return chain.size();  // Lost, as on a dead wire.
    }
    const std::size_t count = std::min(room(), chain.size());
    if (count == 0) return 0;

    Destination& destination = destinations_[route];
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
        request.wr.ud = {destination.handle.get(), destination.address.queue_pair, destination.address.qkey};
        path.ring[number % depth] = {route, gather(chain[i], request), signalled};
    }
    destination.users += count;

    ++doorbells_;
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(path.pair.get(), requests.data(), &refused) != 0) abandon(path, "it refused a send");
    return count;
}

// Points the request at the datagram's bytes, and returns the packet that holds them, if it needs one.
std::uint32_t UdSender::gather(const Outgoing& datagram, ibv_send_wr& request) noexcept {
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
        return no_packet;
    }
    const std::uint32_t packet = pool_.take();
    copy_bytes(pool_.packet(packet).data(), datagram.head, datagram.body);
    request.sg_list[0] = pool_.element(packet, size);
    request.num_sge = 1;
    return packet;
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

void UdSender::complete(Path& path, std::uint64_t through) noexcept {
    while (path.completed < through) {
        const Posted& sent = path.ring[++path.completed % depth];
        if (sent.packet != no_packet) pool_.give_back(sent.packet);
        if (sent.signalled) ++signalled_;
        release(sent.route);
    }
}

// A failed send stops its queue pair. What it held is lost, and the next send makes another.
void UdSender::abandon(Path& path, const char* cause) noexcept {
    logf(restarts_++ == 0 ? LogLevel::warn : LogLevel::debug,
         "{}: a UD queue pair failed ({}) and is replaced; check that the port is up", port_.label(), cause);
    path.pair.reset();
    complete(path, path.posted);
}

void UdSender::release(Route route) noexcept {
    if (--destinations_[route].users == 0) destinations_.remove(route);
}

}  // namespace braid::verbs
