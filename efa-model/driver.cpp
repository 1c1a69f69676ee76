#include "efa-model/driver.hpp"

#include <fcntl.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "efa-model/abi.hpp"

namespace efa_model {
namespace {

constexpr std::uint32_t amazon = 0x1d0f;

bool destroys_something(std::uint32_t command) {
    return command == IB_USER_VERBS_CMD_DEALLOC_PD || command == IB_USER_VERBS_CMD_DEREG_MR ||
           command == IB_USER_VERBS_CMD_DESTROY_AH || command == IB_USER_VERBS_CMD_DESTROY_CQ ||
           command == IB_USER_VERBS_CMD_DESTROY_QP;
}

}  // namespace

Driver::Driver(const Settings& settings, DeviceId port, Fabric& fabric, Report& report, DoorbellTrap& trap,
               const File& wake)
    : device_{settings, port, fabric, report, trap},
      share_(fabric, port, wake),
      port_changes_reported_(device_.adapter.port_changes()) {
    device_.memory_file.reset(memfd_create("efa-model", MFD_CLOEXEC));
    if (ftruncate(device_.memory_file.fd(), sizeof(DeviceMemory)) != 0) fail("make the device's memory");
    device_.memory = map_as<DeviceMemory>(device_.memory_file.fd());
    if (!device_.memory) fail("map the device's memory");
    device_.memory->initialize(port, settings.capabilities, wake.fd());
    device_.memory->resets = device_.adapter.resets();
    require(device_.adapter.health() != Health::fatal, EIO);
    device_.memory->cut = settings.faults.port_down || settings.faults.cut_after == 0;
    if (settings.largest_pinned > 0) create_pin_tables();
    device_.adapter.switched_on = true;
}

Driver::~Driver() {
    DeviceMemory& memory = *device_.memory;
    const std::lock_guard lock(memory);
    for (const auto& [number, queue] : send_queues_) {
        memory.queue_pairs[number].exists = false;
        device_.fabric.queue_pairs.release(device_.port, number);
    }
    memory.closed = true;
    device_.report.lower(Counter::live_registrations, regions_);
    device_.report.lower(Counter::registered_bytes, registered_bytes_);
    // Peers and children of fork may keep the pin tables, and the mapping, for a long time.
    if (device_.own_pins) {
        device_.own_pins->unpin_all();
        device_.pins_for_peers->unpin_all();
    }
    clear(memory.send_rings);
    clear(memory.receive_rings);
    clear(memory.completion_rings);
}

void Driver::execute(Command& command) {
    if (command.is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY)) return query_gid(command);
    // No interconnect ids: every output stays invalid.
    if (command.is(UVERBS_OBJECT_MR, abi::query_region_method)) return;
    if (command.is(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR)) return create_dmabuf_region(command);
    // This makes libibverbs fall back to the older commands, which it wraps in INVOKE_WRITE.
    require(command.is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE), EPROTONOSUPPORT);
    // The answer to its probe for that method.
    require(command.has(UVERBS_ATTR_CORE_IN), ENOSPC);
    try {
        dispatch(command);
    } catch (const Refusal&) {
        device_.report.count(Counter::refused_commands);
        throw;
    }
}

