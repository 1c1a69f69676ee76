// Probes leave one at a time, so they neither queue behind each other nor burden the peer. One that is slow
// holds up the next for a moment only, and its answer still counts when it comes.

#include "tools/ping/measure.hpp"

#include <sys/socket.h>

#include <cmath>

namespace braid::tools::ping {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Timeout moment = 10ms;
/// The accepted probability of mistaking random loss for a packet that is too large.
constexpr double acceptable_doubt = 1e-6;

/// The end of a range of rails that has no limit, since the prober adds rails while the first is silent.
constexpr std::size_t all_rails = SIZE_MAX;

// A probe's label tells why it was sent: for one of these, or else to try a packet of that size.
constexpr std::uint64_t for_contact = 0;
constexpr std::uint64_t for_sample = 1;

int losses_that_prove_a_hole(const Path& path) {
    const double loss = (path.lost() + 1.0) / (path.sent + 2.0);
    return static_cast<int>(std::clamp(std::ceil(std::log(acceptable_doubt) / std::log(loss)), 4.0, 40.0));
}

class Survey {
public:
    Survey(const Address& peer, const Settings& settings, Timeout timeout)
        : prober_(peer, settings), timeout_(timeout), report_{.peer = peer} {}

    Report run(std::uint32_t probes_per_path) {
        update_rails();
        contact(0, all_rails);
        for (std::size_t rail = 0; rail < report_.rails.size() && report_.is_reachable(); ++rail) {
            if (contact(rail, rail + 1)) examine(rail, probes_per_path);
        }
        for (Rail& rail : report_.rails) {
            for (Path& path : rail.measured) std::ranges::sort(path.round_trips_us);
        }
        update_rails();
        report_.links = prober_.statistics();
        return report_;
    }

    /// The device that the first answer comes to. Empty if none comes, or if it would start with one of
    /// these.
    std::string find_other_device(const std::vector<Rail>& tried) {
        update_rails();
        const auto is_same = [&](const Rail& rail) {
            return rail.status == Status::ok && rail.device == report_.rails[0].device;
        };
        if (std::ranges::any_of(tried, is_same)) return {};
        return contact(0, all_rails) ? report_.rails[report_.answer->probe.rail].device : "";
    }

private:
    void update_rails() {
        const std::vector<ProbeRail> rails = prober_.rails();
        report_.rails.resize(rails.size());
        for (std::size_t i = 0; i < rails.size(); ++i) static_cast<ProbeRail&>(report_.rails[i]) = rails[i];
    }

    void examine(std::size_t rail, std::uint32_t probes_per_path) {
        sample(rail, probes_per_path);
        if (!still_works(rail)) return;
        for (std::uint32_t path = 0; path < report_.rails[rail].paths; ++path) {
            if (!find_mtu(rail, path) && !still_works(rail)) return;
        }
    }

    /// Tells a peer that has ended during the survey from packet loss.
    bool still_works(std::size_t rail) {
        const bool answers = contact(rail, rail + 1);
        report_.rails[rail].fell_silent = !answers;
        return report_.rails[rail].works();
    }

    bool send(std::size_t rail, std::uint32_t path, std::uint64_t label,
              std::uint32_t size = min_probe_size) {
        return prober_.send({rail, path, size, label}) == Status::ok;
    }

    void record(const ProbeAnswer& answer) {
        last_answer_ = Clock::now();
        if (!report_.answer || (report_.is_reachable() && answer.status != Status::ok))
            report_.answer = answer;
        if (answer.status != Status::ok || answer.probe.label == for_contact) return;
        Path& path = report_.rails[answer.probe.rail].measured[answer.probe.path];
        if (!path.fell_silent) path.mtu = std::max(path.mtu.value_or(0), answer.probe.size);
        if (answer.probe.label == for_sample)
            path.round_trips_us.push_back(
                std::chrono::duration<double, std::micro>(answer.round_trip).count());
    }

    /// Records answers until one is wanted (true), or the time is up.
    template <class Wanted>
    bool await(Timeout timeout, Wanted wanted) {
        const auto deadline = Clock::now() + timeout;
        while (const auto answer = prober_.receive(deadline - Clock::now())) {
            record(*answer);
            if (wanted(answer->probe)) return true;
        }
        return false;
    }

