#include "ofi-shim/completion_queue.hpp"

#include <algorithm>

#include "ofi-shim/abi.hpp"

namespace braid::ofi {
namespace {

/// Indexed by Operation, then by whether it is tagged.
constexpr std::uint64_t operation_flags[][2] = {
    {FI_SEND | FI_MSG, FI_SEND | FI_TAGGED},
    {FI_RECV | FI_MSG, FI_RECV | FI_TAGGED},
    {FI_RMA | FI_WRITE, FI_RMA | FI_WRITE},
    {FI_RMA | FI_READ, FI_RMA | FI_READ},
    {FI_ATOMIC | FI_WRITE, FI_ATOMIC | FI_WRITE},
    {FI_ATOMIC | FI_READ, FI_ATOMIC | FI_READ},
    {FI_RMA | FI_REMOTE_WRITE, FI_RMA | FI_REMOTE_WRITE},
    {FI_ATOMIC | FI_REMOTE_WRITE, FI_ATOMIC | FI_REMOTE_WRITE},
    {FI_MULTI_RECV, FI_MULTI_RECV},
};
// The shim asks for none of the later kinds.
static_assert(std::size(operation_flags) == static_cast<std::size_t>(Operation::release) + 1);

std::uint64_t flags_of(const Completion& done) noexcept {
    return operation_flags[static_cast<std::size_t>(done.operation)][done.tagged] |
           (done.has_data ? FI_REMOTE_CQ_DATA : 0) | (done.released ? FI_MULTI_RECV : 0);
}

/// Each entry format extends the one before it, so the size tells which fields it has.
template <class Entry>
void translate(const Completion& done, Entry& entry) noexcept {
    entry.op_context = done.context;
    if constexpr (sizeof(Entry) >= sizeof(fi_cq_msg_entry)) {
        entry.flags = flags_of(done);
        entry.len = done.length;
    }
    if constexpr (sizeof(Entry) >= sizeof(fi_cq_data_entry)) {
        entry.buf = done.buffer;
        entry.data = done.data;
    }
    if constexpr (sizeof(Entry) >= sizeof(fi_cq_tagged_entry)) entry.tag = done.tag;
}

/// Room for one read's completions. It is a union so that they are not initialised on every read.
union Batch {
    static constexpr std::size_t capacity = 64;

