#include "group/context.hpp"

#include <braid/log.hpp>

namespace braid::group {
namespace {

std::pair<Event::Kind, const char*> kind_and_verb(Outcome outcome) {
    switch (outcome) {
    case Outcome::ok: return {Event::Kind::joined, "joined"};
    case Outcome::left: return {Event::Kind::left, "left"};
    case Outcome::declined: return {Event::Kind::declined, "declined"};
    case Outcome::timed_out: return {Event::Kind::timed_out, "timed out"};
    default: return {Event::Kind::failed, "failed"};
    }
}

}  // namespace

void Context::finish(Done done, Ending ending) {
    upcalls.emplace_back(
        [done = std::move(done), ending = std::move(ending)] { run_guarded([&] { done(ending); }); });
}

void Context::fail(Done done, Outcome outcome, std::string message) {
    finish(std::move(done), {.result = {outcome, std::move(message)}});
}

void run_guarded(const std::function<void()>& code) noexcept {
    try {
        code();
    } catch (const std::exception& error) {
        log(LogLevel::error, std::string("a group's handler or callback threw: ") + error.what());
    } catch (...) {
        log(LogLevel::error, "a group's handler or callback threw");
    }
}

Event event_about(const std::string& group, std::size_t rank, const Member& member, Outcome outcome,
                  const std::string& cause) {
    const auto [kind, verb] = kind_and_verb(outcome);
    std::string message = "rank " + std::to_string(rank) + " of group '" + group + "' ";
    if (member.contact != Address{}) message += "at " + member.contact.to_string() + " ";
    message += verb;
    if (!cause.empty()) message += ": " + cause;
    return {.kind = kind, .group = group, .rank = rank, .member = member, .message = message};
}

}  // namespace braid::group
