#include "tools/perf.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <stdexcept>
#include <system_error>

#include "tools/json.hpp"
#include "tools/launch.hpp"
#include "tools/perf/braid_channel.hpp"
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

void run_client(perf::Channel& channel, const std::vector<Sweep>& sweeps, const PerfOptions& options) {
    perf::Client client(channel, options.effort);
    PerfReport report;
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
    perf::print_traffic(report.client_links, report.server_links);
}

void run_server(const Settings& settings, const PerfOptions& options) {
    EndpointOptions endpoint;
    if (!options.listen.empty()) endpoint.listen = Address::parse(options.listen);
    perf::BraidChannel channel(settings, endpoint, options.sleep);
    fmt::print("Waiting for: braid perf {}\n", channel.address().to_string());
    std::fflush(stdout);
    channel.accept();
    perf::serve(channel);
}

/// A server in a child process, for one client in this one.
class LocalServer {
public:
    LocalServer(const Settings& settings, bool sleep) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
        pid_ = fork_dependent();
        if (pid_ == 0) _exit(serve(settings, sleep, ends[1]));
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

    static int serve(const Settings& settings, bool sleep, int pipe) {
        bool announced = false;
        try {
            perf::BraidChannel channel(settings, {}, sleep);
            announced = dprintf(pipe, "%s", channel.address().to_string().c_str()) > 0;
            channel.accept();
            perf::serve(channel);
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
    if (options.server || !options.listen.empty()) return run_server(settings, options);

    const std::vector<Sweep> sweeps = plan_sweeps(options);
    std::optional<LocalServer> local;
    if (options.peer.empty()) {
        if (settings.devices.empty()) settings.devices = "shm";
        local.emplace(settings, options.sleep);
    }
    const Address server = local ? local->address() : Address::parse(options.peer);
    perf::BraidChannel channel(settings, {}, options.sleep);
    channel.connect(server);
    run_client(channel, sweeps, options);
    if (local) local->await_exit();
}

}  // namespace braid::tools
