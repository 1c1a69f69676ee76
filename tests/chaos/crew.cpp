#include "tests/chaos/crew.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <system_error>
#include <thread>

#include "tests/chaos/worker.hpp"

namespace braid::test::chaos {
namespace {

/// Under a limit on its address space, a stack that had to grow would end the process.
[[gnu::noinline]] void grow_stack() {
    std::array<volatile char, 1 << 20> stack;
    stack.front() = 0;
}

[[noreturn]] void work(Journal& journal, WorkerId id, std::size_t place, std::uint64_t seed,
                       const std::function<void()>& prepare) try {
    grow_stack();
    enter_rig(static_cast<int>(place));
    prepare();
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    Worker(journal, id, place, seed).run();
    ::_exit(0);
} catch (const std::exception& error) {
    std::fprintf(stderr, "worker %d: %s\n", id, error.what());
    ::_exit(1);
}

}  // namespace

Crew::~Crew() {
    for (std::size_t place = 0; place < place_count; ++place) kill(place);
}

void Crew::start(std::size_t place, const std::function<void()>& prepare) {
    const WorkerId id = ++started_;
    const WorkerState& worker = journal_.workers.at(id);
    const std::uint64_t seed = random_.engine()();
    journal_.worker_at[place] = id;
    std::fflush(nullptr);
    const pid_t pid = ::fork();
    if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid == 0) work(journal_, id, place, seed, prepare);
    pids_[place] = pid;
    if (!await([&] { return worker.is_open.load(); }))
        throw std::runtime_error(fmt::format("worker {} did not open", id));
}

void Crew::kill(std::size_t place) {
    if (pids_[place] == 0) return;
    ::kill(pids_[place], SIGKILL);
    ::waitpid(std::exchange(pids_[place], 0), nullptr, 0);
    state(place).has_ended = true;
}

void Crew::close(std::size_t place) {
    state(place).is_to_close = true;
    if (!await([&] { return pids_[place] == 0; }))
        throw std::runtime_error(
            fmt::format("breach: worker {} does not close", journal_.worker_at[place].load()));
}

bool Crew::await(const std::function<bool()>& condition) {
    // Braid takes a peer timeout and a second at most. The rest is for a busy machine.
    const Clock::time_point deadline = Clock::now() + peer_timeout() + scaled(15s);
    for (; Clock::now() < deadline; std::this_thread::sleep_for(5ms)) {
        for (std::size_t place = 0; place < place_count; ++place) reap(place);
        if (condition()) return true;
    }
    return false;
}

void Crew::reap(std::size_t place) {
    int status = 0;
    if (pids_[place] == 0 || ::waitpid(pids_[place], &status, WNOHANG) <= 0) return;
    pids_[place] = 0;
    state(place).has_ended = true;
    if (status != 0) {
        throw std::runtime_error(
            fmt::format("worker {} ended with the wait status {}", journal_.worker_at[place].load(), status));
    }
}

}  // namespace braid::test::chaos
