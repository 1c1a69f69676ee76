#include "group/endpoint_network.hpp"

#include <braid/log.hpp>

namespace braid::group {
namespace {

Settings for_one_thread(Settings settings) {
    settings.threading = Threading::single;
    return settings;
}

}  // namespace

EndpointNetwork::EndpointNetwork(const ProcessOptions& options)
    : domain_(for_one_thread(options.settings)),
      table_(domain_),
      queue_(domain_),
      endpoint_(table_, queue_, {.listen = options.listen, .transmit_depth = max_transmit_depth}) {}

void EndpointNetwork::send(std::span<const Address> to, const Message& message) {
    const auto bytes = std::make_shared<const std::vector<std::byte>>(encode(message));
    for (const Address& contact : to) {
        std::shared_ptr<Peer> peer = watched(contact);
        // After a failure, a send would open a new connection and hide the lost messages.
        if (peer->loss == Status::ok) backlog_.push_back(open({std::move(peer), bytes}));
    }
    post_backlog();
}

void EndpointNetwork::watch(const Address& contact) {
    watched(contact);
}

void EndpointNetwork::watch_only(const Contacts& contacts) {
    for (auto entry = watched_.begin(); entry != watched_.end();) {
        const std::shared_ptr<Peer> peer = (entry++)->second;
        if (!contacts.contains(peer->contact)) unwatch(*peer);
    }
}

bool EndpointNetwork::is_sending_to(const Contacts& contacts) {
    return std::ranges::any_of(pending_, [&](const auto& entry) {
        const PendingOp& op = *entry.second;
        return op.bytes != nullptr && contacts.contains(op.peer->contact);
    });
}

std::shared_ptr<EndpointNetwork::Peer> EndpointNetwork::watched(const Address& contact) {
    if (const auto found = watched_.find(contact); found != watched_.end()) return found->second;
    auto peer = std::make_shared<Peer>(table_, contact);
    watched_[contact] = peer;
    peer->watch = open({peer, nullptr});
    const Status status =
        endpoint_.receive(Bytes{}, {.tag = watch_tag, .from = peer->id, .context = peer->watch});
    if (status != Status::ok) complete(peer->watch, status);
    return peer;
}

void EndpointNetwork::unwatch(const Peer& peer) {
    if (peer.watch != nullptr) endpoint_.cancel(peer.watch);
    watched_.erase(peer.contact);
}

EndpointNetwork::PendingOp* EndpointNetwork::open(PendingOp op) {
    auto owned = std::make_unique<PendingOp>(std::move(op));
    PendingOp* opened = owned.get();
    pending_[opened] = std::move(owned);
    return opened;
}

void EndpointNetwork::complete(void* context, Status status) {
    const std::shared_ptr<Peer> peer = pending_.at(context)->peer;
    pending_.erase(context);
    if (context == peer->watch) {
        peer->watch = nullptr;
        if (status == Status::ok || status == Status::truncated) status = Status::protocol_error;
    }
    if (status == Status::ok || peer->loss != Status::ok) return;
    peer->loss = status;
    losses_.push_back(peer);
}

void EndpointNetwork::post_backlog() {
    while (!backlog_.empty()) {
        PendingOp* op = backlog_.front();
        const Status status = endpoint_.send(op->peer->id, *op->bytes, {.tag = message_tag, .context = op});
        if (status == Status::again) return;
        backlog_.pop_front();
        if (status != Status::ok) complete(op, status);
    }
}

bool EndpointNetwork::deliver(Engine& engine) {
    post_backlog();
    if (!is_receiving_) {
        const Bytes buffer(buffer_.get(), Message::max_size);
        is_receiving_ = endpoint_.receive(buffer, {.tag = message_tag}) == Status::ok;
    }

    std::array<Completion, 64> completions;
    const std::size_t count = queue_.poll(completions);
    for (const Completion& completion : std::span(completions).first(count)) {
        if (completion.context != nullptr) {
            complete(completion.context, completion.status);
        } else {
            on_arrival(completion, engine);
        }
    }
    return count > 0 || report_loss(engine);
}

void EndpointNetwork::on_arrival(const Completion& completion, Engine& engine) {
    is_receiving_ = false;
    if (completion.status != Status::ok) return;  // Its sender died halfway, or is no Process.
    Message message;
    try {
        message = decode({buffer_.get(), completion.length});
    } catch (const Error& error) {
        return log(LogLevel::warn, std::string("dropped a message to a group: ") + error.what());
    }
    engine.on_message(message);
}

// A peer's last messages come before its loss. They may still wait behind another peer's long message.
bool EndpointNetwork::report_loss(Engine& engine) {
    if (losses_.empty() || endpoint_.peek({.tag = message_tag, .from = losses_.front()->id})) return false;
    const std::shared_ptr<Peer> peer = std::move(losses_.front());
    losses_.pop_front();
    const auto found = watched_.find(peer->contact);
    if (found == watched_.end() || found->second != peer) return true;
    unwatch(*peer);
    engine.on_lost(peer->contact, peer->loss);
    return true;
}

}  // namespace braid::group
