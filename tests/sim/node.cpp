#include "tests/sim/node.hpp"

#include <algorithm>
#include <utility>

#include "datapath/progress/platform.hpp"

namespace braid::sim {

class Node::Platform final : public progress::Platform {
public:
    explicit Platform(Node& node) : node_(node), random_(node.world_.random().next()) {}

    Time now() noexcept override { return node_.world_.now(); }
    std::uint64_t random() noexcept override { return random_.next(); }
    std::uint64_t host_id() override { return node_.options_.host.value_or(1'000'000 + node_.station_); }
    void sleep(std::span<pollfd> /*descriptors*/, Time deadline) noexcept override { node_.sleep(deadline); }
    Duration spin_time() const noexcept override { return Duration::zero(); }
    bool needs_keeper_thread() const noexcept override { return false; }

    /// It moves in ticks, like the kernel's.
    Time coarse_now() noexcept override { return now() - now().time_since_epoch() % 4ms; }

    std::vector<std::unique_ptr<driver::Link>> open_links(const driver::LinkRequest& request) override {
        std::vector<std::unique_ptr<driver::Link>> links;
        for (Fabric* fabric : node_.fabrics_) {
            LinkOwner& owner = node_;
            auto link = std::make_unique<Link>(*fabric, owner, node_.station_, node_.options_.mtu,
                                               request.incarnation);
            node_.links_.push_back(link.get());
            links.push_back(std::move(link));
        }
        return links;
    }

private:
    Node& node_;
    Random random_;
};

Node::Node(World& world, std::vector<Fabric*> fabrics, Station station, NodeOptions options)
    : world_(world),
      fabrics_(std::move(fabrics)),
      station_(station),
      options_(std::move(options)),
      agenda_(world),
      process_{world},
      state_(make_domain()),
      domain_(state_),
      table_(domain_),
      queue_(domain_),
      counter_(domain_),
      receive_counter_(domain_) {
    if (options_.counts) {
        options_.endpoint.counters = {
            .send = &counter_, .receive = &receive_counter_, .write = &counter_, .read = &counter_};
    }
    endpoint_.emplace(table_, queue_, options_.endpoint);
    address_ = endpoint_->address();
}

Node::~Node() {
    crash();
}

std::shared_ptr<progress::Domain> Node::make_domain() {
    return progress::make_domain(options_.settings, std::make_unique<Platform>(*this));
}

Endpoint& Node::endpoint() {
    poll_soon();
    return *endpoint_;
}

CompletionQueue& Node::queue() {
    poll_soon();
    return queue_;
}

Domain& Node::domain() {
    poll_soon();
    return domain_;
}

std::size_t Node::open_routes() const {
    std::size_t count = 0;
    for (const Link* link : links_) count += link->open_routes();
    return count;
}

void Node::stall(Duration duration) {
    stalled_until_ = std::max(stalled_until_, world_.now() + duration);
}

std::vector<Failure> Node::close(Timeout linger) {
    std::vector<Failure> failures = call([&](Endpoint& closing) { return closing.close(linger); });
    collect();
    open_ = false;
    for (Link* link : links_) link->unplug();
    return failures;
}

void Node::crash() {
    if (!std::exchange(open_, false)) return;
    for (Link* link : links_) link->unplug();
    endpoint_->close(Timeout::zero());
}

void Node::on_link_ready(bool armed) {
    woken_ = woken_ || armed;
    poll_soon();
}

void Node::poll_soon() {
    poll_at(last_poll_ + options_.poll_interval);
}

void Node::poll_at(Time time) {
    time = std::max({time, world_.now(), stalled_until_});
    if (time >= next_poll_ || asleep_ || !open_) return;
    next_poll_ = time;
    agenda_.at(time, [this, time] {
        if (next_poll_ != time) return;
        next_poll_ = never;
        if (is_stalled()) {
            poll_soon();
        } else if (open_ && !asleep_) {
            poll();
        }
    });
}

void Node::poll() {
    last_poll_ = world_.now();
    ++polls_;
    ++idle_polls_;
    collect();

    if (std::ranges::any_of(links_, &Link::has_events)) return poll_soon();
    const Time deadline = progress::next_deadline(*state_);
    if (deadline > world_.now()) return poll_at(std::max(deadline, last_poll_ + options_.poll_interval));
    // It has work that a link refuses. The link will signal, so there is no need to spin at full speed.
    constexpr std::uint32_t max_doublings = 12;
    poll_at(world_.now() + options_.poll_interval * (1 << std::min(idle_polls_ / 4, max_doublings)));
}

std::size_t Node::take_completions(std::span<Completion> out) {
    const ProcessScope scope(&process_);
    if (!options_.takes_failures_apart) return queue_.poll(out);
    std::size_t count = 0;
    while (count < out.size()) {
        const CompletionQueue::Batch batch = queue_.poll_until_failure(out.subspan(count));
        count += batch.count;
        if (!batch.failure_is_next || count == out.size()) break;
        out[count++] = queue_.take_failure()->completion;
    }
    return count;
}

void Node::collect() {
    std::array<Completion, 32> batch;
    for (std::size_t count = batch.size(); count == batch.size();) {
        count = take_completions(batch);
        for (const Completion& completion : std::span(batch).first(count)) {
            if (on_completion) {
                on_completion(completion);
            } else {
                completions.push_back(completion);
            }
        }
    }
}

// Only an armed link ends a sleep early.
void Node::sleep(Time deadline) {
    const OutsideProcess outside;
    check(woken_ || std::ranges::all_of(links_, &Link::is_armed),
          "station {} sleeps on a link that is not armed", station_);
    asleep_ = true;
    world_.run_for(std::max(options_.poll_interval, stalled_until_ - world_.now()));
    if (deadline > world_.now()) {
        world_.run_until([this] { return woken_; }, deadline == never ? forever : deadline - world_.now());
    }
    woken_ = false;
    asleep_ = false;
    poll_soon();
}

}  // namespace braid::sim
