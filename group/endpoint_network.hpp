#pragma once

#include <map>

#include <braid/endpoint.hpp>

#include "group/engine.hpp"

namespace braid::group {

/// The Network, on an endpoint of its own. A watch is a receive for a tag that is never sent: it makes Braid
/// check that the peer is alive, and fails with the cause when the peer is not.
class EndpointNetwork final : public Network {
public:
    /// Throws Error.
    explicit EndpointNetwork(const ProcessOptions& options);

    Address contact() const { return endpoint_.address(); }

    void send(std::span<const Address> to, const Message& message) override;
    void watch(const Address& contact) override;
    void watch_only(const Contacts& contacts) override;
    bool is_sending_to(const Contacts& contacts) override;

    /// Passes one batch of messages and losses to the engine. Returns whether there may be more.
    bool deliver(Engine& engine);
    /// Sleeps until something happens, or wake() is called.
    void wait(Timeout timeout) { queue_.wait(timeout); }
    /// For any thread.
    void wake() { queue_.interrupt(); }
    /// Gives what was sent a short while to arrive.
    void close() { endpoint_.close(); }

private:
    /// A table entry, which lasts as long as it is watched or has a pending operation.
    struct Peer {
        Peer(AddressTable& owner, const Address& address)
            : table(owner), contact(address), id(owner.insert(address)) {}
        Peer(const Peer&) = delete;
        ~Peer() { table.remove(id); }

        AddressTable& table;
        Address contact;
        PeerId id;
        void* watch = nullptr;  ///< The context of that receive.
        Status loss = Status::ok;
    };

    /// A send, or with no bytes a watch. Its address is the operation's context.
    struct PendingOp {
        std::shared_ptr<Peer> peer;
        std::shared_ptr<const std::vector<std::byte>> bytes;
    };

    std::shared_ptr<Peer> watched(const Address& contact);
    void unwatch(const Peer& peer);
    PendingOp* open(PendingOp op);
    void complete(void* context, Status status);
    void post_backlog();
    void on_arrival(const Completion& completion, Engine& engine);
    bool report_loss(Engine& engine);

    Domain domain_;
    AddressTable table_;
    CompletionQueue queue_;
    std::map<Address, std::shared_ptr<Peer>, ByBytes> watched_;
    std::map<const void*, std::unique_ptr<PendingOp>> pending_;
    std::deque<PendingOp*> backlog_;  ///< Sends that the endpoint has had no room for.
    std::deque<std::shared_ptr<Peer>> losses_;
    /// One receive at a time keeps each sender's order. Only the pages that messages reach cost memory.
    std::unique_ptr<std::byte[]> buffer_ = std::make_unique_for_overwrite<std::byte[]>(Message::max_size);
    bool is_receiving_ = false;
    Endpoint endpoint_;  ///< Last, so that it closes before the buffers are freed.
};

}  // namespace braid::group