void Driver::dispatch(Command& command) {
    const auto code = command.input<std::uint32_t>(UVERBS_ATTR_WRITE_CMD);
    require(!device_.is_dead() || destroys_something(code), EIO);
    switch (code) {
    case IB_USER_VERBS_CMD_GET_CONTEXT: return open_context(command);
    case IB_USER_VERBS_CMD_QUERY_DEVICE: return query_device(command, false);
    case IB_USER_VERBS_CMD_QUERY_DEVICE | IB_USER_VERBS_CMD_FLAG_EXTENDED: return query_device(command, true);
    case IB_USER_VERBS_CMD_QUERY_PORT: return query_port(command);
    case IB_USER_VERBS_CMD_ALLOC_PD: return create_domain(command);
    case IB_USER_VERBS_CMD_DEALLOC_PD: return destroy_domain(command);
    case IB_USER_VERBS_CMD_REG_MR: return create_region(command);
    case IB_USER_VERBS_CMD_DEREG_MR: return destroy_region(command);
    case IB_USER_VERBS_CMD_CREATE_AH: return create_address_handle(command);
    case IB_USER_VERBS_CMD_DESTROY_AH: return destroy_address_handle(command);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
        return command.output(ib_uverbs_create_comp_channel_resp{static_cast<std::uint32_t>(open_pipe(0))});
    case IB_USER_VERBS_CMD_CREATE_CQ: return create_completion_queue(command);
    case IB_USER_VERBS_CMD_DESTROY_CQ: return destroy_completion_queue(command);
    case IB_USER_VERBS_CMD_CREATE_QP: return create_queue_pair(command);
    case IB_USER_VERBS_CMD_MODIFY_QP: return modify_queue_pair(command);
    case IB_USER_VERBS_CMD_QUERY_QP: return query_queue_pair(command);
    case IB_USER_VERBS_CMD_DESTROY_QP: return destroy_queue_pair(command);
    default: throw Refusal{EOPNOTSUPP};
    }
}

void Driver::open_context(Command& command) {
    const Capabilities& offered = device_.settings.capabilities;
    const int async_fd = open_pipe(0);
    async_events_.reset(reopen(getpid(), async_fd, O_RDWR | O_NONBLOCK));
    command.output(ib_uverbs_get_context_resp{.async_fd = static_cast<std::uint32_t>(async_fd),
                                              .num_comp_vectors = completion_vectors});
    abi::ContextReply reply{};
    reply.commands_with_driver_data = abi::query_device_and_create_ah;
    reply.sub_queues = offered.sub_cqs ? max_sub_queues : 1;
    reply.inline_size = narrow_inline;
    reply.wide_inline_size = offered.wide_wqe ? wide_inline : narrow_inline;
    reply.send_ring_bytes = max_send_depth * narrow_wqe;
    reply.batch = device_.settings.limits.batch;
    reply.min_send_depth = min_send_depth;
    command.driver_output(reply);
}

void Driver::query_device(Command& command, bool extended) const {
    const Capabilities& offered = device_.settings.capabilities;
    const Limits& limits = device_.settings.limits;

    ib_uverbs_ex_query_device_resp generic{};
    generic.response_length = sizeof generic;
    ib_uverbs_query_device_resp& base = generic.base;
    std::memcpy(&base.node_guid, device_.port.gid().data() + 8, sizeof base.node_guid);
    base.max_mr_size = limits.pages * device_page_size;
    base.page_size_cap = 0xfffff000;
    base.vendor_id = amazon;
    base.vendor_part_id = base.hw_ver = offered.device_id();
    base.max_qp = limits.qp;
    base.max_qp_wr = max_send_depth;
    base.max_sge = max_send_buffers;
    base.max_sge_rd = 1;
    base.max_cq = max_completion_queues;
    base.max_cqe = max_completion_depth;
    base.max_mr = limits.mr;
    base.max_pd = limits.pd;
    base.max_ah = limits.ah;
    base.max_pkeys = 1;
    base.phys_port_cnt = 1;
    if (!extended) return command.output(base);
    command.output(generic);

    abi::DeviceReply reply{};
    reply.send_depth = max_send_depth;
    reply.receive_depth = max_receive_depth;
    reply.send_buffers = max_send_buffers;
    reply.receive_buffers = max_receive_buffers;
    reply.rdma_size = offered.read || offered.write ? limits.rdma : 0;
    reply.read = offered.read;
    reply.write = offered.write;
    reply.rnr_retry = offered.rnr_retry;
    reply.interrupts = offered.interrupts;
    reply.source_gid = true;
    reply.unsolicited = offered.unsolicited;
    reply.wide_ids = offered.wide_ids;
    command.driver_output(reply);
}

