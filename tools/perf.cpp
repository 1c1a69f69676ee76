#include "tools/perf.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

#include "tools/json.hpp"
#include "tools/launch.hpp"
#include "tools/perf/braid_channel.hpp"
#include "tools/perf/ofi_channel.hpp"
#include "tools/perf/server.hpp"
#include "tools/perf/table.hpp"
#include "tools/sizes.hpp"

namespace braid::tools {
namespace {

struct Sweep {
    const perf::Test* test;
    std::vector<std::uint64_t> sizes;
};

std::vector<Sweep> plan_sweeps(const PerfOptions& options) {
    std::vector<Sweep> sweeps;
    for (const std::string& name : options.tests) {
        const perf::Test& test = perf::find_test(name);
        sweeps.push_back({&test, parse_sizes(options.sizes.empty() ? test.default_sizes : options.sizes)});
        for (const std::uint64_t size : sweeps.back().sizes) {
            if (size <= perf::max_size) continue;
            throw std::runtime_error(fmt::format("{} is too large; the most is {}", format_size(size),
                                                 format_size(perf::max_size)));
        }
    }
    return sweeps;
}

void pin_to(const std::vector<int>& cpus, std::size_t side) {
    if (side >= cpus.size()) return;
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpus[side], &only);
    if (sched_setaffinity(0, sizeof only, &only) == 0) return;
    throw std::runtime_error(fmt::format("this process cannot run on CPU {}; see lscpu", cpus[side]));
}

/// The client's first message. With libfabric, Braid only introduces the two sides, and is then closed.
perf::OfiChoice choose_transport(const std::vector<Sweep>& sweeps, const PerfOptions& options) {
    perf::OfiChoice choice{.on_one_host = options.peer.empty()};
    options.ofi.copy(choice.provider, sizeof choice.provider - 1);
    for (const Sweep& sweep : sweeps) choice.needs_rma |= sweep.test->uses_rma;
    return choice;
}

void report_on(perf::Channel& channel, const std::string& transport, const std::vector<Sweep>& sweeps,
               const PerfOptions& options) {
    perf::Client client(channel, options.effort);
    PerfReport report{.transport = transport};
    for (const auto& [test, sizes] : sweeps) {
        for (const std::uint64_t& size : sizes) {
            report.results.push_back(client.measure(*test, size));
            if (options.json) continue;
            if (&size == &sizes.front()) perf::print_heading(*test);
            perf::print_row(report.results.back());
        }
        if (!options.json) fmt::print("\n");
    }
    report.server_links = client.finish();
    report.client_links = channel.traffic();
    if (options.json) return fmt::print("{}", to_json(report));
    if (!report.client_links.empty()) perf::print_traffic(report.client_links, report.server_links);
    fmt::print("Data check passed, over {}.\n", transport);
}

void run_client(const Address& server, const Settings& settings, const std::vector<Sweep>& sweeps,
                const PerfOptions& options) {
    const perf::OfiChoice choice = choose_transport(sweeps, options);
    std::unique_ptr<perf::OfiChannel> ofi;
    if (!options.ofi.empty()) ofi = perf::OfiChannel::open(choice, options.ofi_domain, settings.peer_timeout);
    {
        perf::BraidChannel channel(settings, {}, options.sleep || ofi);
        channel.connect(server);
        channel.tell(choice);
        if (!ofi) return report_on(channel, fmt::format("Braid {}", version()), sweeps, options);
        ofi->meet(channel);
    }
    report_on(*ofi, ofi->describe(), sweeps, options);
}

/// Serves one client. `announce` is given the address at which it waits.
template <class Announce>
void run_server(const Settings& settings, const PerfOptions& options, Announce announce) {
    EndpointOptions endpoint;
    if (!options.listen.empty()) endpoint.listen = Address::parse(options.listen);
    std::unique_ptr<perf::OfiChannel> ofi;
    {
        perf::BraidChannel channel(settings, endpoint, options.sleep);
        announce(channel.address().to_string());
        channel.accept();
        auto choice = channel.hear<perf::OfiChoice>();
        choice.provider[sizeof choice.provider - 1] = '\0';
        if (choice.provider[0] == '\0') return perf::serve(channel);
        ofi = perf::OfiChannel::open(choice, options.ofi_domain, settings.peer_timeout);
        ofi->meet(channel);
    }
    perf::serve(*ofi);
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

void measure_performance(const PerfOptions& options) {
    Settings settings = Settings::from_environment();
    if (!options.devices.empty()) settings.devices = options.devices;
    const bool is_server = options.server || !options.listen.empty();
    const bool is_both = !is_server && options.peer.empty();
    if (is_both && settings.devices.empty()) settings.devices = "shm";
    if (options.cpus.size() > (is_both ? 2 : 1)) {
        throw std::runtime_error("--cpus takes one CPU for each side that runs here");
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
    const std::vector<Sweep> sweeps = plan_sweeps(options);
    std::optional<LocalServer> local;
    if (is_both) local.emplace(settings, options);
    pin_to(options.cpus, 0);
    run_client(local ? local->address() : Address::parse(options.peer), settings, sweeps, options);
    if (local) local->await_exit();
}

}  // namespace braid::tools
