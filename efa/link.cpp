// One queue pair as a Link. It is compiled once for each data path, so neither pays for the other.

#include "efa/link.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>
#include <utility>

#include "efa/copier.hpp"
#include "efa/direct_path.hpp"
#include "efa/error_counts.hpp"
#include "efa/immediates.hpp"
#include "efa/queue_pair.hpp"
#include "efa/verbs_path.hpp"
#include "efa/watchdog.hpp"

namespace braid::driver::efa {
namespace {

using namespace std::chrono_literals;

/// Receive buffers go back this many at a time, since each repost costs a doorbell.
constexpr std::uint32_t repost_batch = 32;

/// On a device without interrupts, the sleep time grows between these bounds while the link is idle.
constexpr Duration shortest_sleep = 20us;
constexpr Duration longest_sleep = 5ms;

/// One poll in this many runs review(), which may read the clock.
constexpr std::uint32_t polls_per_review = 64;

/// How long a link that is being destroyed waits for its last datagrams to leave.
constexpr Duration linger = 100ms;

/// What one poll has found of one kind.
template <class Event>
class EventBatch {
public:
    void clear() { count_ = 0; }
    bool empty() const { return count_ == 0; }
    bool is_full() const { return count_ == events_.size(); }
    void add(const Event& event) { events_[count_++] = event; }
    std::span<const Event> all() const { return {events_.data(), count_}; }

private:
    std::size_t count_ = 0;
    std::array<Event, max_completions_per_poll> events_{};
};

Traits traits_of(const verbs::Context& context, const Plan& plan, const QueuePairAddress& address) {
    const bool is_srd = plan.mode == Mode::srd;
    return {
        .device = context.label(),
        .locator = to_locator(is_srd ? Family::efa : Family::efa_ud, address),
        .reliability = is_srd ? Reliability::reliable : Reliability::lossy,
        .mtu = plan.mtu,
        .jitter = plan.jitter,
        .max_window = std::max(std::min(plan.sends / 2, plan.receives / 4), 1U) * plan.mtu,
        .receive_depth = is_srd ? plan.receives : 0,
        .sends_in_place = plan.sends_in_place,
    };
}

template <class Path>
class EfaLink final : public Link, Copier::Queue {
public:
    EfaLink(std::shared_ptr<const verbs::Context> context, const Plan& plan)
        : context_(std::move(context)),
          plan_(plan),
          routes_(*context_),
          send_packets_(*context_, plan.sends, plan.mtu),
          receive_packets_(*context_, plan.receives, plan.receive_prefix + plan.mtu),
          registrations_(context_),
          copier_(plan, routes_, registrations_, *this),
          sends_(plan.sends),
          queue_pair_(*context_, plan),
          path_(*context_, queue_pair_.get()),
          address_{std::to_array(plan.gid.raw), queue_pair_.key(), queue_pair_.number(),
                   context_->adapter().rank, context_->limits().vendor_part_id},
          traits_(traits_of(*context_, plan, address_)),
          channel_(path_.can_arm() ? queue_pair_.channel() : nullptr),
          repost_at_(std::clamp(plan.receives / 8, 1U, repost_batch)),
          watchdog_(*context_, plan),
          spent_(plan.receives) {
        std::iota(spent_.begin(), spent_.end(), 0);
        path_.post_receives(spent_, receive_packets_);
    }

    // Destroying a queue pair drops what it has not sent, such as the packet that closes a connection.
    ~EfaLink() override {
        if (context_->inherited()) return;
        const Time deadline = std::chrono::steady_clock::now() + linger;
        while (!is_dead_ && send_packets_.available() < plan_.sends &&
               std::chrono::steady_clock::now() < deadline) {
            if (poll().empty()) std::this_thread::sleep_for(shortest_sleep);
        }
    }

    const Traits& traits() const noexcept override { return traits_; }

    // Any EFA reaches any other in its zone. Pairing devices of equal rank spreads the rails evenly.
    int affinity(const Locator& remote) const noexcept override {
        const std::optional<QueuePairAddress> address = from_locator(traits_.locator.family, remote);
        if (!address) return 0;
        return address->rail == address_.rail ? 2 : 1;
    }

    Status connect(const Locator& remote, std::uint32_t owner, Route& route) noexcept override {
        const std::optional<QueuePairAddress> address = from_locator(traits_.locator.family, remote);
        has_caught_up_ = false;
        return address ? routes_.connect(*address, owner, route) : Status::invalid_argument;
    }