    /// Tries each path of these rails in turn, until one answers. That also warms up routes and neighbours.
    bool contact(std::size_t first_rail, std::size_t end_rail) {
        const auto is_theirs = [&](const Probe& probe) {
            return probe.rail >= first_rail && probe.rail < end_rail;
        };
        const auto deadline = Clock::now() + timeout_;
        bool answered = false;
        for (std::uint32_t round = 0; !answered && Clock::now() < deadline; ++round) {
            bool has_usable_rail = false;
            for (std::size_t rail = first_rail; rail < std::min(end_rail, report_.rails.size()); ++rail) {
                if (report_.rails[rail].status != Status::ok) continue;
                send(rail, round % report_.rails[rail].paths, for_contact);
                has_usable_rail = true;
            }
            if (!has_usable_rail) break;
            answered = await(std::min<Timeout>(timeout_ / 32, 5 * moment), is_theirs);
            update_rails();
        }
        return answered;
    }

    void sample(std::size_t rail, std::uint32_t probes_per_path) {
        std::vector<Path>& paths = report_.rails[rail].measured;
        paths.resize(report_.rails[rail].paths);
        for (std::uint32_t round = 0; round < probes_per_path; ++round) {
            if (round > 0 && Clock::now() - last_answer_ > timeout_) break;
            for (std::uint32_t number = 0; number < paths.size(); ++number) {
                Path& path = paths[number];
                const std::uint32_t lost_before = path.lost();
                if (send(rail, number, for_sample)) ++path.sent;
                await(moment, [&](const Probe&) { return path.lost() <= lost_before; });
            }
        }
        const auto is_complete = [&](const Probe&) {
            return std::ranges::all_of(paths, [](const Path& path) { return path.lost() == 0; });
        };
        if (!is_complete({})) await(timeout_, is_complete);
    }

    /// Bisects, starting with the largest size. `path.mtu` rises with each answer, however late. False if
    /// the path falls silent.
    bool find_mtu(std::size_t rail, std::uint32_t number) {
        Path& path = report_.rails[rail].measured[number];
        if (path.answered() == 0) return true;
        const std::uint32_t largest = report_.rails[rail].mtu;
        std::uint32_t too_large = largest + 1;
        for (std::uint32_t size = largest; *path.mtu + 1 < too_large; size = (*path.mtu + too_large) / 2) {
            if (!try_size(rail, number, size)) {
                path.fell_silent = true;
                path.mtu.reset();
                return false;
            }
            if (*path.mtu < size) too_large = size;
            if (*path.mtu >= too_large) too_large = largest + 1;
        }
        return true;
    }

    /// A loss counts against the size only if a small probe that followed was answered. False if the path
    /// has gone silent.
    bool try_size(std::size_t rail, std::uint32_t number, std::uint32_t size) {
        const Path& path = report_.rails[rail].measured[number];
        const auto has_passed = [&](const Probe&) { return *path.mtu >= size; };
        const auto is_of_this_trial = [&](const Probe& probe) {
            return probe.rail == rail && probe.path == number && probe.label == size;
        };
        auto deadline = Clock::now() + timeout_;
        for (int losses = 0; losses < losses_that_prove_a_hole(path) && !has_passed({});) {
            if (Clock::now() >= deadline) return false;
            const bool sent = send(rail, number, size, size) && send(rail, number, size);
            if (!await(moment, is_of_this_trial) || !sent) continue;
            ++losses;
            deadline = Clock::now() + timeout_;
        }
        if (!has_passed({})) await(moment, has_passed);  // The small ones may have overtaken it.
        return true;
    }

    Prober prober_;
    Timeout timeout_;
    Clock::time_point last_answer_;
    Report report_;
};

}  // namespace

Report measure(const Address& peer, const Settings& settings, std::uint32_t probes_per_path,
               Timeout timeout) {
    return Survey(peer, settings, timeout).run(probes_per_path);
}

std::string find_routed_device(const Report& report, Settings settings, Timeout timeout) {
    sockaddr_storage socket{};
    if (report.answer || report.peer.to_socket(socket) == 0 || settings.devices.empty()) return {};
    // The kernel's routes say nothing of a DPDK port.
    if (report.rails[0].device.starts_with("dpdk:")) return {};
    settings.devices = "udp";
    settings.capture.clear();
    try {
        return Survey(report.peer, settings, timeout).find_other_device(report.rails);
    } catch (const Error&) {
        return {};  // This host has no usable interface.
    }
}

}  // namespace braid::tools::ping
