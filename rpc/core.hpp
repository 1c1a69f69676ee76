#pragma once

#include "rpc/client.hpp"
#include "rpc/server.hpp"

namespace braid::rpc {

/// The state behind a Node. It passes each completion to the client or the server.
class Core {
public:
    Core(Domain& domain, const Options& options);

    static Request make_request(OwnedBuffer buffer) { return Request(std::move(buffer)); }

    bool has_unhandled() const { return next_ < count_; }
    bool is_closed() const { return is_closed_; }
    bool poll();
    /// With `calls_back`, the calls that were under way run their callbacks.
    void close(bool calls_back);

    AddressTable peers;
    CompletionQueue queue;
    Endpoint endpoint;
    Buffers buffers;
    Client client;
    Server server;
    std::function<void(PeerId, Status)> observer;

private:
    void dispatch(const Completion& completion);

    // A handler may poll too, or throw, so the place in the batch is kept here.
    std::array<Completion, 16> batch_;
    std::size_t next_ = 0;
    std::size_t count_ = 0;
    bool is_closed_ = false;
    bool calls_back_ = true;
};

}  // namespace braid::rpc
