#pragma once

#include <vector>

#include "rpc/protocol.hpp"

namespace braid::rpc {

/// What an operation's context points to.
struct Context {
    enum class Kind : std::uint8_t { small_request, announced_request, large_reply, call };
    Kind kind{};
};

/// The bytes of one request or reply.
struct Buffer : Context {
    /// Points to null once the node has closed. The program's requests and replies may outlive the node.
    std::shared_ptr<Core*> core;
    std::unique_ptr<std::byte[]> storage;
    Bytes bytes;

    // For a request.
    PeerId peer = any_peer;
    std::optional<Address> address;  ///< Of a peer that is in the table.
    CallId call = 0;
    bool owes_reply = false;
};

/// Keeps small buffers for reuse, so that steady calls allocate nothing.
class Buffers {
public:
    explicit Buffers(Core& core) : core_(std::make_shared<Core*>(&core)) { spare_.reserve(most_spare); }

    /// Throws std::bad_alloc.
    OwnedBuffer take(std::size_t size) {
        std::unique_ptr<Buffer> buffer;
        if (size <= max_small_size && !spare_.empty()) {
            buffer = std::move(spare_.back());
            spare_.pop_back();
        } else {
            buffer = std::make_unique<Buffer>();
            buffer->core = core_;
            buffer->storage = std::make_unique_for_overwrite<std::byte[]>(std::max(size, max_small_size));
        }
        buffer->bytes = {buffer->storage.get(), size};
        return OwnedBuffer(buffer.release());
    }

    void give_back(std::unique_ptr<Buffer> buffer) noexcept {
        if (buffer->bytes.size() <= max_small_size && spare_.size() < most_spare)
            spare_.push_back(std::move(buffer));
    }

    /// From now on, buffers are freed and no request is answered.
    void disconnect() noexcept { *core_ = nullptr; }

private:
    static constexpr std::size_t most_spare = 1024;

    std::shared_ptr<Core*> core_;
    std::vector<std::unique_ptr<Buffer>> spare_;
};

}  // namespace braid::rpc
