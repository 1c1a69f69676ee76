// Job keys, forks, and endpoints that close or die.

#include <sys/wait.h>

#include <csignal>

#include "tools/launch.hpp"
#include "tools/selftest/side.hpp"

namespace braid::tools::selftest {
namespace {

void job_key(Side& side) {
    Endpoint stranger(side.peers, side.queue, {.job_key = side.setup().settings.job_key + "?"});
    const Status status = side.outcome([&] { return stranger.send(side.peer, ConstBytes()); });
    // Endpoints with different job keys share no memory, so with shm alone the peer is just unreachable.
    const std::vector<LinkStatistics> links = stranger.statistics().links;
    const bool has_network = links.size() > 1 || links.front().device != "shm";
    side.expect_status(status, has_network ? Status::job_key_mismatch : Status::unreachable);
    side.meet();
    side.exchange(8, 0);
}

// While the child lives, the parent's writes move its pages. A device that kept the old ones would miss them.
void forking(Side& side) {
    side.exchange(mib, 0);
    const int child = fork_dependent();
    if (child == 0) {
        if (side.endpoint.inject(side.peer, ConstBytes()) != Status::closed) _exit(1);
        raise(SIGSTOP);
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    side.expect(WIFSTOPPED(status), "the child's copy of the endpoint was not inert");
    for (const std::size_t size : {std::size_t{8}, 20 * kib, mib}) side.exchange(size, 1);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

// A device hands out the same queue pair numbers, and the kernel may hand out the same ports.
void reopen(Side& side) {
    for (std::uint64_t life = 0; life < 4; ++life) {
        if (life > 0) side.reopen();
        side.exchange(8, life);
        side.exchange(mib, life);
    }
}

void closing(Side& side) {
    constexpr std::size_t count = 200;
    side.exchange(8, 0);
    side.meet();
    if (side.leads()) {
        const Buffer messages = side.source(count * kib, 1);
        for (std::size_t i = 0; i < count; ++i)
            side.send(messages.bytes().subspan(i * kib, kib), {.copy = true});
        side.expect(side.endpoint.close(side.time_left()).empty(),
                    "close could not deliver what was injected");
        return;
    }
    Buffer sink(count * kib);
    for (std::size_t i = 0; i < count; ++i) {
        side.post(
            [&] { return side.endpoint.receive(sink.bytes().subspan(i * kib, kib), {.from = side.peer}); });
        side.complete();
    }
    side.expect_from_peer(sink, 1);
    const Status status =
        side.outcome([&] { return side.endpoint.receive(sink.bytes(), {.from = side.peer}); });
    // A device may see the queue pair go before the close notice arrives.
    if (status != Status::peer_died) side.expect_status(status, Status::peer_closed);
}

void death(Side& side) {
    side.exchange(8, 0);
    if (!side.leads()) {
        side.hear();
        side.die();
    }
    const Buffer message = side.source(mib, 1);
    Buffer sink(8);
    side.receive(sink, {.from = side.peer});
    side.send(message.bytes());
    side.tell();
    for (int i = 0; i < 2; ++i) {
        const Status status = side.next().status;
        if (status != Status::peer_died) side.expect_status(status, Status::peer_timed_out);
    }
}

}  // namespace

std::vector<Check> lifetime_checks() {
    return {
        {"job-key", "An endpoint with another job key is refused", job_key},
        {"fork", "A child's copies are inert, and its parent's transfers go on", forking},
        {"reopen", "A new endpoint can take the place of a closed one", reopen},
        {.name = "close",
         .promise = "A sender that closes and exits loses nothing",
         .body = closing,
         .loses_its_peer = true},
        {.name = "death",
         .promise = "A peer that is killed is an error, never a hang",
         .body = death,
         .has_short_timeout = true,
         .loses_its_peer = true},
    };
}

}  // namespace braid::tools::selftest
