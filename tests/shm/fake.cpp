#include "tests/shm/fake.hpp"

#include <poll.h>

#include <cstring>
#include <random>
#include <thread>

#include "driver/shm/driver.hpp"

namespace braid::test {
namespace {

using driver::Address;
using std::chrono::steady_clock;

constexpr std::size_t largest_frame = (16 << 10) + 160;

struct [[gnu::packed]] Head {
    std::uint32_t number;
    std::uint32_t serial;
    std::uint16_t size;
    std::uint8_t unused;
};
static_assert(sizeof(Head) == FakeHandler::head_size);

std::uint64_t random_number() {
    std::random_device source;
    return std::uint64_t{source()} << 32 | source();
}

ConstBytes body_of(std::uint32_t number, std::size_t frame_size) {
    static const std::vector<std::byte> noise = [] {
        std::vector<std::byte> bytes(largest_frame + 251);
        std::minstd_rand generator(1);
        for (std::byte& byte : bytes) byte = static_cast<std::byte>(generator() >> 8);
        return bytes;
    }();
    return ConstBytes(noise).subspan(number % 251, frame_size - sizeof(Head));
}

Address address_of(std::uint64_t incarnation, std::uint64_t host) {
    return {.home = driver::shm_locator(incarnation), .incarnation = incarnation, .host = host};
}

}  // namespace

FakeHandler::FakeHandler(FakeEndpoint& endpoint, const Address& remote)
    : peer(remote), serial(endpoint.handlers.size() + 1), endpoint_(endpoint) {}

bool FakeHandler::try_send(std::size_t size, std::uint8_t flags) {
    if (connection == nullptr) return false;
    driver::Frame frame{.head_size = head_size, .flags = flags, .body = body_of(sent, size)};
    const Head head{sent, serial, static_cast<std::uint16_t>(size), 0};
    std::memcpy(frame.head.data(), &head, sizeof head);
    if (!connection->send(frame)) return false;
    ++sent;
    if (connection->acknowledged != connection->sent) unacknowledged_.push_back(connection->sent);
    return true;
}

void FakeHandler::send_now(std::uint32_t count, std::size_t size) {
    for (std::uint32_t i = 0; i < count; ++i) {
        ASSERT_TRUE(try_send(size)) << i;
        ASSERT_EQ(acknowledged(), sent);
    }
}

void FakeHandler::send(std::uint32_t count, std::size_t size) {
    for (std::uint32_t i = 0; i < count; ++i) {
        while (!try_send(size)) {
            ASSERT_FALSE(is_closed()) << static_cast<int>(cause);
            const std::size_t calls = progress_calls;
            endpoint_.domain.sleep_until([&] { return progress_calls != calls || is_closed(); });
        }
    }
}

std::uint32_t FakeHandler::acknowledged() {
    while (connection != nullptr && !unacknowledged_.empty() &&
           driver::has_reached(connection->acknowledged, unacknowledged_.front())) {
        unacknowledged_.pop_front();
    }
    return sent - unacknowledged_.size();
}

std::size_t FakeHandler::on_frames(ConstBytes frames) noexcept {
    EXPECT_TRUE(endpoint_.domain.is_polling && is_established && !is_closed());
    const std::size_t taken = std::min(frames.size(), bytes_allowed);
    bytes_allowed -= taken;
    if (taken == frames.size() && partial_.empty()) {
        check(frames);
        return taken;
    }
    partial_.insert(partial_.end(), frames.begin(), frames.begin() + taken);
    if (taken == frames.size()) check(std::exchange(partial_, {}));
    return taken;
}

void FakeHandler::check(ConstBytes frame) {
    Head head{};
    ASSERT_GE(frame.size(), sizeof head);
    std::memcpy(&head, frame.data(), sizeof head);
    if (received == 0) peer_serial = head.serial;
    ASSERT_EQ(+head.serial, peer_serial) << "a frame of another connection";
    ASSERT_EQ(+head.number, received);
    ASSERT_EQ(+head.size, frame.size());
    const ConstBytes body = body_of(received, frame.size());
    ASSERT_EQ(std::memcmp(frame.data() + sizeof head, body.data(), body.size()), 0) << received;
    ++received;
    if (after_frame) after_frame();
}

void FakeHandler::on_progress() noexcept {
    EXPECT_TRUE(endpoint_.domain.is_polling && !is_closed());
    ++progress_calls;
    acknowledged();
}

void FakeHandler::on_established(const Address& remote) noexcept {
    EXPECT_TRUE(endpoint_.domain.is_polling && !is_established && !is_closed());
    EXPECT_TRUE(remote == peer);
    is_established = true;
}

void FakeHandler::on_closed(Status why) noexcept {
    EXPECT_TRUE(endpoint_.domain.is_polling && !is_closed() && why != Status::ok);
    cause = why;
    connection = nullptr;
}

FakeDomain::FakeDomain()
    : id((random_number() | 1 << 24) & driver::local_transport_mask),
      transport(driver::shm::driver().open_local(id)) {}

bool FakeDomain::poll() {
    is_polling = true;
    const bool found = transport->poll();
    is_polling = false;
    return found;
}

void FakeDomain::poll_until(const std::function<bool()>& condition) {
    poll_all_until({this}, condition);
}

void FakeDomain::poll_for(Duration time) {
    const Time end = steady_clock::now() + time;
    poll_until([&] { return steady_clock::now() >= end; });
    while (poll()) continue;
}

void FakeDomain::sleep_until(const std::function<bool()>& condition) {
    while (!condition()) {
        if (poll()) continue;
        transport->arm();
        if (poll() || condition()) continue;
        wakes_within(std::min<Duration>(transport->deadline() - steady_clock::now(), std::chrono::hours(1)));
    }
}

void FakeDomain::arm() {
    do {
        transport->arm();
    } while (poll());
}

bool FakeDomain::wakes_within(Duration time) const {
    std::vector<int> descriptors;
    transport->list_descriptors(descriptors);
    pollfd entry{.fd = descriptors.at(0), .events = POLLIN};
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(std::max(time, Duration{}));
    return ::poll(&entry, 1, static_cast<int>(wait.count())) == 1;
}

FakeEndpoint::FakeEndpoint(FakeDomain& owner, std::uint64_t host)
    : domain(owner),
      address(address_of(owner.id + ++owner.endpoints_made, host)),
      connector(owner.transport->attach(address, *this)) {}

FakeEndpoint::~FakeEndpoint() {
    connector->stop_accepting();
    for (FakeHandler& handler : handlers) {
        if (handler.connection != nullptr) handler.connection->drop();
    }
}

FakeHandler* FakeEndpoint::open_handler(const Address& peer) {
    for (FakeHandler& handler : handlers) {
        if (handler.connection != nullptr && handler.peer == peer) return &handler;
    }
    return nullptr;
}

FakeHandler& FakeEndpoint::connect(const Address& peer) {
    if (FakeHandler* handler = open_handler(peer)) return *handler;
    FakeHandler& handler = handlers.emplace_back(*this, peer);
    handler.connection = connector->connect(peer, handler);
    if (handler.connection == nullptr) throw std::bad_alloc();
    return handler;
}

FakeHandler& FakeEndpoint::await_connection(std::size_t index) {
    domain.sleep_until([&] { return handlers.size() > index; });
    return handlers[index];
}

driver::Connection* FakeEndpoint::connection_with(const Address& peer) noexcept {
    const FakeHandler* handler = open_handler(peer);
    return handler == nullptr ? nullptr : handler->connection;
}

driver::ConnectionHandler* FakeEndpoint::accept(const Address& peer,
                                                driver::Connection& connection) noexcept {
    EXPECT_TRUE(domain.is_polling);
    if (!accepts || open_handler(peer) != nullptr) return nullptr;
    FakeHandler& handler = handlers.emplace_back(*this, peer);
    handler.connection = &connection;
    return &handler;
}

void FakeEndpoint::on_datagram(ConstBytes bytes) noexcept {
    datagrams.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

std::uint32_t FakeEndpoint::received() const {
    std::uint32_t total = 0;
    for (const FakeHandler& handler : handlers) total += handler.received;
    return total;
}

LinkStatistics FakeEndpoint::statistics() const {
    Statistics all;
    connector->add_to(all);
    return all.links.at(0);
}

FakeHandler& Rank::meet(int host) {
    FakeHandler& handler = to(host);
    handler.send();
    sleep_until([&] { return handler.received != 0; });
    return handler;
}

RdmaUser::RdmaUser(FakeHandler& handler) {
    EXPECT_EQ(handler.connection->rdma_rails({&rail_, 1}).size(), 1U);
}

driver::RemoteSpot RdmaUser::expose(Bytes buffer, driver::Access access, driver::Window& window) const {
    window = rail_.rdma->expose(rail_.route, {buffer}, access).value();
    return {window.key, reinterpret_cast<std::uintptr_t>(buffer.data())};
}

bool RdmaUser::revoke(const driver::Window& window) {
    return rail_.rdma->revoke(window, driver::Revocation::aborted, next_cookie());
}

Status RdmaUser::copy(driver::Access access, Bytes local, driver::RemoteSpot remote) {
    if (access == driver::Access::read) return rail_.rdma->read(rail_.route, {local}, remote, next_cookie());
    return rail_.rdma->write(rail_.route, {local}, remote, next_cookie());
}

void poll_all_until(std::initializer_list<FakeDomain*> domains, const std::function<bool()>& condition) {
    for (unsigned empty_rounds = 0; !condition();) {
        bool found = false;
        for (FakeDomain* domain : domains) found |= domain->poll();
        if (!found && ++empty_rounds % 256 == 0) std::this_thread::yield();
    }
}

}  // namespace braid::test
