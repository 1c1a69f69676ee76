#include "group/engine.hpp"

#include "group/fingerprint.hpp"

namespace braid::group {
namespace {

/// How long a construct relies on the launcher's collective alone. It must leave members time to answer.
Timeout collective_timeout(const Options& options) {
    return std::min({Timeout(std::chrono::seconds(1)), options.timeout / 8, options.answer_timeout / 8});
}

std::uint64_t invitation_key_of(const std::string& name, const Contacts& everyone) {
    Contacts bare_addresses;
    for (const Address& contact : everyone) bare_addresses.insert(bare_address_of(contact));
    return Fingerprint().add(name).add_all(bare_addresses).value();
}

}  // namespace

Engine::Engine(const Member& self, Network& network, Directory& directory)
    : context_{self, network, directory} {}

void Engine::construct(const std::string& name, const std::vector<Address>& contacts, Options options,
                       Done done) {
    const Contacts distinct(contacts.begin(), contacts.end());
    if (!admits(name, contacts.size(), distinct.size() != contacts.size(), done)) return;
    if (distinct.contains(Address{}) || std::ranges::any_of(contacts, is_bare)) {
        return refuse(std::move(done),
                      {Outcome::invalid_argument, "construct needs the full contact of each member"});
    }
    const auto self = std::ranges::find(contacts, context_.self.contact);
    if (self == contacts.end()) {
        return refuse(std::move(done), {Outcome::invalid_argument, "the list lacks this Process's contact"});
    }
    const GroupId id = next_group_id(Fingerprint().add(name).add_all(contacts).value());
    if (is_guest_of(id, name, done)) return;
    open(id, name).construct(contacts, self - contacts.begin(), std::move(options), std::move(done));
    catch_up(id);
}

void Engine::construct(const std::string& name, const std::vector<std::size_t>& ranks, const std::string& job,
                       Placement placement, Options options, Done done) {
    const std::set<std::size_t> distinct(ranks.begin(), ranks.end());
    if (!admits(name, ranks.size(), distinct.size() != ranks.size(), done)) return;
    const auto self = std::ranges::find(ranks, placement.rank);
    if (self == ranks.end()) {
        return refuse(std::move(done), {Outcome::invalid_argument, "the list lacks this process's rank"});
    }
    if (*distinct.rbegin() >= placement.size) {
        return refuse(std::move(done), {Outcome::invalid_argument,
                                        "the job has no rank " + std::to_string(*distinct.rbegin())});
    }
    const GroupId id = next_group_id(Fingerprint().add(name).add(job).add_all(ranks).value());
    if (is_guest_of(id, name, done)) return;
    if (ranks.size() > 1)
        context_.directory.start_exchange(id, ranks, after(context_.now, collective_timeout(options)));
    const std::vector<Address> unknown(ranks.size());
    open(id, name).construct(unknown, self - ranks.begin(), std::move(options), std::move(done));
    catch_up(id);
}

void Engine::invite(const std::string& name, const std::vector<Address>& guests, Options options, Done done) {
    Contacts everyone(guests.begin(), guests.end());
    everyone.insert(context_.self.contact);
    if (!admits(name, guests.size() + 1, everyone.size() != guests.size() + 1, done)) return;
    if (everyone.contains(Address{})) {
        return refuse(std::move(done), {Outcome::invalid_argument, "a guest's contact names nobody"});
    }

    const std::uint64_t invitation_key = invitation_key_of(name, everyone);
    const auto led = std::ranges::find_if(formations_, [&](const auto& entry) {
        return entry.second->name() == name && entry.second->leads();
    });
    if (led != formations_.end()) {
        led->second->extend(guests, options, std::move(done));
    } else if (Formation* same = find_by_invitation_key(invitation_key)) {
        std::erase_if(invitations_, [&](const Invitation& waiting) {
            return formations_.contains(waiting.serial) && formations_[waiting.serial].get() == same;
        });
        same->accept(std::move(options), std::move(done));
    } else {
        const GroupId id = Fingerprint().add(context_.self.contact).add(last_serial_).value();
        open(id, name).host(guests, invitation_key, std::move(options), std::move(done));
    }
    reap();
}

bool Engine::admits(const std::string& name, std::size_t size, bool has_duplicates, Done& done) {
    std::string problem;
    if (name.empty() || name.size() > max_name_size) {
        problem = "a group's name has 1 to " + std::to_string(max_name_size) + " bytes";
    } else if (size > max_members) {
        problem = "a group has at most " + std::to_string(max_members) + " members";
    } else if (has_duplicates) {
        problem = "group '" + name + "' would have one process twice";
    }
    if (!problem.empty()) refuse(std::move(done), {Outcome::invalid_argument, problem});
    return problem.empty();
}

bool Engine::is_guest_of(GroupId id, const std::string& name, Done& done) {
    if (!is_in(id)) return false;
    refuse(std::move(done),
           {Outcome::busy, "group '" + name + "' has invited this process as a guest instead"});
    return true;
}

GroupId Engine::next_group_id(std::uint64_t fingerprint) {
    return Fingerprint().add(fingerprint).add(++constructs_[fingerprint]).value();
}

void Engine::on_invitation(InvitationHandler handler) {
    invitation_handler_ = handler ? std::make_shared<InvitationHandler>(std::move(handler)) : nullptr;
}

void Engine::join(std::uint64_t serial, Options options, Done done) {
    if (const auto found = formations_.find(serial); found != formations_.end()) {
        found->second->accept(std::move(options), std::move(done));
        return reap();
    }
    const auto tombstone = std::ranges::find(tombstones_, serial, &Tombstone::serial);
    if (tombstone != tombstones_.end() && serial != 0)
        return refuse(std::move(done), tombstone->final_state.result);
    refuse(std::move(done), {Outcome::invalid_argument, "the invitation is used up, or not this Process's"});
}

void Engine::decline(std::uint64_t serial) {
    if (const auto found = formations_.find(serial); found != formations_.end()) found->second->decline();
    reap();
}

void Engine::begin(GroupId group, Membership::Step step, Timeout timeout, Done done) {
    if (const auto found = memberships_.find(group); found != memberships_.end()) {
        found->second->begin(step, timeout, std::move(done));
        return reap();
    }
    const Tombstone* tombstone = tombstone_of(group);
    refuse(std::move(done), tombstone != nullptr ? tombstone->final_state.result
                                                 : Result{Outcome::left, "the group ended long ago"});
}

void Engine::refuse(Done done, const Result& result) {
    context_.finish(std::move(done), {.result = result});
}

void Engine::close() {
    invitation_handler_ = nullptr;
    for_each_activity([](Activity& activity) { activity.close(); });
    end_lingering(never);
}

void Engine::on_message(const Message& message) {
    if (message.kind == Kind::ask || message.kind == Kind::answer) {
        has_unneeded_watches_ = true;  // Every send starts a watch, and the directory needs none.
        return context_.directory.on_message(message);
    }
    if (Formation* formation = find_formation(message.group)) {
        formation->on_message(message);
        reap();
        // Such a message ends the formation, and is meant for what follows it.
        if (!message.formed || find_formation(message.group) != nullptr) return;
    }
    if (const auto found = memberships_.find(message.group); found != memberships_.end()) {
        found->second->on_message(message);
        return reap();
    }
    const Tombstone* tombstone = tombstone_of(message.group);
    if (message.kind == Kind::invite && (tombstone == nullptr || !tombstone->final_state.formed)) {
        on_invite(message);
    } else if (tombstone != nullptr) {
        if (message.needs_answer()) answer_for(tombstone->final_state, message);
    } else if (message.kind == Kind::join || message.kind == Kind::call) {
        early_.push_back(message);
        if (early_.size() > max_members) early_.pop_front();
    }
}

void Engine::catch_up(GroupId group) {
    reap();
    const auto meant =
        std::ranges::stable_partition(early_, [&](const Message& early) { return early.group != group; });
    const std::vector<Message> messages(meant.begin(), meant.end());
    early_.erase(meant.begin(), meant.end());
    for (const Message& message : messages) on_message(message);
}

void Engine::on_invite(const Message& message) {
    if (Formation* rival = find_by_invitation_key(message.number)) return rival->on_crossing(message);
    if (formations_.size() >= max_remembered || invitations_.size() >= max_remembered) {
        return reply(message, message.subject, {.kind = Kind::quit, .outcome = Outcome::declined});
    }
    open(message.group, message.text).follow(message);
    invitations_.push_back({message.text, message.from.member, last_serial_});
}

void Engine::answer_for(const FinalState& final_state, const Message& message) {
    Message answer{.kind = final_state.answer,
                   .outcome = final_state.result.outcome,
                   .roster_id = final_state.roster_id,
                   .formed = final_state.formed,
                   .text = final_state.result.message};
    if (final_state.formed && message.roster_id != final_state.roster_id) {
        answer = {.kind = Kind::dismiss, .outcome = Outcome::excluded, .subject = message.from.ticket};
    } else if (message.kind == Kind::call && message.subject != final_state.ticket) {
        return reply(message, message.subject, {.kind = Kind::quit, .outcome = Outcome::declined});
    }
    reply(message, final_state.ticket, answer);
}

void Engine::reply(const Message& to, Ticket as, Message message) {
    message.group = to.group;
    message.from = {context_.self, as};
    context_.send(to.from.member.contact, message);
    has_unneeded_watches_ = true;
}

void Engine::on_lost(const Address& contact, Status cause) {
    context_.directory.on_lost(contact, cause);
    for_each_activity([&](Activity& activity) {
        if (cause == Status::peer_reset) return activity.on_reset(contact);
        activity.on_lost(contact, describe(cause));
    });
}

void Engine::on_found(GroupId group, Ticket ticket, const Address& contact) {
    if (Formation* formation = find_formation(group)) formation->on_found(ticket, contact);
}

void Engine::on_refused(GroupId group, const Result& result) {
    if (Formation* formation = find_formation(group)) formation->withdraw(result);
    reap();
}

bool Engine::run() {
    for_each_activity([&](Activity& activity) {
        if (activity.deadline() <= context_.now) activity.on_deadline();
    });
    if (has_unneeded_watches_) prune_watches();
    end_lingering(context_.now);

    if (context_.upcalls.empty()) return deliver_invitation();
    const std::function<void()> upcall = std::move(context_.upcalls.front());
    context_.upcalls.pop_front();
    upcall();
    reap();
    return true;
}

bool Engine::deliver_invitation() {
    if (invitations_.empty() || !invitation_handler_) return false;
    const Invitation invitation = std::move(invitations_.front());
    invitations_.pop_front();
    const std::shared_ptr<InvitationHandler> handler = invitation_handler_;  // It may replace itself.
    run_guarded([&] { (*handler)(invitation); });
    return true;
}

void Engine::end_lingering(Time due) {
    std::erase_if(context_.lingering, [&](LingeringOp& op) {
        if (op.deadline > due && context_.network.is_sending_to(op.to)) return false;
        context_.finish(std::move(op.done), {});
        return true;
    });
}

Time Engine::deadline() const {
    Time earliest = never;
    for (const auto& [serial, formation] : formations_) earliest = std::min(earliest, formation->deadline());
    for (const auto& [id, membership] : memberships_) earliest = std::min(earliest, membership->deadline());
    for (const LingeringOp& op : context_.lingering) earliest = std::min(earliest, op.deadline);
    return earliest;
}

Formation& Engine::open(GroupId id, const std::string& name) {
    return *(formations_[++last_serial_] = std::make_shared<Formation>(context_, id, name));
}

Formation* Engine::find_formation(GroupId id) {
    for (const auto& [serial, formation] : formations_) {
        if (formation->id() == id) return formation.get();
    }
    return nullptr;
}

Formation* Engine::find_by_invitation_key(std::uint64_t invitation_key) {
    for (const auto& [serial, formation] : formations_) {
        if (formation->has_invitation_key(invitation_key)) return formation.get();
    }
    return nullptr;
}

void Engine::for_each_activity(const std::function<void(Activity&)>& visit) {
    for (const auto& [serial, formation] : formations_) visit(*formation);
    for (const auto& [id, membership] : memberships_) visit(*membership);
    reap();
}

void Engine::reap() {
    std::vector<Message> unanswered;
    const auto is_over = [&](const std::shared_ptr<Activity>& activity) {
        if (!activity->final_state()) return false;
        for (const auto& [ticket, message] : activity->unanswered()) unanswered.push_back(message);
        has_unneeded_watches_ = true;
        // Destroy the activity in an upcall, since destroying its handler runs the program's code.
        context_.upcalls.emplace_back([activity] {});
        return true;
    };
    std::erase_if(formations_, [&](const auto& entry) {
        if (!is_over(entry.second)) return false;
        replace_formation(*entry.second, entry.first);
        return true;
    });
    std::erase_if(memberships_, [&](const auto& entry) {
        if (!is_over(entry.second)) return false;
        add_tombstone(*entry.second, 0);
        return true;
    });
    for (const Message& message : unanswered) on_message(message);
}

void Engine::replace_formation(const Formation& formation, Serial serial) {
    context_.directory.end_exchange(formation.id());
    if (!formation.final_state()->formed) return add_tombstone(formation, serial);
    const auto membership = std::make_shared<Membership>(context_, formation);
    memberships_[formation.id()] = membership;
    membership->start();
}

void Engine::add_tombstone(const Activity& activity, Serial serial) {
    tombstones_.push_front({activity.id(), serial, *activity.final_state()});
    if (tombstones_.size() > max_remembered) tombstones_.pop_back();
}

const Engine::Tombstone* Engine::tombstone_of(GroupId group) const {
    const auto tombstone = std::ranges::find(tombstones_, group, &Tombstone::group);
    return tombstone == tombstones_.end() ? nullptr : &*tombstone;
}

void Engine::prune_watches() {
    has_unneeded_watches_ = false;
    Contacts contacts;
    for_each_activity([&](const Activity& activity) { activity.list_watched(contacts); });
    context_.network.watch_only(contacts);
}

}  // namespace braid::group
