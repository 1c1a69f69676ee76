#include "tests/fuzz/mock_platform.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace braid::fuzz {

void LinkState::set_conditions(std::uint8_t bits) {
    congested = (bits & marks) != 0;
    is_full = (bits & full) != 0;
    is_narrow = (bits & narrow) != 0 && !is_reliable();
    copies_wait = (bits & slow_copies) != 0;
    copies_fail = (bits & failing_copies) != 0;
    routes_fail = (bits & broken_routes) == broken_routes;
}

Buffer LinkState::take(std::size_t index, bool was_delivered) {
    Sent packet = std::move(sent[index]);
    sent.erase(sent.begin() + index);
    if (is_reliable() && packet.cookie != 0)
        (was_delivered ? delivered : refused).push_back({.cookie = packet.cookie, .route = packet.route});
    return std::move(packet.bytes);
}

namespace mock {
namespace {

using driver::Access;
using driver::LocalBuffer;
using driver::Route;

/// As a NIC would, so that AddressSanitizer sees whether the buffer is still there.
void touch(Bytes buffer, Access access) {
    if (buffer.empty()) return;
    if (access == Access::write) {
        std::memset(buffer.data(), 0xd0, buffer.size());
    } else {
        static Buffer copy;  // Static, so that the compiler cannot drop the read.
        copy.assign(buffer.begin(), buffer.end());
    }
}

class Link final : public driver::Link, driver::Rdma {
public:
    explicit Link(LinkState& state) : state_(state) {
        // Nothing that an earlier link sent is reported to this one.
        for (LinkState::Sent& packet : state.sent) packet.cookie = 0;
        state.delivered.clear();
        state.refused.clear();
    }
    ~Link() override { require(windows_.empty() && accesses_.empty(), "no RDMA outlives its endpoint"); }

    const driver::Traits& traits() const noexcept override { return state_.traits; }
    int descriptor() const noexcept override { return -1; }
    Rdma* rdma() noexcept override { return state_.rdma.can_read || state_.rdma.can_write ? this : nullptr; }

    Status connect(const driver::Locator& /*remote*/, std::uint32_t owner, Route& route) noexcept override {
        if (state_.is_full) return Status::again;
        route = ++serial_;
        owners_[route] = owner;
        return Status::ok;
    }

    void disconnect(Route route) noexcept override {
        require(owners_.erase(route) == 1, "only an open route is disconnected");
    }

    std::size_t send(Route route, std::span<const driver::Outgoing> batch) noexcept override {
        require(owners_.contains(route), "only an open route is used");
        if (state_.is_full) return 0;
        for (const driver::Outgoing& datagram : batch) {
            require(datagram.head.size() + datagram.body.size() <= traits().mtu, "no packet exceeds the MTU");
            require(datagram.path < traits().paths, "the path exists");
            Buffer bytes(datagram.head.begin(), datagram.head.end());
            bytes.insert(bytes.end(), datagram.body.begin(), datagram.body.end());
            state_.sent.push_back({std::move(bytes), datagram.cookie, route});
        }
        return batch.size();
    }

    driver::Events poll() noexcept override {
        polled_ = std::exchange(state_.arriving, {});
        received_.clear();
        for (Buffer& packet : polled_) {
            packet.shrink_to_fit();  // So that a read past its end shows.
            received_.push_back({packet, state_.congested});
        }
        sent_.clear();
        report(state_.delivered, true);
        report(state_.refused, false);
        copied_.clear();
        if (!state_.copies_wait) end_accesses();
        failed_.clear();
        if (std::exchange(state_.routes_fail, false)) {
            for (const auto& [route, owner] : owners_) failed_.push_back({route, owner});
        }
        return {received_, sent_, copied_, failed_};
    }

    void keep(const driver::Incoming& datagram) noexcept override {
        for (Buffer& packet : polled_) {
            if (packet.data() == datagram.bytes.data()) kept_.push_back(std::exchange(packet, {}));
        }
    }

    void release(const driver::Incoming& datagram) noexcept override {
        std::erase_if(kept_, [&](const Buffer& packet) { return packet.data() == datagram.bytes.data(); });
    }

