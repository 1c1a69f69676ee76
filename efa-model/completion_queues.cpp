// The driver's commands for completion queues, and their interrupts.
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <mutex>
#include <vector>

#include "efa-model/abi.hpp"
#include "efa-model/driver.hpp"

namespace efa_model {
namespace {

using namespace std::chrono_literals;

/// Arming is a write to memory that wakes nobody. This finds a queue armed with completions still unread.
constexpr auto arm_check_interval = 10ms;

bool post_event(const File& pipe, std::uint64_t user_handle) {
    const ib_uverbs_comp_event_desc event{user_handle};
    return write(pipe.fd(), &event, sizeof event) == sizeof event;
}

/// Takes one queue's unread events out of a channel that others may share, and returns how many.
std::uint32_t withdraw_events(const File& pipe, std::uint64_t user_handle) {
    std::vector<std::uint64_t> unread;
    ib_uverbs_comp_event_desc event{};
    while (read(pipe.fd(), &event, sizeof event) == sizeof event) unread.push_back(event.cq_handle);
    const std::uint32_t withdrawn = std::erase(unread, user_handle);
    for (const std::uint64_t other : unread) post_event(pipe, other);
    return withdrawn;
}

}  // namespace

void Driver::create_completion_queue(Command& command) {
    const auto request = command.input<ib_uverbs_create_cq>();
    const auto extra = command.driver_input<abi::CompletionQueueRequest>();
    const Capabilities& offered = device_.settings.capabilities;
    const bool has_channel = request.comp_channel >= 0;
    require(offered.interrupts || !has_channel, EOPNOTSUPP);
    require(std::has_single_bit(request.cqe) && request.cqe <= max_completion_depth, EINVAL);
    require(request.comp_vector < completion_vectors, EINVAL);
    require(extra.sub_queues == (offered.sub_cqs ? max_sub_queues : 1), EINVAL);
    const bool is_short = extra.entry_size == sizeof(Completion) / 2;
    require(extra.entry_size == sizeof(Completion) || (is_short && !extra.source_gid), EINVAL);

    DeviceMemory& memory = *device_.memory;
    const std::lock_guard lock(memory);
    std::uint16_t index = 0;
    while (index < max_completion_queues && memory.completion_queues[index].depth != 0) ++index;
    require(index < max_completion_queues, ENOMEM);
    if (has_channel) {
        const int pipe = reopen(getpid(), request.comp_channel, O_RDWR | O_NONBLOCK);
        require(pipe >= 0, EBADF);
        channels_[index].pipe.reset(pipe);
        channels_[index].user_handle = request.user_handle;
    }
    memory.completion_queues[index] = {.depth = request.cqe,
                                       .entry_size = extra.entry_size,
                                       .has_doorbell = offered.interrupts,
                                       .has_channel = has_channel,
                                       .reports_gid = extra.source_gid != 0};

    command.output(ib_uverbs_create_cq_resp{.cq_handle = index, .cqe = request.cqe});
    const CompletionRing& ring = memory.completion_rings[index];
    command.driver_output(abi::CompletionQueueReply{
        .has_doorbell = offered.interrupts,
        .ring_key = key_of(ring.entries),
        .ring_bytes = whole_pages(std::size_t{request.cqe} * extra.entry_size * extra.sub_queues),
        .index = index,
        .doorbell_key = key_of(&ring.doorbell)});
}

void Driver::destroy_completion_queue(Command& command) {
    const std::uint32_t index = command.input<ib_uverbs_destroy_cq>().cq_handle;
    DeviceMemory& memory = *device_.memory;
    const std::lock_guard lock(memory);
    require(index < max_completion_queues && memory.completion_queues[index].depth != 0, EINVAL);
    require(memory.completion_queues[index].demand == 0, EBUSY);
    memory.completion_queues[index] = {};
    clear(memory.completion_rings[index]);

    // libibverbs waits until this many events have been acknowledged.
    ib_uverbs_destroy_cq_resp reply{};
    if (const auto node = channels_.extract(index)) {
        const Channel& channel = node.mapped();
        reply.comp_events_reported = channel.events - withdraw_events(channel.pipe, channel.user_handle);
    }
    command.output(reply);
}

Time Driver::raise_events(Time now) {
    if (channels_.empty()) return never;
    const std::unique_lock lock(*device_.memory, std::try_to_lock);
    if (!lock) return now + lock_retry;
    for (auto& [index, channel] : channels_) {
        if (!device_.memory->take_event(index)) continue;
        device_.report.count(Counter::interrupts);
        channel.events += post_event(channel.pipe, channel.user_handle);
    }
    return now + arm_check_interval;
}

}  // namespace efa_model