    void disconnect(Route route) noexcept override {
        if (routes_[route].takes_immediates) immediates_.close(routes_[route]);
        routes_.disconnect(route);
    }

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        Routes::Entry& peer = routes_[route];
        if (routes_.attach(peer) != Status::ok) [[unlikely]]
            return is_dead_ ? discard(batch) : 0;
        std::size_t taken = 0;
        for (const Outgoing& datagram : batch) {
            // Sends to a silent peer hold their packets until the device times out. So a route may hold
            // only as many packets as remain free for the others.
            if (peer.sends >= send_packets_.available()) [[unlikely]]
                break;
            ++peer.sends;
            ++taken;
            const auto request = static_cast<RequestId>(send_packets_.take());
            sends_[request].cookie = datagram.cookie;
            sends_[request].route = route;
            post_datagram(request, peer, datagram);
        }
        if (taken != 0) path_.flush();
        requests_ += taken;
        return taken;
    }

    bool borrows(Route route) const noexcept override { return routes_[route].sends_in_place != 0; }

    Events poll() noexcept override {
        if (--polls_until_review_ == 0) [[unlikely]]
            return review();
        if (spent_count_ >= repost_at_ || path_.may_have_completions()) return collect();
        return {};
    }

    void keep(const Incoming& datagram) noexcept override {
        const std::span spent(spent_.data(), spent_count_--);
        *std::ranges::find(spent, receive_packets_.index_of(datagram.bytes.data())) = spent.back();
    }

    void release(const Incoming& datagram) noexcept override {
        spent_[spent_count_++] = receive_packets_.index_of(datagram.bytes.data());
    }

    Duration arm() noexcept override {
        const std::uint32_t interrupts = channel_ != nullptr ? channel_->drain() : 0;
        if (channel_ != nullptr && !is_dead_) path_.arm(interrupts);
        polls_until_review_ = 1;
        if (routes_.has_failures()) return Duration::zero();
        if (channel_ != nullptr && !registrations_.is_revoking())
            return outstanding() != 0 ? Watchdog::interval : forever;
        if (std::exchange(requests_at_sleep_, requests_) != requests_) sleep_ = shortest_sleep;
        return std::exchange(sleep_, std::min(sleep_ * 3 / 2, longest_sleep));
    }

    int descriptor() const noexcept override { return channel_ != nullptr ? channel_->descriptor() : -1; }

    Rdma* rdma() noexcept override { return plan_.copies != 0 ? &copier_ : nullptr; }

    std::map<std::string, std::uint64_t> counters() const override {
        std::map<std::string, std::uint64_t> counters = {
            {Path::requests_counter, requests_},
            {"address_handles", routes_.address_handles()},
            {"sends_in_place", sends_in_place_},
            {"service_level", queue_pair_.service_level()},
        };
        registrations_.add_counters(counters);
        if (plan_.copies != 0) {
            copier_.add_counters(counters);
            counters["immediates_received"] = immediates_received_;
        }
        errors_.add_counters(counters);
        return counters;
    }

private:
    struct Send {
        std::uint64_t cookie = 0;
        Route route = 0;
        Lease body{};  ///< If it is sent in place.
    };

    /// As Send::route, once the device is dead: the request is not outstanding.
    static constexpr Route no_route = UINT32_MAX;

    std::size_t outstanding() const {
        return is_dead_ ? 0 : plan_.sends - send_packets_.available() + copier_.outstanding();
    }

    void post_datagram(RequestId request, Routes::Entry& peer, const Outgoing& datagram) {
        const Destination& to = peer.destination;
        const std::size_t size = datagram.head.size() + datagram.body.size();
        if (size <= plan_.inline_size) {
            path_.send_inline(request, to, datagram.head, datagram.body);
            return;
        }
        if (datagram.memory != nullptr && post_in_place(request, peer, datagram)) return;
        const Bytes packet = send_packets_.packet(request).first(size);
        copy_bytes(packet.data(), datagram.head, datagram.body);
        path_.send(request, to, segment_of(packet, send_packets_.local_key()));
    }

    /// False if the body has to be copied.
    [[gnu::noinline]] bool post_in_place(RequestId request, Routes::Entry& peer, const Outgoing& datagram) {
        if (!plan_.sends_in_place || datagram.body.empty()) return false;
        Lease& lease = sends_[request].body;
        lease = registrations_.lease_body(datagram);
        if (lease == nullptr) return false;
        ++peer.sends_in_place;
        ++sends_in_place_;

        const Segment body{static_cast<std::uint32_t>(datagram.body.size()), lease->local,
                           lease->address_of(datagram.body.data())};
        if (datagram.head.empty()) {
            path_.send(request, peer.destination, body);
        } else {
            const Bytes head = send_packets_.packet(request).first(datagram.head.size());
            copy_bytes(head.data(), datagram.head);
            path_.send_gathered(request, peer.destination, segment_of(head, send_packets_.local_key()), body);
        }
        return true;
    }

