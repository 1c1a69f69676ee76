// One queue pair as a Link. It is compiled once for each data path, so neither pays for the other.

#include "efa/link.hpp"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "driver/log.hpp"
#include "efa/copier.hpp"
#include "efa/direct_path.hpp"
#include "efa/queue_pair.hpp"
#include "efa/verbs_path.hpp"

namespace braid::driver::efa {
namespace {

using namespace std::chrono_literals;

/// Receive buffers go back this many at a time, since each repost costs a doorbell.
constexpr std::uint32_t repost_batch = 32;

/// On a device without interrupts, the sleep time grows between these bounds while the link is idle.
constexpr Duration shortest_sleep = 20us;
constexpr Duration longest_sleep = 5ms;

/// How long a link that is being destroyed waits for its last datagrams to leave.
constexpr Duration linger = 100ms;

/// What one poll has found of one kind.
template <class Event>
class EventBatch {
public:
    void clear() { count_ = 0; }
    bool empty() const { return count_ == 0; }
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
    };
}

template <class Path>
class EfaLink final : public Link {
public:
    EfaLink(std::shared_ptr<const verbs::Context> context, const Plan& plan)
        : context_(std::move(context)),
          plan_(plan),
          routes_(*context_),
          send_packets_(*context_, plan.sends, plan.mtu),
          receive_packets_(*context_, plan.receives, plan.receive_prefix + plan.mtu),
          copier_(context_, plan, routes_, std::bind_front(&EfaLink::post_copy, this)),
          queue_pair_(*context_, plan),
          path_(*context_, queue_pair_.get()),
          address_{std::to_array(plan.gid.raw), queue_pair_.key(), queue_pair_.number(),
                   context_->adapter().rank},
          traits_(traits_of(*context_, plan, address_)),
          channel_(path_.can_arm() ? queue_pair_.channel() : nullptr),
          repost_at_(std::clamp(plan.receives / 8, 1U, repost_batch)),
          sends_(plan.sends),
          spent_(plan.receives) {
        std::iota(spent_.begin(), spent_.end(), 0);
        path_.post_receives(spent_, receive_packets_);
    }

    // Destroying a queue pair drops what it has not sent, such as the packet that closes a connection.
    ~EfaLink() override {
        if (context_->inherited()) return;
        const Time deadline = std::chrono::steady_clock::now() + linger;
        while (send_packets_.available() < plan_.sends && std::chrono::steady_clock::now() < deadline) {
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
        return address ? routes_.connect(*address, owner, route) : Status::invalid_argument;
    }

    void disconnect(Route route) noexcept override { routes_.disconnect(route); }

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        Routes::Entry& peer = routes_[route];
        std::size_t taken = 0;
        for (const Outgoing& datagram : batch) {
            // Sends to a silent peer hold their packets until the device times out. So a route may hold
            // only as many packets as remain free for the others.
            if (peer.requests >= send_packets_.available()) [[unlikely]]
                break;
            ++peer.requests;
            ++taken;
            const auto request = static_cast<RequestId>(send_packets_.take());
            sends_[request] = {datagram.cookie, route};
            post_datagram(request, peer.destination, datagram);
        }
        if (taken != 0) path_.flush();
        requests_ += taken;
        return taken;
    }

    Events poll() noexcept override {
        const bool has_work = spent_count_ >= repost_at_ || routes_.has_failures();
        if (has_work || path_.may_have_completions()) return collect();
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
        if (channel_ != nullptr) path_.arm(channel_->drain());
        if (routes_.has_failures()) return Duration::zero();
        if (channel_ != nullptr) return forever;
        if (std::exchange(requests_at_sleep_, requests_) != requests_) sleep_ = shortest_sleep;
        return std::exchange(sleep_, std::min(sleep_ * 3 / 2, longest_sleep));
    }

    int descriptor() const noexcept override { return channel_ != nullptr ? channel_->descriptor() : -1; }

    Rdma* rdma() noexcept override { return plan_.copies != 0 ? &copier_ : nullptr; }

    std::map<std::string, std::uint64_t> counters() const override {
        std::map<std::string, std::uint64_t> counters = {
            {Path::requests_counter, requests_},
            {"address_handles", routes_.address_handles()},
        };
        if (plan_.copies != 0) copier_.add_counters(counters);
        for (std::size_t status = 0; status < errors_.size(); ++status) {
            if (errors_[status] == 0) continue;
            counters[std::string(diagnose(static_cast<VendorStatus>(status)).counter)] += errors_[status];
        }
        return counters;
    }

private:
    struct Send {
        std::uint64_t cookie = 0;
        Route route = 0;
    };

    void post_datagram(RequestId request, const Destination& to, const Outgoing& datagram) {
        const std::size_t size = datagram.head.size() + datagram.body.size();
        if (size <= plan_.inline_size) {
            path_.send_inline(request, to, datagram.head, datagram.body);
            return;
        }
        const Bytes packet = send_packets_.packet(request).first(size);
        copy_bytes(packet.data(), datagram.head, datagram.body);
        path_.send(request, to, segment_of(packet, send_packets_.local_key()));
    }

