#include "group/launcher.hpp"

#include <atomic>

#include <braid/log.hpp>

#include "group/fingerprint.hpp"

namespace braid::group {
namespace {

/// Until a rank that had published nothing is asked again.
constexpr Timeout pause_between_questions = std::chrono::milliseconds(100);

/// Values are cached, so each Process of a rank needs its own key. The nth pairs with the other ranks' nth.
std::string next_key() {
    static std::atomic<unsigned> processes;
    return "braid.group.contact." + std::to_string(processes++);
}

}  // namespace

Launcher::Launcher(const Address& contact, bool is_wanted, std::shared_ptr<Mailbox> mailbox)
    : mailbox_(std::move(mailbox)), absence_("ProcessOptions::use_launcher is off") {
    if (!is_wanted) return;
    try {
        std::shared_ptr<Pmix> pmix = Pmix::connect();
        key_ = next_key();
        pmix->publish(key_, contact.to_string());
        pmix_ = std::move(pmix);
    } catch (const Error& error) {
        absence_ = error.what();
    }
}

std::optional<Placement> Launcher::placement() const {
    if (pmix_ == nullptr) return std::nullopt;
    return pmix_->placement();
}

// The launcher's group is not destructed: that is one more collective, which would hang if a rank died.
void Launcher::start_exchange(GroupId group, const Ranks& ranks, Time limit) {
    Ranks sorted = ranks;
    std::ranges::sort(sorted);
    const std::uint64_t collective = Fingerprint().add(name()).add(key_).add_all(sorted).value();
    exchanges_[group] = {ranks, collective, limit};
    if (!has_ended_.emplace(collective, false).second) return;
    // This Launcher lives as long as the mailbox runs tasks.
    const auto done = [this, mailbox = mailbox_, collective, size = ranks.size()](Pmix::Answer answer) {
        mailbox->post([this, collective, size, answer] { on_constructed(collective, size, answer); });
    };
    pmix_->construct_group("braid-" + std::to_string(collective), sorted, done);
}

void Launcher::on_constructed(std::uint64_t collective, std::size_t ranks, Pmix::Answer answer) {
    has_ended_[collective] = true;
    const char* what = "PMIx_Group_construct joined ";
    if (answer == Pmix::Answer::failed) what = "PMIx_Group_construct failed to join ";
    if (answer == Pmix::Answer::unsupported) what = "the launcher has no groups, so PMIx_Get finds ";
    log(LogLevel::info, what + std::to_string(ranks) + " ranks");
}

void Launcher::look_up(GroupId group, Ticket ticket) {
    exchanges_.at(group).wanted.insert(ticket);
}

Time Launcher::deliver(Engine& engine, Time now) {
    Time next = never;
    for (auto& [group, exchange] : exchanges_) {
        if (!has_ended_[exchange.collective] && now < exchange.limit) {
            next = std::min(next, exchange.limit);
            continue;
        }
        for (const Ticket ticket : std::exchange(exchange.wanted, {})) {
            const std::size_t rank = exchange.ranks.at(ticket);
            const Entry& entry = entries_[rank];
            if (entry.contact != Address{}) {
                engine.on_found(group, ticket, entry.contact);
                continue;
            }
            exchange.wanted.insert(ticket);
            if (now >= entry.ask_at) ask_for(rank);
            next = std::min(next, entry.ask_at);
        }
    }
    return next;
}

void Launcher::ask_for(std::size_t rank) {
    entries_[rank].ask_at = never;
    pmix_->fetch(rank, key_, [this, mailbox = mailbox_, rank](const std::optional<std::string>& text) {
        mailbox->post([this, rank, text] { on_value(rank, text); });
    });
}

void Launcher::on_value(std::size_t rank, const std::optional<std::string>& text) {
    Entry& entry = entries_[rank];
    if (!text) {
        entry.ask_at = std::chrono::steady_clock::now() + pause_between_questions;
        return;
    }
    try {
        entry.contact = Address::parse(*text);
    } catch (const Error& error) {
        log(LogLevel::error, "rank " + std::to_string(rank) + " has published no contact: " + error.what());
    }
}

}  // namespace braid::group
