// fi_rma(3).
#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

ssize_t post_read(Endpoint& endpoint, const iovec* list, std::size_t count, fi_addr_t from,
                  RemoteMemory source, const PostOptions& options) noexcept {
    // A read has no bytes to copy, and FI_INJECT among the default flags is meant for the other calls.
    PostOptions reading = options;
    reading.copy = false;
    reading.data.reset();
    return post_parts<Bytes>(endpoint, list, count, [&](auto& core, auto parts) {
        return core.read(endpoint.destination(from), parts, source, reading);
    });
}

ssize_t post_write(Endpoint& endpoint, const iovec* list, std::size_t count, fi_addr_t to,
                   RemoteMemory target, const PostOptions& options) noexcept {
    return post_parts<ConstBytes>(endpoint, list, count, [&](auto& core, auto parts) {
        return core.write(endpoint.destination(to), parts, target, options);
    });
}

ssize_t write_buffer(Endpoint& endpoint, const void* buffer, std::size_t length, fi_addr_t to,
                     RemoteMemory target, const PostOptions& options) noexcept {
    return post(endpoint, [&](auto& core) {
        return core.write(endpoint.destination(to), bytes_of(buffer, length), target, options);
    });
}

/// fi_readmsg and fi_writemsg.
template <auto Post>
ssize_t post_message(Endpoint& endpoint, const fi_msg_rma* message, std::uint64_t flags) noexcept {
    if ((flags & unsupported_levels) != 0) return endpoint.refuse(FI_EBADFLAGS);
    if (message->rma_iov_count != 1) return endpoint.refuse(FI_EINVAL);
    std::size_t length = 0;
    for (const iovec& part : std::span(message->msg_iov, message->iov_count)) length += part.iov_len;
    const fi_rma_iov& remote = *message->rma_iov;
    if (length > remote.len) return endpoint.refuse(FI_EINVAL);
    return Post(endpoint, message->msg_iov, message->iov_count, message->addr, {remote.key, remote.addr},
                endpoint.post_options(flags, message->context, message->data));
}

/// fi_readv and fi_writev.
template <auto Post>
ssize_t post_list(Endpoint& endpoint, const iovec* list, void** /*desc*/, std::size_t count, fi_addr_t peer,
                  std::uint64_t offset, std::uint64_t key, void* context) noexcept {
    return Post(endpoint, list, count, peer, {key, offset}, plain_options(endpoint, context));
}

ssize_t read(Endpoint& endpoint, void* buffer, std::size_t length, void* /*desc*/, fi_addr_t from,
             std::uint64_t offset, std::uint64_t key, void* context) noexcept {
    const iovec part{buffer, length};
    return post_read(endpoint, &part, 1, from, {key, offset}, plain_options(endpoint, context));
}

ssize_t write(Endpoint& endpoint, const void* buffer, std::size_t length, void* /*desc*/, fi_addr_t to,
              std::uint64_t offset, std::uint64_t key, void* context) noexcept {
    return write_buffer(endpoint, buffer, length, to, {key, offset}, plain_options(endpoint, context));
}

ssize_t write_data(Endpoint& endpoint, const void* buffer, std::size_t length, void* /*desc*/,
                   std::uint64_t data, fi_addr_t to, std::uint64_t offset, std::uint64_t key,
                   void* context) noexcept {
    return write_buffer(endpoint, buffer, length, to, {key, offset}, plain_options(endpoint, context, data));
}

ssize_t inject(Endpoint& endpoint, const void* buffer, std::size_t length, fi_addr_t to, std::uint64_t offset,
               std::uint64_t key) noexcept {
    return write_buffer(endpoint, buffer, length, to, {key, offset}, inject_options(endpoint));
}

ssize_t inject_data(Endpoint& endpoint, const void* buffer, std::size_t length, std::uint64_t data,
                    fi_addr_t to, std::uint64_t offset, std::uint64_t key) noexcept {
    return write_buffer(endpoint, buffer, length, to, {key, offset}, inject_options(endpoint, data));
}

}  // namespace

fi_ops_rma rma_ops{
    .size = sizeof(fi_ops_rma),
    .read = call<&read>,
    .readv = call<&post_list<post_read>>,
    .readmsg = call<&post_message<post_read>>,
    .write = call<&write>,
    .writev = call<&post_list<post_write>>,
    .writemsg = call<&post_message<post_write>>,
    .inject = call<&inject>,
    .writedata = call<&write_data>,
    .injectdata = call<&inject_data>,
};

}  // namespace braid::ofi
