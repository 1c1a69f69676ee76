#include "tests/soak/crowd.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <ctime>
#include <thread>

namespace braid::test::soak {
namespace {

constexpr std::size_t most_present = 16;

enum class Ending : std::uint8_t { closes, exits, is_killed, count };

pid_t start(const std::function<void()>& body) {
    const pid_t pid = ::fork();
    if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid > 0) return pid;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
        body();
    } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
    }
    Host::exit();
}

void die_after(std::chrono::nanoseconds delay) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGKILL;
    const itimerspec when{.it_value = {.tv_nsec = delay.count()}};
    timer_t timer{};
    ASSERT_EQ(::timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    ASSERT_EQ(::timer_settime(timer, 0, &when, nullptr), 0);
}

void be_client(const Address& address, Ending ending, std::uint64_t seed) {
    Client client(seed, 0);
    const PeerId server = client.meet(seed % 2 == 0 ? address : bare(address));
    if (ending == Ending::is_killed) die_after(1us + seed % 5000 * 1us);
    for (int visits = 0; visits < 2 || ending == Ending::is_killed; ++visits)
        ASSERT_EQ(client.visit(server), Status::ok);
    if (ending == Ending::exits) Host::exit();
}

bool was_killed(int status) {
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

}  // namespace

void Crowd::admit() {
    await_fewer_than(most_present);
    const auto ending = static_cast<Ending>(admitted_++ % static_cast<std::size_t>(Ending::count));
    const std::uint64_t seed = random_();
    const pid_t pid = start([&] { be_client(server_, ending, seed); });
    present_.insert(pid);
    if (ending == Ending::is_killed) to_be_killed_.insert(pid);
}

// Each client's waits are bounded, so this one is too.
void Crowd::await_fewer_than(std::size_t count) {
    const auto reap = [&](pid_t pid) {
        int status = 0;
        if (::waitpid(pid, &status, WNOHANG) != pid) return false;
        const bool is_expected = to_be_killed_.erase(pid) == 1 ? was_killed(status) : status == 0;
        if (!is_expected)
            throw std::runtime_error("a client ended with the status " + std::to_string(status));
        return true;
    };
    for (std::erase_if(present_, reap); present_.size() >= count; std::erase_if(present_, reap))
        std::this_thread::sleep_for(2ms);
}

KilledServer::KilledServer()
    : pid_(start([] {
          Server server(killed_server);
          while (true) server.serve();
      })) {}

KilledServer::~KilledServer() {
    int status = 0;
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, &status, 0);
    EXPECT_TRUE(was_killed(status)) << "the killed server ended with the status " << status;
}

}  // namespace braid::test::soak
