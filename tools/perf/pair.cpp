#include "tools/perf/pair.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

#include "tools/cuda.hpp"
#include "tools/launch.hpp"
#include "tools/perf/braid_channel.hpp"
#include "tools/perf/html.hpp"
#include "tools/perf/ofi_channel.hpp"
#include "tools/perf/publish.hpp"
#include "tools/perf/server.hpp"
#include "tools/perf/sweeps.hpp"

namespace braid::tools {
namespace {

using perf::Role;
using perf::Sweep;
using perf::Sweeps;

void pin_to(const std::vector<int>& cpus, std::size_t side) {
    if (side >= cpus.size()) return;
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpus[side], &only);
    if (sched_setaffinity(0, sizeof only, &only) == 0) return;
    throw std::runtime_error(fmt::format("this process cannot run on CPU {}; see lscpu", cpus[side]));
}

/// Call it before the endpoint opens, which then takes the NICs that are nearest to the GPU.
MemoryKind open_memory(const PerfOptions& options, Role role) {
    const MemoryKind kind = options.memory_of(role);
    if (kind == MemoryKind::cuda) cuda::open();
    return kind;
}

/// The client's first message. With libfabric, Braid only exchanges the addresses, and is then closed.
perf::OfiChoice choose_transport(const PerfOptions& options) {
    perf::OfiChoice choice{.on_one_host = options.peer.empty()};
    options.ofi.copy(choice.provider, sizeof choice.provider - 1);
    for (const Sweeps sweeps = perf::plan_sweeps(options, 1); const Sweep& sweep : sweeps.planned) {
        choice.needs_rma |= sweep.test->uses == perf::Uses::rma;
        choice.needs_atomics |= sweep.test->uses == perf::Uses::atomics;
    }
    return choice;
}

void report_on(perf::Channel& channel, const std::string& transport, const Settings& settings,
               const PerfOptions& options) {
    const Sweeps sweeps = perf::plan_sweeps(options, 1);
    perf::Client client(channel, options.effort);
    perf::Report report = perf::run_sweeps(sweeps, options, std::bind_front(&perf::Client::measure, &client));
    client.finish();
    const perf::Side server = perf::Side::unpack(channel.hear_text());
    report.transport = transport;
    report.sides = {perf::Side::here("client", settings, options.sleep, channel), server};
    publish(report, options);
}

void run_client(const Address& server, const Settings& settings, PerfOptions options) {
    const MemoryKind memory = open_memory(options, Role::client);
    const perf::OfiChoice choice = choose_transport(options);
    std::unique_ptr<perf::OfiChannel> ofi;
    if (!options.ofi.empty()) ofi = perf::OfiChannel::open(choice, options.ofi_domain, settings.peer_timeout);
    {
        perf::SharedEndpoint shared(settings, {}, options.sleep || ofi);
        shared.set_memory_kind(memory);
        const PeerId peer = shared.connect(server);
        shared.await_greeting(peer);
        perf::BraidChannel channel(shared, peer);
        channel.greet();
        options.effort.uses_gpu |= channel.hear<MemoryKind>() != MemoryKind::host;
        perf::plan_sweeps(options, 1);  // For its errors, now that the server's memory is known.
        channel.tell(choice);
        if (!ofi) return report_on(channel, braid_transport(), settings, options);
        ofi->meet(channel);
    }
    report_on(*ofi, ofi->describe(), settings, options);
}

void serve_and_report(perf::Channel& channel, const Settings& settings, bool sleeps) {
    perf::serve(channel);
    channel.tell_text(perf::Side::here("server", settings, sleeps, channel).pack());
}

/// Serves one client. `announce` is given the address at which it waits.
template <class Announce>
void run_server(const Settings& settings, const PerfOptions& options, Announce announce) {
    EndpointOptions endpoint;
    if (!options.listen.empty()) endpoint.listen = Address::parse(options.listen);
    const MemoryKind memory = open_memory(options, Role::server);
    std::unique_ptr<perf::OfiChannel> ofi;
    {
        perf::SharedEndpoint shared(settings, endpoint, options.sleep);
        shared.set_memory_kind(memory);
        announce(shared.address().to_string());
        perf::BraidChannel channel(shared, shared.accept());
        channel.greet();
        channel.tell(memory);
        auto choice = channel.hear<perf::OfiChoice>();
        choice.provider[sizeof choice.provider - 1] = '\0';
        if (choice.provider[0] == '\0') return serve_and_report(channel, settings, options.sleep);
        ofi = perf::OfiChannel::open(choice, options.ofi_domain, settings.peer_timeout);
        ofi->meet(channel);
    }
    serve_and_report(*ofi, settings, false);
}

/// A server in a child process, for one client in this one.
class LocalServer {
public:
    LocalServer(const Settings& settings, const PerfOptions& options) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
        pid_ = fork_dependent();
        if (pid_ == 0) _exit(serve(settings, options, ends[1]));
        close(ends[1]);
        // Its address, or else why it has none.
        char text[1024];
        const ssize_t length = read(ends[0], text, sizeof text);
        close(ends[0]);
        if (length <= 0) throw std::runtime_error("the server process ended before it had an address");
        if (text[0] == failed) throw std::runtime_error(std::string(text + 1, length - 1));
        address_ = Address::parse({text, static_cast<std::size_t>(length)});
    }

    const Address& address() const { return address_; }
    void await_exit() const { waitpid(pid_, nullptr, 0); }

private:
    static constexpr char failed = '!';

    static int serve(const Settings& settings, const PerfOptions& options, int pipe) {
        bool announced = false;
        try {
            pin_to(options.cpus, 1);
            run_server(settings, options, [&](const std::string& address) {
                announced = dprintf(pipe, "%s", address.c_str()) > 0;
            });
            return 0;
        } catch (const std::exception& error) {
            if (announced) fmt::print(stderr, "braid: server: {}\n", error.what());
            if (!announced) dprintf(pipe, "%c%s", failed, error.what());
            return 1;
        }
    }

    int pid_;
    Address address_;
};

}  // namespace

void run_pair(Settings settings, const PerfOptions& options) {
    const bool is_server = options.server || !options.listen.empty();
    const bool is_both = !is_server && options.peer.empty();
    if (is_both && settings.devices.empty()) settings.devices = "shm";
    if (options.cpus.size() > (is_both ? 2 : 1)) {
        throw std::runtime_error("--cpus takes one CPU for each side that runs here");
    }
    if (options.memory.size() > 1 && !is_both) {
        throw std::runtime_error(
            "--memory takes one kind for each side that runs here; the other has its own");
    }
    // For Braid's own libfabric provider.
    setenv("BRAID_DEVICES", settings.devices.c_str(), 1);

    if (is_server) {
        pin_to(options.cpus, 0);
        return run_server(settings, options, [](const std::string& address) {
            fmt::print("Waiting for: braid perf {}\n", address);
            std::fflush(stdout);
        });
    }
    if (!options.html.empty()) perf::check_html_path(options.html);
    std::optional<LocalServer> local;
    if (is_both) local.emplace(settings, options);
    pin_to(options.cpus, 0);
    run_client(local ? local->address() : Address::parse(options.peer), settings, options);
    if (local) local->await_exit();
}

}  // namespace braid::tools