    void post_copy(RequestId request, const Destination& to, Operation operation, const Segment& here,
                   const Segment& there) {
        path_.copy(request, to, operation, here, there);
        path_.flush();
        ++requests_;
    }

    // Kept apart, so that an idle poll saves no registers.
    [[gnu::noinline]] Events collect() {
        if (spent_count_ >= repost_at_) {
            path_.post_receives({spent_.data(), std::exchange(spent_count_, 0)}, receive_packets_);
        }
        received_.clear();
        sent_.clear();
        copied_.clear();
        // Sends without a cookie give no event. Read on, since the caller may sleep on an empty result.
        std::uint32_t count = 0;
        do {
            count = path_.poll([this](const Completion& completion) { finish(completion); });
            if (count != 0) sleep_ = shortest_sleep;
        } while (count == max_completions_per_poll && received_.empty() && sent_.empty() && copied_.empty());

        const auto failed = routes_.has_failures() ? due_failures(count) : std::span<const RouteFailure>{};
        return {received_.all(), sent_.all(), copied_.all(), failed};
    }

    // A failure must follow all that its peer had sent, and some devices complete sends and receives on
    // separate rings. So it waits until the queue has been empty, or has been read all the way round.
    [[gnu::cold]] std::span<const RouteFailure> due_failures(std::uint32_t just_consumed) {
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
            count_status(completion.status, nullptr);
            if (completion.status == VendorStatus::flushed) return;  // It would come straight back.
        }
        spent_[spent_count_++] = completion.request;
    }

    void finish_request(const Completion& completion) {
        const bool succeeded = completion.status == VendorStatus::ok;
        if (!succeeded) [[unlikely]]
            on_failed_request(completion.request, completion.status);
        if (copier_.owns(completion.request)) [[unlikely]] {
            copied_.add(copier_.finish(completion.request, succeeded));
            return;
        }
        const Send& send = sends_[completion.request];
        if (routes_.finish(send.route) && send.cookie != 0 && plan_.mode == Mode::srd) {
            sent_.add({send.cookie, succeeded});
        }
        send_packets_.give_back(completion.request);
    }

    // The bytes of a failed copy are sent as datagrams, which may well work, unless the peer is gone.
    [[gnu::cold]] void on_failed_request(RequestId request, VendorStatus status) {
        const bool is_copy = copier_.owns(request);
        const Route route = is_copy ? copier_.route_of(request) : sends_[request].route;
        count_status(status, &routes_[route]);
        const Status verdict = diagnose(status).verdict;
        if (verdict == Status::ok || (is_copy && verdict != Status::peer_died)) return;
        routes_.fail(route, verdict);
    }

    /// Counts a status, and explains it the first time.
    [[gnu::cold]] void count_status(VendorStatus status, const Routes::Entry* peer) {
        const auto number = static_cast<std::uint8_t>(status);
        if (errors_[number]++ != 0) return;
        const Diagnosis diagnosis = diagnose(status);
        logf(diagnosis.level, "{}: status {} on {}: {}; {}", traits_.device, number,
             peer != nullptr ? "a request to " + verbs::to_string(peer->gid) : "a receive", diagnosis.cause,
             diagnosis.remedy);
    }

    // The queue pair is declared after all that its requests refer to, so that it is destroyed first.
    std::shared_ptr<const verbs::Context> context_;
    Plan plan_;
    Routes routes_;
    verbs::RegisteredPool send_packets_;
    verbs::RegisteredPool receive_packets_;
    Copier copier_;
    QueuePair queue_pair_;
    Path path_;

    QueuePairAddress address_;
    Traits traits_;
    verbs::Channel* channel_;  ///< Null if there are no interrupts.
    std::uint32_t repost_at_;
    std::vector<Send> sends_;  ///< By request.

    std::size_t spent_count_ = 0;
    std::vector<RequestId> spent_;  ///< The first so many receives are to be posted.
    EventBatch<Incoming> received_;
    EventBatch<SendResult> sent_;
    EventBatch<RdmaResult> copied_;
    std::uint32_t consumed_since_failure_ = 0;

    Duration sleep_ = shortest_sleep;
    std::uint64_t requests_at_sleep_ = 0;
    std::uint64_t requests_ = 0;
    std::array<std::uint64_t, 256> errors_{};  ///< By VendorStatus.
};

}  // namespace

std::unique_ptr<Link> open_link(const verbs::Adapter& adapter, const Options& options) {
    auto context = verbs::Context::share(adapter);
    const Plan plan = make_plan(*context, options);
    if (plan.path == DataPath::direct) return std::make_unique<EfaLink<DirectPath>>(std::move(context), plan);
    return std::make_unique<EfaLink<VerbsPath>>(std::move(context), plan);
}

}  // namespace braid::driver::efa
