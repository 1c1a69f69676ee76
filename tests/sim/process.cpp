#include "tests/sim/process.hpp"

#include <algorithm>
#include <utility>

#include "datapath/progress/platform.hpp"
#include "tests/sim/link.hpp"
#include "tests/sim/local_transport.hpp"
#include "tests/sim/node.hpp"

namespace braid::sim {

class Process::Platform final : public progress::Platform {
public:
    explicit Platform(Process& process) : process_(process), random_(process.world_.random().next()) {}

    Time now() noexcept override { return process_.world_.now(); }
    std::uint64_t random() noexcept override { return random_.next(); }
    std::uint64_t host_id() override {
        return process_.options_.host.value_or(1'000'000 + process_.station_);
    }
    void sleep(std::span<pollfd> /*descriptors*/, Time deadline) noexcept override {
        process_.sleep(deadline);
    }
    Duration spin_time() const noexcept override { return Duration::zero(); }
    bool needs_progress_thread() const noexcept override { return false; }

    /// It moves in ticks, like the kernel's.
    Time coarse_now() noexcept override { return now() - now().time_since_epoch() % 4ms; }

    driver::Selection select_devices(const std::optional<driver::Locator>& /*listen*/,
                                     std::uint64_t /*incarnation*/) override {
        driver::Selection selection;
        for (Fabric* fabric : process_.fabrics_) {
            if (fabric->options().kind == FabricKind::local) {
                selection.open_local = [this, fabric](std::uint64_t id) {
                    return open<LocalTransport>(*fabric, id);
                };
            } else {
                const auto open_link = [this, fabric](const driver::LinkRequest& /*request*/) {
                    return open<Link>(*fabric, process_.options_.mtu);
                };
                selection.links.push_back({std::to_string(selection.links.size()), open_link});
            }
        }
        return selection;
    }

private:
    template <class Kind, class Argument>
    std::unique_ptr<Kind> open(Fabric& fabric, Argument argument) {
        AttachmentOwner& owner = process_;
        auto opened = std::make_unique<Kind>(fabric, owner, process_.station_, argument);
        process_.attachments_.push_back(opened.get());
        return opened;
    }

    Process& process_;
    Random random_;
};

Process::Process(World& world, std::vector<Fabric*> fabrics, Station station, NodeOptions options)
    : world_(world),
      fabrics_(std::move(fabrics)),
      station_(station),
      options_(std::move(options)),
      agenda_(world),
      state_{world},
      domain_state_(make_domain()),
      domain_(domain_state_) {}

std::shared_ptr<progress::Domain> Process::make_domain() {
    return progress::make_domain(domain_settings(options_.settings), std::make_unique<Platform>(*this));
}

std::size_t Process::open_routes() const {
    std::size_t count = 0;
    for (const Attachment* attachment : attachments_) count += attachment->open_routes();
    return count;
}

void Process::remove(Node& node) {
    std::erase(nodes_, &node);
    if (nodes_.empty()) unplug();
}

void Process::unplug() {
    for (Attachment* attachment : attachments_) attachment->unplug();
}

void Process::stall(Duration duration) {
    stalled_until_ = std::max(stalled_until_, world_.now() + duration);
}

void Process::on_ready(bool armed) {
    woken_ = woken_ || armed;
    poll_soon();
}

Time Process::deadline() const {
    return progress::next_deadline(*domain_state_);
}

void Process::poll_soon() {
    poll_at(last_poll_ + options_.poll_interval);
}

void Process::poll_at(Time time) {
    time = std::max({time, world_.now(), stalled_until_});
    if (time >= next_poll_ || asleep_ || nodes_.empty()) return;
    next_poll_ = time;
    agenda_.at(time, [this, time] {
        if (next_poll_ != time) return;
        next_poll_ = never;
        if (is_stalled()) {
            poll_soon();
        } else if (!nodes_.empty() && !asleep_) {
            poll();
        }
    });
}

void Process::poll() {
    last_poll_ = world_.now();
    ++polls_;
    ++idle_polls_;
    // Each collect() polls the whole domain, which may complete operations of a node that has had its turn.
    for (Node* node : nodes_) node->collect();
    if (nodes_.size() > 1 && idle_polls_ == 0) return poll_soon();

    const Time due = std::ranges::any_of(attachments_, &Attachment::has_events) ? world_.now() : deadline();
    if (due > world_.now()) return poll_at(std::max(due, last_poll_ + options_.poll_interval));
    // Polls that achieve nothing, because a link refuses or memory is short, need not spin at full speed.
    constexpr std::uint32_t max_doublings = 12;
    poll_at(world_.now() + options_.poll_interval * (1 << std::min(idle_polls_ / 4, max_doublings)));
}

// Only an armed link ends a sleep early.
void Process::sleep(Time deadline) {
    const OutsideProcess outside;
    const bool is_a_nap = deadline <= world_.now() + 1ms;
    check(woken_ || is_a_nap || std::ranges::all_of(attachments_, &Attachment::is_armed),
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
