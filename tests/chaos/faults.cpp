#include "tests/chaos/faults.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <system_error>

namespace braid::test::chaos {
namespace {

using Healing = Fault::Healing;

void must(bool has_worked, const std::string& what) {
    if (!has_worked) throw std::system_error(errno, std::generic_category(), what);
}

Healing control(const std::string& start, const std::string& end) {
    const auto run = [](const std::string& arguments) {
        must(std::system(("\"$RIG_CONTROL\" " + arguments).c_str()) == 0, arguments);
    };
    run(start);
    return [=] { run(end); };
}

Healing lower_limit(pid_t pid, decltype(RLIMIT_AS) resource, rlim_t value) {
    rlimit before{};
    must(::prlimit(pid, resource, nullptr, &before) == 0, "prlimit");
    const rlimit lowered{value, before.rlim_max};
    must(::prlimit(pid, resource, &lowered, nullptr) == 0, "prlimit");
    return [=] { ::prlimit(pid, resource, &before, nullptr); };
}

rlim_t lowest_free_descriptor(pid_t pid) {
    rlim_t number = 0;
    while (std::filesystem::is_symlink(fmt::format("/proc/{}/fd/{}", pid, number))) ++number;
    return number;
}

rlim_t address_space(pid_t pid) {
    rlim_t pages = 0;
    std::ifstream(fmt::format("/proc/{}/statm", pid)) >> pages;
    return pages * ::getpagesize();
}

/// Half of the time the worker is a new one, whose connections and pools have yet to be made.
pid_t old_or_new(Crew& crew, Random& random, std::size_t place) {
    if (random.one_in(2)) {
        crew.kill(place);
        crew.start(place);
    }
    return crew.pid(place);
}

std::vector<Fault> faults_of_processes(Crew& crew) {
    return {
        {"kill",
         [&](std::size_t place) -> Healing {
             crew.kill(place);
             return [&crew, place] { crew.start(place); };
         }},
        {"close",
         [&](std::size_t place) -> Healing {
             crew.close(place);
             return [&crew, place] { crew.start(place); };
         }},
        {"stop",
         [&](std::size_t place) -> Healing {
             ::kill(crew.pid(place), SIGSTOP);
             return [pid = crew.pid(place)] { ::kill(pid, SIGCONT); };
         }},
    };
}

std::vector<Fault> faults_of_limits(Crew& crew, Random& random) {
    return {
        {"no descriptors",
         [&](std::size_t place) {
             const pid_t pid = old_or_new(crew, random, place);
             return lower_limit(pid, RLIMIT_NOFILE, lowest_free_descriptor(pid));
         }},
        {"no memory",
         [&](std::size_t place) {
             const pid_t pid = old_or_new(crew, random, place);
             return lower_limit(pid, RLIMIT_AS, address_space(pid));
         }},
    };
}

/// The new worker keeps the limit for as long as it lives.
Fault low_memlock(Crew& crew, const std::function<void()>& limit) {
    return {"low memlock", [&crew, limit](std::size_t place) -> Healing {
                crew.kill(place);
                crew.start(place, limit);
                return [] {};
            }};
}

std::vector<Fault> faults_of_switch(Random& random) {
    const auto lose = [&](std::size_t) {
        return control(fmt::format("loss {}", random.below(200)), "loss 0");
    };
    const auto cut_one = [&](std::size_t) {
        const std::uint64_t rail = random.below(2);
        return control(fmt::format("cut {}", rail), fmt::format("heal {}", rail));
    };
    const auto cut_both = [](std::size_t) -> Healing {
        return [first = control("cut 0", "heal 0"), second = control("cut 1", "heal 1")] {
            first();
            second();
        };
    };
    return {{"loss", lose}, {"cut rail", cut_one}, {"partition", cut_both}};
}

std::vector<Fault> faults_of_soft_roce(Crew& crew) {
    // The packets take 6 MiB, and root is exempt from the limit.
    const auto limit = [] {
        const rlimit locked{8 << 20, 8 << 20};
        must(::setrlimit(RLIMIT_MEMLOCK, &locked) == 0 && ::setuid(65'534) == 0, "limiting memlock");
    };
    return {{"loss", [](std::size_t) { return control("impair 50 50", "impair 0 0"); }},
            {"partition", [](std::size_t) { return control("rail 0 cut", "rail 0 heal"); }},
            low_memlock(crew, limit)};
}

using SetDevice = int (*)(unsigned host, unsigned device, const char* state);

std::vector<Fault> faults_of_efa_model(Crew& crew, Random& random, SetDevice set_device) {
    const auto cut = [set_device](unsigned host, const std::vector<unsigned>& devices) -> Healing {
        const auto set = [=](const char* state) {
            for (const unsigned device : devices) must(set_device(host, device, state) == 0, state);
        };
        set("cut");
        return [set] { set("up"); };
    };
    // The packets take 13 MiB.
    const auto limit = [] { ::setenv("EFA_MODEL_LIMITS", fmt::format("memlock={}", 15 << 20).c_str(), 1); };
    return {
        {"cut rail", [&random, cut](std::size_t place) { return cut(place, {random.one_in(2) ? 0U : 1U}); }},
        {"partition", [cut](std::size_t place) { return cut(place, {0, 1}); }},
        low_memlock(crew, limit)};
}

}  // namespace

std::vector<Fault> faults_of_rig(Crew& crew, Random& random) {
    std::vector<Fault> faults = faults_of_processes(crew);
    const auto add = [&](const std::vector<Fault>& more) {
        faults.insert(faults.end(), more.begin(), more.end());
    };
    // The model's device is a thread of the worker, so a limit on the process would break the device itself.
    if (void* set_device = ::dlsym(RTLD_DEFAULT, "efa_model_set_device")) {
        // A worker that is stopped in the middle of a delivery holds the model's lock on the receiver's
        // device.
        std::ranges::find(faults, std::string_view("stop"), &Fault::name)->may_block_others = true;
        add(faults_of_efa_model(crew, random, reinterpret_cast<SetDevice>(set_device)));
        return faults;
    }
    add(faults_of_limits(crew, random));
    if (std::getenv("RIG_SWITCH") != nullptr) {
        add(faults_of_switch(random));
    } else if (std::getenv("RIG_CONTROL") != nullptr) {
        add(faults_of_soft_roce(crew));
    }
    return faults;
}

}  // namespace braid::test::chaos