    /// A dead device loses the datagrams that need no result, and refuses the others.
    static std::size_t discard(std::span<const Outgoing> batch) {
        const auto needs_result = [](const Outgoing& datagram) { return datagram.cookie != 0; };
        return std::ranges::find_if(batch, needs_result) - batch.begin();
    }

    void post(const RequestId* requests, const Destination& to, const CopyRequest& copy,
              std::span<const Range> ranges) override {
        path_.copy_ranges(requests, to, copy, ranges);
        requests_ += ranges.size();
    }

    bool accept_immediates(Routes::Entry& route) override {
        return immediates_.accept(route, has_caught_up_ || !path_.may_have_completions());
    }

    void await_revoke() override { polls_until_review_ = 1; }

    void start_events() {
        received_.clear();
        sent_.clear();
        copied_.clear();
    }

    // Not inlined, so that an idle poll saves no registers.
    [[gnu::noinline]] Events collect() {
        if (spent_count_ >= repost_at_) {
            path_.post_receives({spent_.data(), std::exchange(spent_count_, 0)}, receive_packets_);
        }
        start_events();
        // Sends without a cookie give no event. Read on, since the caller may sleep on an empty result.
        std::uint32_t count = 0;
        do {
            count = path_.poll([this](const Completion& completion) { finish(completion); },
                               [this](const WriteArrival& write) { finish_write(write); });
            if (count != 0) sleep_ = shortest_sleep;
        } while (count == max_completions_per_poll && received_.empty() && sent_.empty() && copied_.empty());
        if (count < max_completions_per_poll) has_caught_up_ = true;

        const auto failed = routes_.has_failures() ? due_failures(count) : std::span<const RouteFailure>{};
        return {received_.all(), sent_.all(), copied_.all(), failed};
    }

    /// A poll that also checks for what produces no completion: a dead device, and the end of a revoke.
    [[gnu::noinline]] Events review() {
        polls_until_review_ = polls_per_review;
        if (outstanding() != 0)
            watchdog_.check(requests_ - failed_requests_ - outstanding(), failed_requests_);
        Events events = is_dead_ ? Events{} : collect();
        if (watchdog_.is_dead()) [[unlikely]] {
            polls_until_review_ = 1;
            // What the device accepted before it died comes first.
            if (events.empty()) events = abandon_requests();
        }

        while (registrations_.is_revoking() && !copied_.is_full()) {
            polls_until_review_ = 1;
            const std::optional<RdmaResult> revoked = registrations_.take_revoked();
            if (!revoked) break;
            copied_.add(*revoked);
        }
        events.copied = copied_.all();
        return events;
    }

    /// Fails some more of the requests that a dead device will never complete, and then the routes.
    [[gnu::cold]] Events abandon_requests() {
        if (!std::exchange(is_dead_, true)) {
            queue_pair_.destroy();
            routes_.fail_all();
            while (send_packets_.available() != 0) sends_[send_packets_.take()].route = no_route;
        }
        start_events();
        for (; abandoned_ < plan_.sends + plan_.copies && !sent_.is_full() && !copied_.is_full();
             ++abandoned_) {
            const bool is_outstanding = copier_.owns(abandoned_) ? copier_.is_outstanding(abandoned_)
                                                                 : sends_[abandoned_].route != no_route;
            if (is_outstanding) end_request(abandoned_, VendorStatus::flushed);
        }
        if (!sent_.empty() || !copied_.empty()) return {.sent = sent_.all(), .copied = copied_.all()};
        return {.failed = routes_.take_failures()};
    }

    // A failure must follow all that its peer had sent, and some devices complete sends and receives on
    // separate rings. So it waits until the queue has been empty, or has been read all the way round.
    [[gnu::cold]] std::span<const RouteFailure> due_failures(std::uint32_t just_consumed) {
        polls_until_review_ = 1;  // The next poll reports the failures that this one leaves.
        consumed_since_failure_ += just_consumed;
        if (just_consumed == max_completions_per_poll && consumed_since_failure_ <= plan_.completions)
            return {};
        consumed_since_failure_ = 0;
        return routes_.take_failures();
    }

    void finish(const Completion& completion) {
        if (completion.is_receive) {
            finish_receive(completion);
        } else {
            finish_request(completion);
        }
    }

