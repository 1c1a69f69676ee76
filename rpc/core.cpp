#include "rpc/core.hpp"

namespace braid::rpc {

// The largest transmit depth, so that operations that wait for a dead peer leave room for other peers.
Core::Core(Domain& domain, const Options& options)
    : peers(domain),
      queue(domain),
      endpoint(peers, queue,
               {.listen = options.listen,
                .transmit_depth = max_transmit_depth,
                .close_awaits_matches = true,
                .accept_peers = true,
                .report_arrivals = true,
                .share_port = options.share_port}),
      buffers(*this),
      client(endpoint, queue, buffers, options.max_size),
      server(peers, endpoint, buffers, options.max_size) {}

[[gnu::always_inline]] inline void Core::dispatch(const Completion& completion) {
    if (completion.operation == Operation::arrival) {
        const bool is_request = !completion.tagged || completion.tag == large_request_tag;
        return is_request ? server.on_arrival(completion) : client.on_arrival(completion);
    }
    if (completion.operation == Operation::peer_left && observer && calls_back_)
        return observer(completion.peer, completion.status);
    if (completion.context == nullptr) return;  // A peer has come or gone, or has missed a small reply.
    if (Client::is_request(completion)) {
        if (calls_back_) client.on_request_sent(completion);
        return;
    }
    switch (static_cast<const Context*>(completion.context)->kind) {
    case Context::Kind::small_request:
    case Context::Kind::announced_request: return server.on_request(completion);
    case Context::Kind::large_reply: return server.on_reply_sent(completion);
    case Context::Kind::call:
        if (calls_back_) client.on_received(completion);
    }
}

bool Core::poll() {
    server.post_receives();
    if (!has_unhandled()) {
        count_ = queue.poll(batch_);
        next_ = 0;
    }
    if (!has_unhandled()) return false;
    // The client and server must not read a completion after calling the program, whose poll may overwrite
    // it.
    while (has_unhandled()) dispatch(batch_[next_++]);
    return true;
}

void Core::close(bool calls_back) {
    is_closed_ = true;
    calls_back_ = calls_back;
    buffers.disconnect();
    endpoint.shutdown();
    while (poll()) {
    }
}

}  // namespace braid::rpc