    Batch() noexcept {}
    Completion completions[capacity];
};

template <class Entry>
[[gnu::always_inline]] inline ssize_t read_from(CompletionQueue& queue, void* buffer, std::size_t capacity,
                                                fi_addr_t* sources) noexcept {
    Batch batch;
    const auto [count, failure_is_next] =
        queue.core->poll_until_failure({batch.completions, std::min(capacity, Batch::capacity)});
    if (count == 0) return failure_is_next ? -FI_EAVAIL : -FI_EAGAIN;

    for (std::size_t index = 0; index < count; ++index) {
        translate(batch.completions[index], static_cast<Entry*>(buffer)[index]);
        if (sources != nullptr) sources[index] = queue.source_for(batch.completions[index].peer);
    }
    return count;
}

template <class Entry>
ssize_t read(CompletionQueue& queue, void* buffer, std::size_t capacity) noexcept {
    return read_from<Entry>(queue, buffer, capacity, nullptr);
}

/// The threshold is only an optimisation, which a provider may ignore.
template <class Entry>
ssize_t wait_and_read_from(CompletionQueue& queue, void* buffer, std::size_t capacity, fi_addr_t* sources,
                           const void* /*threshold*/, int timeout) noexcept {
    const Deadline deadline(timeout);
    while (true) {
        const ssize_t result = read_from<Entry>(queue, buffer, capacity, sources);
        if (result != -FI_EAGAIN) return result;
        // Another thread may take what ended the wait.
        if (queue.core.fixed().wait(deadline.remaining()) != Status::ok) return -FI_EAGAIN;
        if (capacity == 0) return 0;
    }
}

template <class Entry>
ssize_t wait_and_read(CompletionQueue& queue, void* buffer, std::size_t capacity, const void* threshold,
                      int timeout) noexcept {
    return wait_and_read_from<Entry>(queue, buffer, capacity, nullptr, threshold, timeout);
}

int interrupt(CompletionQueue& queue) noexcept {
    queue.core.fixed().interrupt();
    return 0;
}

/// Whether an entry's err_data is text. An unknown sender's is its address. The common errors have no
/// err_data, since many pass fi_cq_readerr an entry that they have not initialised.
bool has_text(Status status) noexcept {
    return status != Status::unknown_sender && status != Status::no_message && status != Status::cancelled &&
           status != Status::truncated;
}

/// An entry's prov_errno is its Status.
const char* explain(CompletionQueue& /*queue*/, int error, const void* data, char* buffer,
                    std::size_t capacity) noexcept {
    const auto status = static_cast<Status>(error);
    const char* text =
        data != nullptr && has_text(status) ? static_cast<const char*>(data) : describe(status);
    return error_text(text, buffer, capacity);
}

template <class Entry>
fi_ops_cq queue_ops{
    .size = sizeof(fi_ops_cq),
    .read = call<&read<Entry>>,
    .readfrom = call<&read_from<Entry>>,
    .readerr = call<&CompletionQueue::read_error>,
    .sread = call<&wait_and_read<Entry>>,
    .sreadfrom = call<&wait_and_read_from<Entry>>,
    .signal = call<&interrupt>,
    .strerror = call<&explain>,
};

fi_ops_cq* ops_for(fi_cq_format format) {
    switch (format) {
    case FI_CQ_FORMAT_CONTEXT: return &queue_ops<fi_cq_entry>;
    case FI_CQ_FORMAT_MSG: return &queue_ops<fi_cq_msg_entry>;
    case FI_CQ_FORMAT_DATA: return &queue_ops<fi_cq_data_entry>;
    case FI_CQ_FORMAT_TAGGED: return &queue_ops<fi_cq_tagged_entry>;
    default: throw Refusal(FI_EINVAL, "fi_cq_attr::format is not a format");
    }
}

/// Returns how many bytes it wrote. Without memory it leaves the address out, since the entry has been taken.
std::size_t write_error_data(const Failure& failure, AddressFormat format, std::span<char> out) try {
    const Status status = failure.completion.status;
    if (status == Status::unknown_sender) return format.encode(failure.address).copy(out.data(), out.size());
    if (!has_text(status)) return 0;

    std::string text = describe(status);
    if (failure.address != Address()) text += " (peer " + failure.address.to_string() + ")";
    return std::min(out.size(), copy_text(text, out.data(), out.size()));
} catch (const std::bad_alloc&) {
    const Status status = failure.completion.status;
    return has_text(status) ? std::min(out.size(), copy_text(describe(status), out.data(), out.size())) : 0;
}

}  // namespace

CompletionQueue::CompletionQueue(Domain& parent, fi_cq_attr& attributes, void* context)
    : Object(FI_CLASS_CQ, context),
      domain(parent),
      core(parent.core),
      wait_object(core, attributes.wait_obj, attributes.wait_set) {
    require((attributes.flags & ~FI_AFFINITY) == 0, FI_EINVAL, "fi_cq_open takes no flag but FI_AFFINITY");
    if (attributes.format == FI_CQ_FORMAT_UNSPEC) attributes.format = FI_CQ_FORMAT_CONTEXT;
    ops = ops_for(attributes.format);
}

void CompletionQueue::report_sources_of(const std::shared_ptr<UserIds>& vector) {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<UserIds>& other : vectors_) {
        if (other == vector || !other->is_open) continue;
        UserIds::require_own_queue(!other->is_used && !vector->is_used);
        other->shares_queue = vector->shares_queue = true;
    }
    if (std::ranges::count(vectors_, vector) == 0) vectors_.push_back(vector);
    user_ids_ = vector.get();
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry* entry, std::uint64_t /*flags*/) {
    const std::optional<Failure> failure = core->take_failure();
    if (!failure) return -FI_EAGAIN;

    const Completion& failed = failure->completion;
    translate(failed, *entry);
    entry->olen = failed.cut_off;
    entry->err = error_number(failed.status);
    entry->prov_errno = static_cast<int>(failed.status);

    const std::uint32_t version = domain->fabric->api_version;
    if (version >= FI_VERSION(1, 20)) abi::source_of(*entry) = source_for(failed.peer);

    const bool has_size = version >= FI_VERSION(1, 5);
    const std::span<char> data = error_data_buffer(*entry, has_size, error_data_);
    const std::size_t size = write_error_data(*failure, domain->format, data);
    entry->err_data = data.data();
    if (has_size) entry->err_data_size = size;
    return 1;
}

}  // namespace braid::ofi
