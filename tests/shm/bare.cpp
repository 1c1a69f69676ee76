#include "tests/shm/bare.hpp"

#include <poll.h>

namespace braid::driver::rig {

using namespace std::chrono_literals;

Bare::Bare() : Side{.link = open_on(0, "shm")} {}

Bare::Bare(Host& host) : Bare() {
    route = connect(host.exchange(traits().locator)[1 - host.index()]);
    host.barrier();
}

Route Bare::connect(const Locator& to) const {
    Route made = 0;
    const Status status = link->connect(to, 7, made);
    if (status != Status::ok) throw std::runtime_error("connect: status " + std::to_string(int(status)));
    return made;
}

bool Bare::offer(const Payload& payload) const {
    const Outgoing datagram{.body = payload};
    return link->send(route, {&datagram, 1}) == 1;
}

void Bare::poll(int times) {
    for (int i = 0; i < times; ++i) Side::poll();
}

void Bare::until(const std::function<bool()>& done, test::Where where) {
    const auto events = [this] { return received.size() + copied.size() + failed.size(); };
    const auto deadline = test::Clock::now() + test::patience();
    while (!done()) {
        const std::size_t before = events();
        poll();
        if (events() != before) continue;
        const Duration limit = std::min<Duration>(link->arm(), test::patience());
        poll();
        if (events() != before || done()) continue;
        pollfd sleeper{.fd = link->descriptor(), .events = POLLIN};
        ::poll(&sleeper, 1, std::chrono::ceil<std::chrono::milliseconds>(limit).count());
        if (test::Clock::now() > deadline) {
            throw std::runtime_error("waited in vain at line " + std::to_string(where.line()));
        }
    }
}

void Bare::settle() {
    const auto end = test::Clock::now() + 30ms;
    while (test::Clock::now() < end) poll(100);
    poll(100);
}

RemoteSpot Bare::expose(Bytes buffer, Access access, Window& window) const {
    window = rdma().expose(route, buffer, access).value();
    return {window.key, reinterpret_cast<std::uintptr_t>(buffer.data())};
}

Status Bare::copy(Access access, Bytes local, RemoteSpot remote, std::uint64_t cookie) const {
    return access == Access::read ? rdma().read(route, local, remote, cookie)
                                  : rdma().write(route, local, remote, cookie);
}

}  // namespace braid::driver::rig
