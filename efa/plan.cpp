#include "efa/plan.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "driver/options.hpp"
#include "efa/library.hpp"
#include "verbs/registrations.hpp"

namespace braid::driver::efa {
namespace {

// A depth is a number of sends, and comes with twice as many receives. With full packets the default is
// several times the bandwidth-delay product at 400 Gbit/s, and locks 13 MiB.
constexpr std::uint32_t default_depth = 512;
constexpr std::uint32_t min_depth = 32;
// What waits in the receive queues of all rails has to fit the reorder window of a connection.
constexpr std::uint32_t max_depth = 1024;

// An RDMA request needs no packet buffer, so this limit locks no memory.
constexpr std::uint32_t max_copies = 512;

constexpr std::uint32_t ud_prefix = 40;

std::string_view obstacle_to_rings(const verbs::Context& context) {
    if (context.limits().vendor_part_id == first_generation) {
        return "direct rings need a later EFA than the first generation";
    }
    return library_offers_rings() ? "" : "direct rings need rdma-core 59 or later";
}

std::string_view obstacle_to_rdma(Mode mode, const Capabilities& device) {
    if (mode == Mode::ud) return "RDMA needs +mode=srd";
    if (!device.rdma_read && !device.rdma_write) return "RDMA needs an instance type whose EFA has RDMA read";
    return verbs::registration_survives_fork() ? "" : "RDMA needs Linux 5.12 or later, or RDMAV_FORK_SAFE=1";
}

void refuse_on_obstacle(const verbs::Context& context, std::string_view option, std::string_view obstacle) {
    if (obstacle.empty()) return;
    throw Error(Status::unsupported,
                fmt::format("{}: {}; use that, or leave out {}", context.label(), obstacle, option));
}

// On the model, as on Soft-RoCE, a packet waits for the scheduler at both ends. That delay must not be taken
// for congestion.
Duration host_jitter() {
    using namespace std::chrono_literals;
    const bool is_model = dlsym(RTLD_DEFAULT, "efa_model_counter") != nullptr;
    return is_model ? Duration(20ms) : Duration(100us);
}

void size_packets(Plan& plan, const ibv_port_attr& port) {
    plan.mtu = std::min(port.max_msg_sz, max_mtu);
    if (plan.mode == Mode::ud) {
        // The device reports only SRD's limit, so UD keeps to the port's MTU, as the verbs standard has it.
        plan.mtu = std::min(plan.mtu, 128U << port.active_mtu);
        plan.receive_prefix = ud_prefix;
    }
}

void size_queues(Plan& plan, const Capabilities& device, std::uint32_t depth, std::uint32_t max_completions) {
    const bool is_wide = plan.inline_size > SendDescriptor::narrow_inline_size;
    const std::uint32_t entries = std::min(device.max_sends / (is_wide ? 2 : 1), max_completions / 4);
    plan.copies = plan.rdma.can_read || plan.rdma.can_write ? std::min(max_copies, entries / 2) : 0;
    plan.sends = std::min(depth, entries - plan.copies);
    plan.receives = std::bit_floor(std::min({2 * depth, device.max_receives, max_completions / 2}));
    // The device does not prevent an overrun, so the completion queue has room for every request.
    plan.completions = plan.sends + plan.copies + plan.receives + CompletionRing::report_interval;
}

}  // namespace

Options parse_options(const DeviceSpec& spec) {
    Options options{
        .rdma = switch_option(spec, "rdma"),
        .depth = number_option(spec, "depth", min_depth, max_depth),
        .low_latency = switch_option(spec, "service", "low-latency", "default").value_or(false),
    };
    if (switch_option(spec, "mode", "ud", "srd").value_or(false)) options.mode = Mode::ud;
    if (const auto is_direct = switch_option(spec, "path", "direct", "verbs")) {
        options.path = *is_direct ? DataPath::direct : DataPath::verbs;
    }
    return options;
}

Plan make_plan(const verbs::Context& context, const Options& options) {
    const ibv_port_attr port = context.active_port(only_port);
    const Capabilities device = query_capabilities(context);
    Plan plan{
        .mode = options.mode,
        .rings_obstacle = obstacle_to_rings(context),
        .can_limit_rnr = options.mode == Mode::srd && device.rnr_retry,
        .low_latency = options.low_latency,
        .inline_size = device.inline_size,
        .jitter = host_jitter(),
        .gid = context.gid(only_port, 0),
        .bits_per_second = verbs::bits_per_second(port),
    };

    if (options.path == DataPath::direct) refuse_on_obstacle(context, "+path=direct", plan.rings_obstacle);
    plan.path = options.path.value_or(plan.rings_obstacle.empty() ? DataPath::direct : DataPath::verbs);

    const std::string_view rdma_obstacle = obstacle_to_rdma(options.mode, device);
    if (options.rdma.value_or(false)) refuse_on_obstacle(context, "+rdma=on", rdma_obstacle);
    if (options.rdma.value_or(rdma_obstacle.empty())) {
        plan.rdma = {.can_read = device.rdma_read,
                     .can_write = device.rdma_write,
                     .max_size = device.max_rdma_size,
                     .reaches_gpus = device.rdma_read && context.registers_gpus()};
    }

    if (options.low_latency && options.mode == Mode::ud)
        refuse_on_obstacle(context, "+service=low-latency", "service levels need +mode=srd");

    // A send that retries a busy receiver for ever would borrow its buffer for ever.
    const bool sends_end = options.mode == Mode::ud || plan.can_limit_rnr;
    plan.sends_in_place = device.can_gather && sends_end && verbs::registration_survives_fork();

    size_packets(plan, port);
    size_queues(plan, device, options.depth.value_or(default_depth), context.limits().max_cqe);
    return plan;
}

std::string summarize(const Plan& plan) {
    std::string path = plan.path == DataPath::direct ? "direct rings" : "ibv_wr_* calls";
    if (!plan.rings_obstacle.empty()) path += fmt::format(" ({})", plan.rings_obstacle);

    std::string_view rdma = plan.rdma.can_read ? "RDMA read" : "no RDMA";
    if (plan.rdma.can_write) rdma = plan.rdma.can_read ? "RDMA read and write" : "RDMA write";

    return fmt::format("{}, {}, {}, {} B inline",
                       plan.mode == Mode::srd ? "SRD" : "UD with Braid's reliability", path, rdma,
                       plan.inline_size);
}

}  // namespace braid::driver::efa
