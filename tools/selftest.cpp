#include "tools/selftest.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <csignal>
#include <sstream>

#include "tools/json.hpp"
#include "tools/launch.hpp"
#include "tools/selftest/sequence.hpp"
#include "tools/sizes.hpp"

namespace braid::tools {
namespace {

using selftest::Check;
using selftest::ControlChannel;

std::vector<Device> chosen_devices(const Settings& settings) {
    std::vector<Device> devices = list_devices(settings);
    std::erase_if(devices, [](const Device& device) { return !device.chosen; });
    return devices;
}

std::vector<Fact> facts_for_a_bug_report(const Settings& settings) {
    const std::vector<Device> devices = chosen_devices(settings);
    std::vector<Fact> facts = describe_host(devices);
    facts.insert(facts.begin(), {"Braid", version()});
    const std::optional<std::uint64_t> lockable = locked_memory_limit();
    facts.push_back({"locked memory", lockable ? format_size(*lockable) : "unlimited"});
    facts.push_back({"job key", settings.job_key.empty() ? "none" : "set"});
    for (const Device& device : devices) {
        const std::string node = device.numa_node >= 0 ? fmt::format("; NUMA node {}", device.numa_node) : "";
        facts.push_back(
            {device.name, fmt::format("{}; packets up to {} B{}", device.detail, device.mtu, node)});
    }
    return facts;
}

/// Each chosen device as BRAID_DEVICES would name it alone: "efa+rdma=off" may give "efa:efa_0+rdma=off".
std::vector<std::string> each_device(Settings settings) {
    std::vector<std::string> entries;
    std::istringstream list(settings.devices);
    for (std::string entry; std::getline(list, entry, ',');) {
        if (entry.find_first_not_of(" \t") != std::string::npos) entries.push_back(entry);
    }
    if (entries.empty()) entries.emplace_back();

    std::vector<std::string> names;
    for (const std::string& entry : entries) {
        settings.devices = entry;
        const std::string options = entry.substr(std::min(entry.find('+'), entry.size()));
        for (const Device& device : chosen_devices(settings)) names.push_back(device.name + options);
    }
    return names;
}

std::string as_list(const std::vector<std::string>& names) {
    std::string list;
    for (const std::string& name : names) list += (list.empty() ? "" : ",") + name;
    return list;
}

bool needs_a_peer(const std::string& device) {
    return device.starts_with("dpdk:");
}

selftest::Round check_alone(const Settings& settings, const std::vector<Check>& checks,
                            std::chrono::seconds limit) {
    selftest::Round round{.devices = settings.devices};
    if (needs_a_peer(settings.devices)) {
        for (const Check& check : checks)
            round.results.push_back(
                {.check = check, .skipped_because = "A DPDK port needs a peer: see --listen"});
        return round;
    }
    auto [own_end, partners_end] = ControlChannel::make_pair();
    const int partner = fork_dependent();
    if (partner == 0) {
        try {
            selftest::follow(partners_end, settings);
        } catch (const std::exception&) {
            _exit(1);  // The leader reports the loss of its partner.
        }
        _exit(0);
    }
    partners_end = ControlChannel(Descriptor());
    round.results = selftest::lead(own_end, checks, settings, limit);
    kill(partner, SIGKILL);
    waitpid(partner, nullptr, 0);
    return round;
}

/// One device at a time, since two processes of a host would use only shm. Then the NICs together, as rails.
std::vector<selftest::Round> check_each_device(Settings settings, const std::vector<Check>& checks,
                                               std::chrono::seconds limit) {
    std::vector<std::string> lists = each_device(settings);
    std::vector<std::string> rails = lists;
    std::erase_if(rails, [](const std::string& device) { return device == "shm" || needs_a_peer(device); });
    if (rails.size() > 1) lists.push_back(as_list(rails));

    std::vector<selftest::Round> rounds;
    for (const std::string& list : lists) {
        settings.devices = list;
        rounds.push_back(check_alone(settings, checks, limit));
    }
    return rounds;
}

ControlChannel await_peer(const std::string& address) {
    selftest::Listener listener(Address::parse(address));
    fmt::print("Waiting for a peer on the TCP port {}\n", listener.address().to_string());
    std::fflush(stdout);
    return listener.accept();
}

}  // namespace

bool run_selftest(const SelftestOptions& options) {
    Settings settings = Settings::from_environment();
    if (!options.devices.empty()) settings.devices = options.devices;
    const std::vector<Check> checks = selftest::choose_checks(options.checks);
    const std::chrono::seconds limit(options.timeout_seconds);
    // If it were inherited as ignored, the end of a check's process would go unreported.
    std::signal(SIGCHLD, SIG_DFL);

    selftest::Report report{.host = facts_for_a_bug_report(settings)};
    if (options.peer.empty() && options.listen.empty()) {
        report.rounds = check_each_device(settings, checks, limit);
    } else {
        const bool leads = options.listen.empty();
        const std::string devices = as_list(each_device(settings));
        ControlChannel partner =
            leads ? ControlChannel::connect(Address::parse(options.peer), limit) : await_peer(options.listen);
        report.peer = selftest::greet(partner, report.host);
        report.rounds = {{devices, leads ? selftest::lead(partner, checks, settings, limit)
                                         : selftest::follow(partner, settings)}};
    }
    if (options.json) {
        fmt::print("{}", to_json(report));
    } else {
        selftest::print_report(report);
    }
    return report.passed();
}

}  // namespace braid::tools
