#include "driver/shm/driver.hpp"

#include <cstring>
#include <utility>

#include "driver/log.hpp"
#include "driver/shm/attach.hpp"

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// How long to sleep on something that may end without a word.
constexpr Duration retry_time = 10ms;

class ShmLink final : public Link, private Inbox::Observer {
public:
    explicit ShmLink(std::uint64_t incarnation)
        : inbox_(incarnation, watch_, *this),
          outbox_(incarnation, watch_, inbox_),
          attach_(watch_, inbox_, outbox_),
          traits_{.device = "shm",
                  .locator = shm_locator(incarnation),
                  .reliability = Reliability::local,
                  .mtu = mtu,
                  .max_window = bulk_size} {}

    const Traits& traits() const noexcept override { return traits_; }
    int descriptor() const noexcept override { return watch_.descriptor(); }
    Rdma* rdma() noexcept override { return &attach_; }

    Status connect(const Locator& remote, std::uint32_t owner, Route& route) noexcept override {
        std::uint64_t peer = 0;
        std::memcpy(&peer, remote.bytes.data(), sizeof peer);
        if (peer == 0 || remote != shm_locator(peer)) return Status::unreachable;
        try {
            return outbox_.connect(peer, owner, route);
        } catch (const std::bad_alloc&) {
            return Status::out_of_memory;
        }
    }

    void disconnect(Route route) noexcept override {
        attach_.cut_short(route);
        outbox_.disconnect(route);
    }

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        Outbound& outbound = outbox_.behind(route);
        std::size_t count = 0;
        while (count < batch.size() && outbound.ring.push(batch[count])) {
            // The receiver can start on the first while the rest are copied.
            if (++count == 1 && batch.size() > 1 && batch[0].body.size() > inline_size) outbound.notify();
        }
        if (count != 0) outbound.notify();
        if (outbound.ring.is_corrupt() && outbound.failure == Status::ok) {
            logf(LogLevel::error,
                 "shm: the ring to {:016x} holds garbage; look for a stray write in either process",
                 outbound.peer);
            outbound.report_corruption();
            outbox_.fail(outbound, Status::protocol_error);
        }
        return count;
    }

    std::byte* reserve(Route route, std::size_t size) noexcept override {
        return outbox_.behind(route).ring.reserve(size);
    }

    void commit(Route route, std::size_t size) noexcept override {
        Outbound& outbound = outbox_.behind(route);
        outbound.ring.commit(size);
        const bool is_streaming = std::exchange(reply_slot_, outbound.ring.next_slot()) != nullptr;
        if (is_streaming) outbound.ring.prefetch_ahead();
        outbound.notify();
    }

    Events poll() noexcept override {
        if (!watch_.is_quiet()) [[unlikely]]
            return poll_thoroughly();
        const std::span<const Incoming> received = inbox_.gather();
        // A lone datagram after a send is likely to be answered. The peer polls the slot for that, and taking
        // its line back takes about as long as the program needs to reply.
        if (received.size() == 1 && reply_slot_ != nullptr)
            prefetch_for_writing(std::exchange(reply_slot_, nullptr));
        return {.received = received};
    }

    Duration arm() noexcept override {
        read_sockets();
        watch_.arm();
        const Duration limit = inbox_.arm();
        return attach_.is_idle() && !inbox_.is_starved() ? limit : std::min(limit, retry_time);
    }

    std::map<std::string, std::uint64_t> counters() const override {
        std::map<std::string, std::uint64_t> counters{{"aio", watch_.has_tripwire()}};
        inbox_.count(counters);
        outbox_.count(counters);
        attach_.count(counters);
        return counters;
    }

private:
    [[gnu::noinline]] Events poll_thoroughly() {
        watch_.stand_down();
        read_sockets();
        Events events;
        if (!attach_.is_idle()) events.copied = attach_.advance();
        events.received = inbox_.gather();
        events.failed = outbox_.take_failures();

        // A caller that finds something arms again before it sleeps.
        if (watch_.is_armed() && !events.empty()) {
            watch_.disarm();
            inbox_.disarm();
        }
        if (attach_.can_advance() || outbox_.has_failures()) watch_.request_poll();
        if (!attach_.is_idle() || inbox_.is_starved()) watch_.stay_alert();
        return events;
    }

    void read_sockets() {
        for (const Source source : watch_.take_ready()) {
            switch (source.kind) {
            case Source::Kind::request: break;
            case Source::Kind::listener: inbox_.admit(); break;
            case Source::Kind::inbound: inbox_.read_notes(source.id); break;
            case Source::Kind::outbound: outbox_.read_notes(source.id); break;
            }
        }
        inbox_.retry_if_starved();
    }

    void on_return(std::uint64_t peer, const Return& returned) override {
        attach_.help(peer, returned);
        watch_.request_poll();
    }

    void on_corruption(std::uint64_t peer) override {
        if (Outbound* outbound = outbox_.to_peer(peer)) outbox_.fail(*outbound, Status::protocol_error);
    }

    Watch watch_;
    Inbox inbox_;
    Outbox outbox_;
    Attach attach_;
    Traits traits_;
    const Slot* reply_slot_ = nullptr;  ///< Behind the latest send. Only ever prefetched: it may be gone.
};

class ShmDriver final : public Driver {
public:
    std::string_view kind() const override { return "shm"; }

    std::vector<Device> discover() const override {
        return {
            {.name = "shm", .detail = "memfd rings; cross-memory attach where it is allowed", .mtu = mtu}};
    }

    std::unique_ptr<Link> open(const DeviceSpec& /*spec*/, const LinkRequest& request) const override {
        return std::make_unique<ShmLink>(request.incarnation);
    }
};

}  // namespace

const Driver& driver() {
    static const ShmDriver instance;
    return instance;
}

}  // namespace braid::driver::shm