    Duration arm() noexcept override {
        state_.copies_wait = false;
        return forever;
    }

private:
    /// A buffer that the device may touch until its result has been reported.
    struct Use {
        Bytes buffer;
        Access access = Access::read;
        std::uint64_t cookie = 0;
    };

    void report(std::vector<LinkState::Sent>& packets, bool delivered) {
        for (const LinkState::Sent& packet : std::exchange(packets, {})) {
            if (owners_.contains(packet.route)) sent_.push_back({packet.cookie, delivered});
        }
    }

    void end_accesses() {
        for (const Use& use : std::exchange(accesses_, {})) {
            touch(use.buffer, use.access);
            copied_.push_back({use.cookie, !state_.copies_fail});
        }
    }

    const driver::RdmaTraits& rdma_traits() const noexcept override { return state_.rdma; }

    std::optional<driver::Window> expose(Route route, LocalBuffer buffer, Access access) noexcept override {
        require(owners_.contains(route), "only an open route is used");
        windows_[++serial_] = {buffer.bytes, access};
        return driver::Window{serial_, serial_};
    }

    bool revoke(const driver::Window& window, driver::Revocation why,
                std::uint64_t cookie) noexcept override {
        const auto open = windows_.extract(window.handle);
        require(!open.empty(), "a window is revoked once");
        const Use& use = open.mapped();
        touch(use.buffer, use.access);
        if (why == driver::Revocation::finished || !state_.copies_wait) return true;
        accesses_.push_back({use.buffer, use.access, cookie});
        return false;
    }

    Status read(Route route, LocalBuffer sink, driver::RemoteSpot /*source*/,
                std::uint64_t cookie) noexcept override {
        return start(route, {sink.bytes, Access::write, cookie});
    }

    Status write(Route route, LocalBuffer source, driver::RemoteSpot /*sink*/,
                 std::uint64_t cookie) noexcept override {
        return start(route, {source.bytes, Access::read, cookie});
    }

    Status start(Route route, const Use& use) {
        require(owners_.contains(route), "only an open route is used");
        if (state_.is_full) return Status::again;
        accesses_.push_back(use);
        return Status::ok;
    }

    LinkState& state_;
    std::uint32_t serial_ = 0;
    std::map<Route, std::uint32_t> owners_;
    std::map<std::uint64_t, Use> windows_;
    std::vector<Use> accesses_;

    std::vector<Buffer> polled_;
    std::vector<Buffer> kept_;
    std::vector<driver::Incoming> received_;
    std::vector<driver::SendResult> sent_;
    std::vector<driver::RdmaResult> copied_;
    std::vector<driver::RouteFailure> failed_;
};

class Platform final : public progress::Platform {
public:
    Platform(std::span<LinkState> links, Time& now, std::uint64_t seed)
        : links_(links), now_(now), random_(seed) {}

    Time now() noexcept override { return now_; }
    std::uint64_t random() noexcept override { return random_ += 1 << 25; }
    std::uint64_t host_id() override { return 1; }
    Duration spin_time() const noexcept override { return Duration::zero(); }
    bool needs_progress_thread() const noexcept override { return false; }

    void sleep(std::span<pollfd> /*descriptors*/, Time deadline) noexcept override {
        require(deadline != never, "no call sleeps for ever");
        now_ = std::max(deadline, now_ + std::chrono::milliseconds(1));
    }

    driver::Selection select_devices(const std::optional<driver::Locator>& /*listen*/,
                                     std::uint64_t /*incarnation*/) override {
        driver::Selection selection;
        for (LinkState& state : links_) {
            const auto open = [&state](const driver::LinkRequest&) { return std::make_unique<Link>(state); };
            selection.links.push_back({std::to_string(selection.links.size()), open});
        }
        return selection;
    }

private:
    std::span<LinkState> links_;
    Time& now_;
    std::uint64_t random_;
};

}  // namespace
}  // namespace mock

std::unique_ptr<progress::Platform> mock_platform(std::span<LinkState> links, Time& now, std::uint64_t seed) {
    return std::make_unique<mock::Platform>(links, now, seed);
}

}  // namespace braid::fuzz