void Driver::query_port(Command& command) const {
    constexpr std::uint8_t link_disabled = 3, link_up = 5, four_lanes = 2, lane_of_25_gbit = 32;
    require(command.input<ib_uverbs_query_port>().port_num == 1, EINVAL);
    const bool is_down = device_.settings.faults.port_down || device_.adapter.health() == Health::down;
    const std::uint64_t message = device_.settings.limits.message;

    ib_uverbs_query_port_resp reply{};
    reply.state = is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    reply.phys_state = is_down ? link_disabled : link_up;
    reply.max_msg_sz = message;
    // IBV_MTU_256 is 1, and each value after it doubles.
    reply.max_mtu = reply.active_mtu = std::min<int>(IBV_MTU_4096, std::bit_width(message / 256));
    reply.gid_tbl_len = reply.pkey_tbl_len = reply.lmc = reply.max_vl_num = 1;
    reply.active_width = four_lanes;
    reply.active_speed = lane_of_25_gbit;
    command.output(reply);
}

// libibverbs could read this from sysfs, but it remembers that path across fork, where the host may change.
void Driver::query_gid(Command& command) const {
    require(command.input<std::uint32_t>(UVERBS_ATTR_QUERY_GID_ENTRY_PORT) == 1, EINVAL);
    require(command.input<std::uint32_t>(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX) == 0, EINVAL);
    ib_uverbs_gid_entry entry{.port_num = 1, .gid_type = IB_UVERBS_GID_TYPE_IB};
    std::memcpy(entry.gid, device_.port.gid().data(), sizeof entry.gid);
    command.output(entry, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY);
}

void* Driver::map(std::uint64_t key, std::size_t length, int protection) {
    require(key >= key_of(device_.memory->send_rings), EINVAL);
    void* address = mmap(nullptr, length, protection, MAP_SHARED, device_.memory_file.fd(), key);
    require(address != MAP_FAILED, errno);
    for (auto& [number, queue] : send_queues_) {
        if (key == key_of(&device_.memory->send_rings[number].doorbell)) queue.trap_doorbell(address);
    }
    return address;
}

std::uint64_t Driver::key_of(const void* part) const {
    return static_cast<const char*>(part) - reinterpret_cast<const char*>(device_.memory.get());
}

void Driver::clear(void* part, std::size_t size) {
    madvise(part, size, MADV_REMOVE);
}

bool Driver::fetch(Time now) {
    bool any = false;
    for (auto& [number, queue] : send_queues_) any |= queue.fetch(now);
    return any;
}

void Driver::on_write(const DoorbellTrap::Write& write, Time now) {
    for (auto& [number, queue] : send_queues_) queue.on_write(write, now);
}

void Driver::report_health() {
    if (!async_events_) return;
    const auto raise = [&](ibv_event_type type, std::uint64_t port) {
        const ib_uverbs_async_event_desc event{.element = port, .event_type = type};
        // The pipe holds 4,096 events. A program that reads none loses the later ones.
        [[maybe_unused]] const ssize_t written = write(async_events_.fd(), &event, sizeof event);
    };
    const std::uint32_t port_changes = device_.adapter.port_changes();
    if (device_.is_dead()) {
        raise(IBV_EVENT_DEVICE_FATAL, 0);
        return async_events_.reset();
    }
    while (port_changes_reported_ != port_changes) {
        raise(++port_changes_reported_ % 2 == 1 ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE, 1);
    }
}

Time Driver::work(Network& network, Time now) {
    report_health();
    Time next = never;
    for (auto& [number, queue] : send_queues_) {
        next = std::min(next, queue.watch(now));
        next = std::min(next, network.run(queue, now));
    }
    return std::min(next, raise_events(now));
}

}  // namespace efa_model
