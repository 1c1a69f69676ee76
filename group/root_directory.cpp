#include "group/root_directory.hpp"

#include <utility>

namespace braid::group {
namespace {

constexpr Timeout longest_retry_interval = std::chrono::milliseconds(500);

}  // namespace

void Rooted::check() const {
    std::string problem;
    if (placement.size == 0 || placement.size > max_members) {
        problem =
            "a job has 1 to " + std::to_string(max_members) + " ranks, not " + std::to_string(placement.size);
    } else if (placement.rank >= placement.size) {
        problem = "a job of size " + std::to_string(placement.size) + " has no rank " +
                  std::to_string(placement.rank) + "; ranks count from 0";
    } else if (!is_bare(root) || root.to_string().ends_with(":0")) {
        problem = "the root is '" + root.to_string() +
                  "'; give an ip:port with a fixed port, such as 10.0.0.1:7472";
    }
    if (!problem.empty()) throw Error(Status::invalid_argument, problem);
}

RootDirectory::RootDirectory(const Rooted& rooted, const Member& self, Network& network)
    : placement_(rooted.placement), root_(rooted.root), self_(self), network_(network) {
    members_[placement_.rank] = self_;
}

std::string RootDirectory::describe_delay() const {
    if (is_registered()) return {};
    const std::string text = "; rank 0 has not answered at " + root_.to_string();
    return last_failure_ == Status::ok ? text : text + ": " + describe(last_failure_);
}

void RootDirectory::start_exchange(GroupId group, const std::vector<std::size_t>& ranks, Time) {
    exchanges_[group] = {ranks};
    for (const std::size_t rank : ranks) asked_.erase(rank);  // An earlier answer may have been lost.
}

void RootDirectory::look_up(GroupId group, Ticket ticket) {
    const auto exchange = exchanges_.find(group);
    if (exchange != exchanges_.end() && ticket < exchange->second.ranks.size())
        exchange->second.wanted.insert(ticket);
}

// The engine changes `exchanges_`, so it is called only after the search.
Time RootDirectory::deliver(Engine& engine, Time now) {
    if (!refusal_.empty()) {
        for (const auto& [group, exchange] : std::exchange(exchanges_, {}))
            engine.on_refused(group, {Outcome::invalid_argument, refusal_});
        return never;
    }
    if (!is_registered()) return register_with_root(now);

    std::vector<std::tuple<GroupId, Ticket, Address>> found;
    for (auto& [group, exchange] : exchanges_) {
        for (const Ticket ticket : exchange.wanted) {
            if (const auto contact = find(exchange.ranks[ticket]))
                found.emplace_back(group, ticket, *contact);
        }
    }
    for (const auto& [group, ticket, contact] : found) exchanges_[group].wanted.erase(ticket);
    for (const auto& [group, ticket, contact] : found) engine.on_found(group, ticket, contact);
    return found.empty() ? never : now;
}

Time RootDirectory::register_with_root(Time now) {
    if (now < retry_at_) return retry_at_;
    if (!network_.is_sending_to({root_})) send(root_, {.kind = Kind::ask, .subject = 0});
    retry_at_ = now + retry_interval_;
    retry_interval_ = std::min(2 * retry_interval_, longest_retry_interval);
    return retry_at_;
}

std::optional<Address> RootDirectory::find(std::size_t rank) {
    if (const auto known = members_.find(rank); known != members_.end()) return known->second.contact;
    if (!is_root() && asked_.insert(rank).second)
        send(members_[0].contact, {.kind = Kind::ask, .subject = rank});
    return std::nullopt;
}

void RootDirectory::send(const Address& to, Message message) {
    message.from = {self_, placement_.rank};
    message.number = placement_.size;
    network_.send({&to, 1}, message);
}

void RootDirectory::on_lost(const Address& contact, Status cause) {
    // Its questions may be lost, so they are asked again if their ranks are still wanted.
    if (is_registered() && contact == members_[0].contact) asked_.clear();
    if (contact != root_) return;
    last_failure_ = cause;
    if (cause == Status::job_key_mismatch) note_refusal(describe(cause));
}

void RootDirectory::note_refusal(const std::string& reason) {
    refusal_ = "the root at " + root_.to_string() + " refused this process: " + reason;
}

void RootDirectory::on_message(const Message& message) {
    if (message.kind == Kind::ask) return on_question(message);
    if (!is_root()) on_answer(message);
}

void RootDirectory::on_answer(const Message& answer) {
    if (answer.roster.empty()) {
        note_refusal(answer.text);
    } else if (answer.roster.front().ticket < placement_.size) {
        members_.emplace(answer.roster.front().ticket, answer.roster.front().member);
    }
}

void RootDirectory::on_question(const Message& question) {
    const auto& [asker, rank] = question.from;
    if (const std::string objection = objection_to(question); !objection.empty())
        return send(asker.contact, {.kind = Kind::answer, .text = objection});

    members_.emplace(rank, asker);
    askers_[question.subject].insert(asker.contact);
    for (const std::size_t wanted : {question.subject, rank}) {
        if (!members_.contains(wanted)) continue;
        for (const Address& waiting : askers_[wanted]) answer(waiting, wanted);
        askers_.erase(wanted);
    }
}

std::string RootDirectory::objection_to(const Message& question) const {
    const auto& [asker, rank] = question.from;
    if (!is_root()) return "that address is rank " + std::to_string(placement_.rank) + "'s, not rank 0's";
    if (question.number != placement_.size) {
        return "the job's size is " + std::to_string(placement_.size) + " there and " +
               std::to_string(question.number) + " here";
    }
    if (rank >= placement_.size || question.subject >= placement_.size) return "the job has no such rank";
    const auto holder = members_.find(rank);
    if (holder == members_.end() || holder->second == asker) return {};
    return "the process at " + holder->second.contact.to_string() + " is rank " + std::to_string(rank) +
           " already";
}

void RootDirectory::answer(const Address& asker, std::size_t rank) {
    send(asker, {.kind = Kind::answer, .roster = {{members_[rank], rank}}});
}

}  // namespace braid::group