    void finish_receive(const Completion& completion) {
        if (completion.status == VendorStatus::ok) [[likely]] {
            const Bytes filled = receive_packets_.packet(completion.request).first(completion.length);
            received_.add({filled.subspan(plan_.receive_prefix)});
        } else {
            errors_.count(traits_.device, completion.status, nullptr);
            if (completion.status == VendorStatus::flushed) return;  // A repost would be flushed too.
        }
        spent_[spent_count_++] = completion.request;
    }

    // The Immediate is stored in the buffer of the receive that it used, so that keep() works for it too.
    [[gnu::noinline]] void finish_write(const WriteArrival& write) {
        spent_[spent_count_++] = write.request;
        const std::optional<std::uint32_t> owner = immediates_.owner_of(write.source);
        if (!owner) return;
        const Immediate immediate{*owner, write.immediate, write.length};
        const Bytes bytes = receive_packets_.packet(write.request).first(sizeof immediate);
        std::memcpy(bytes.data(), &immediate, sizeof immediate);
        received_.add({.bytes = bytes, .is_immediate = true});
        ++immediates_received_;
    }

    void finish_request(const Completion& completion) {
        if (completion.status != VendorStatus::ok) [[unlikely]]
            on_failed_request(completion.request, completion.status);
        end_request(completion.request, completion.status);
    }

    [[gnu::always_inline]] void end_request(RequestId request, VendorStatus status) {
        const bool succeeded = status == VendorStatus::ok;
        if (copier_.owns(request)) [[unlikely]] {
            if (const auto result = copier_.finish(request, succeeded)) copied_.add(*result);
            return;
        }
        Send& send = sends_[request];
        if (send.body != nullptr) [[unlikely]]
            end_borrowing(send);
        --routes_[send.route].sends;
        if (routes_.finish(send.route) && send.cookie != 0 && plan_.mode == Mode::srd) {
            sent_.add({send.cookie, succeeded, !succeeded && status != VendorStatus::receiver_not_ready});
        }
        send_packets_.give_back(request);
    }

    [[gnu::noinline]] void end_borrowing(Send& send) {
        send.body.reset();
        --routes_[send.route].sends_in_place;
    }

    // A failed copy fails its route only if the peer is gone. Otherwise its bytes are resent as datagrams.
    [[gnu::cold]] void on_failed_request(RequestId request, VendorStatus status) {
        ++failed_requests_;
        const bool is_copy = copier_.owns(request);
        const Route route = is_copy ? copier_.route_of(request) : sends_[request].route;
        errors_.count(traits_.device, status, &routes_[route].gid);
        const Status verdict = diagnose(status).verdict;
        if (verdict == Status::ok || (is_copy && verdict != Status::peer_died)) return;
        routes_.fail(route, verdict);
    }

    // The queue pair is declared after all that its requests refer to, so that it is destroyed first.
    std::shared_ptr<const verbs::Context> context_;
    Plan plan_;
    Routes routes_;
    verbs::RegisteredPool send_packets_;
    verbs::RegisteredPool receive_packets_;
    verbs::Registrations registrations_;
    Copier copier_;
    std::vector<Send> sends_;  ///< By request.
    QueuePair queue_pair_;
    Path path_;

    QueuePairAddress address_;
    Traits traits_;
    verbs::Channel* channel_;  ///< Null if there are no interrupts.
    std::uint32_t repost_at_;
    ImmediateSources immediates_;
    bool has_caught_up_ = true;  ///< The completion queue has been empty since the latest connect().

    Watchdog watchdog_;
    bool is_dead_ = false;  ///< The queue pair is destroyed, so every poll has to be a review.
    RequestId abandoned_ = 0;
    std::uint32_t polls_until_review_ = polls_per_review;

    std::size_t spent_count_ = 0;
    std::vector<RequestId> spent_;  ///< The first `spent_count_` entries are receives to repost.
    EventBatch<Incoming> received_;
    EventBatch<SendResult> sent_;
    EventBatch<RdmaResult> copied_;
    std::uint32_t consumed_since_failure_ = 0;

    Duration sleep_ = shortest_sleep;
    std::uint64_t requests_at_sleep_ = 0;
    std::uint64_t requests_ = 0;
    std::uint64_t failed_requests_ = 0;
    std::uint64_t sends_in_place_ = 0;
    std::uint64_t immediates_received_ = 0;
    ErrorCounts errors_;
};

}  // namespace

std::unique_ptr<Link> open_link(const verbs::Adapter& adapter, const Options& options) {
    auto context = verbs::Context::share(adapter);
    const Plan plan = make_plan(*context, options);
    if (plan.path == DataPath::direct) return std::make_unique<EfaLink<DirectPath>>(std::move(context), plan);
    return std::make_unique<EfaLink<VerbsPath>>(std::move(context), plan);
}

}  // namespace braid::driver::efa
