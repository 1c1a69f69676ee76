#include "group/courier.hpp"

#include <braid/log.hpp>

namespace braid::group {
namespace {

Settings for_one_thread(Settings settings) {
    settings.threading = Threading::single;
    return settings;
}

}  // namespace

Courier::Courier(const ProcessOptions& options)
    : domain_(for_one_thread(options.settings)),
      table_(domain_),
      queue_(domain_),
      endpoint_(table_, queue_, {.listen = options.listen, .transmit_depth = max_transmit_depth}) {}

void Courier::send(std::span<const Address> to, const Message& message) {
    const auto bytes = std::make_shared<const std::vector<std::byte>>(encode(message));
    for (const Address& contact : to) {
        std::shared_ptr<Peer> peer = watched(contact);
        // After a failure, a send would start a new session and hide the gap.
        if (peer->loss == Status::ok) backlog_.push_back(open({std::move(peer), bytes}));
    }
    post_backlog();
}

void Courier::watch(const Address& contact) {
    watched(contact);
}

void Courier::watch_only(const Contacts& contacts) {
    for (auto entry = watched_.begin(); entry != watched_.end();) {
        const std::shared_ptr<Peer> peer = (entry++)->second;
        if (!contacts.contains(peer->contact)) unwatch(*peer);
    }
}

bool Courier::is_sending_to(const Contacts& contacts) {
    return std::ranges::any_of(errands_, [&](const auto& entry) {
        const Errand& errand = *entry.second;
        return errand.bytes != nullptr && contacts.contains(errand.peer->contact);
    });
}

std::shared_ptr<Courier::Peer> Courier::watched(const Address& contact) {
    if (const auto found = watched_.find(contact); found != watched_.end()) return found->second;
    auto peer = std::make_shared<Peer>(table_, contact);
    watched_[contact] = peer;
    peer->watch = open({peer, nullptr});
    const Status status =
        endpoint_.receive(Bytes{}, {.tag = watch_tag, .from = peer->id, .context = peer->watch});
    if (status != Status::ok) settle(peer->watch, status);
    return peer;
}

void Courier::unwatch(const Peer& peer) {
    if (peer.watch != nullptr) endpoint_.cancel(peer.watch);
    watched_.erase(peer.contact);
}

Courier::Errand* Courier::open(Errand errand) {
    auto owned = std::make_unique<Errand>(std::move(errand));
    Errand* opened = owned.get();
    errands_[opened] = std::move(owned);
    return opened;
}

void Courier::settle(void* context, Status status) {
    const std::shared_ptr<Peer> peer = errands_.at(context)->peer;
    errands_.erase(context);
    if (context == peer->watch) {
        peer->watch = nullptr;
        if (status == Status::ok || status == Status::truncated) status = Status::protocol_error;
    }
    if (status == Status::ok || peer->loss != Status::ok) return;
    peer->loss = status;
    losses_.push_back(peer);
}

void Courier::post_backlog() {
    while (!backlog_.empty()) {
        Errand* errand = backlog_.front();
        const Status status =
            endpoint_.send(errand->peer->id, *errand->bytes, {.tag = message_tag, .context = errand});
        if (status == Status::again) return;
        backlog_.pop_front();
        if (status != Status::ok) settle(errand, status);
    }
}

bool Courier::deliver(Engine& engine) {
    post_backlog();
    if (!is_receiving_) {
        const Bytes buffer(buffer_.get(), Message::max_size);
        is_receiving_ = endpoint_.receive(buffer, {.tag = message_tag}) == Status::ok;
    }

    std::array<Completion, 64> completions;
    const std::size_t count = queue_.poll(completions);
    for (const Completion& completion : std::span(completions).first(count)) {
        if (completion.context != nullptr) {
            settle(completion.context, completion.status);
        } else {
            on_arrival(completion, engine);
        }
    }
    return count > 0 || report_loss(engine);
}

void Courier::on_arrival(const Completion& completion, Engine& engine) {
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

// The last words of a peer come first. They may still wait behind a long message of another.
bool Courier::report_loss(Engine& engine) {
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
