// The life of a session: opening, timers, liveness, goodbye, ending.

#include "datapath/session/sessions.hpp"

#include "driver/log.hpp"

namespace braid::session {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_disowned = 1024;
constexpr int max_goodbyes = 8;
constexpr Duration first_goodbye_wait = 500us;
/// How long a half-open session lasts when the peer timeout is "never".
constexpr Duration half_open_timeout = 30s;

/// At least thirty probes go unanswered before a peer counts as dead. Half as many can be lost by chance,
/// where a network drops a quarter of its packets.
Duration tick_interval(Duration peer_timeout) {
    if (peer_timeout == Duration::zero()) return 500ms;
    return std::clamp<Duration>(peer_timeout / 32, 10us, 500ms);
}

/// What came after a gap is held until the peer fills it, or is found dead.
bool has_gaps(const Session& session) {
    return session.receiver.ack_size() > sizeof(wire::Ack) || !session.reassembly.empty();
}

bool is_final(Status cause) {
    return cause == Status::peer_closed || cause == Status::peer_died || cause == Status::peer_restarted;
}

}  // namespace

Sessions::Sessions(std::span<Port> ports, const Identity& identity, const Policy& policy,
                   const AddressBook& book, BatchClock& clock, BufferPool& buffers, Client& client)
    : ports_(ports),
      identity_(identity),
      policy_(policy),
      clock_(clock),
      buffers_(buffers),
      client_(client),
      directory_(book, client, timers_) {}

void Sessions::open(Session& session) {
    disowned_.remove(session);
    session.state = State::opening;
    session.nonce = identity_.next_nonce();
    session.last_reached = clock_.now();
    session.remote_incarnation = session.address.incarnation;
}

void Sessions::start_watching(Session& session) {
    if (!session.is_open()) {
        open(session);
        connect(session);
        if (session.left_unbound) probe(session);
    }
    session.heard = false;
    session.silent_ticks = 0;
    review_doubt(session, clock_.now());
    session.next_tick = clock_.now() + tick_interval(policy_.peer_timeout);
    timers_.fire_by(session, session.next_tick);
}

void Sessions::run_timers() {
    const Time now = clock_.now();
    while (Timer* timer = timers_.pop_expired(now)) on_timer(static_cast<Session&>(*timer), now);
    flush(false);
}

void Sessions::on_timer(Session& session, Time now) {
    if (now >= session.step_at) on_step(session, now);
    if (now >= session.next_tick) on_tick(session, now);
    if (!session.is_open()) return;
    session.sender.on_timer(now);
    timers_.fire_by(session, std::min(session.step_at, session.next_tick));
    schedule(session);  // Transmitting sets the sender's next deadline.
}

void Sessions::step_at(Session& session, Time deadline) {
    session.step_at = deadline;
    timers_.fire_by(session, deadline);
}

void Sessions::on_step(Session& session, Time now) {
    session.step_at = never;
    if (session.doom != Status::ok) {
        if (session.broken) return abandon(session, session.doom);
        // What a dead peer sent before it died is still coming in.
        if (std::exchange(session.heard, false)) return step_at(session, now + 20ms);
        return end(session, session.doom);
    }
    if (session.goodbyes == max_goodbyes) return end(session, Status::closed);
    if (session.goodbyes > 0) {
        session.owed_signal = wire::Signal::goodbye;
        return step_at(session, now + first_goodbye_wait * (1 << session.goodbyes++));
    }
    if (session.sender.rails.empty()) connect(session);
}

// Silence is counted in ticks that this end was awake for, so its own pauses condemn nobody. A peer that
// no address names is watched even while nothing awaits it, or clients that vanish would pile up.
void Sessions::on_tick(Session& session, Time now) {
    session.reassembly.prune(session.receiver);  // admit_direct() does not.
    const bool awaited = !session.sender.idle() || has_gaps(session) || client_.awaits(session);
    const bool half_open = linked<Waiting>(session) && !awaited;
    session.next_tick = never;
    review_doubt(session, now);
    if (!awaited && !half_open && session.id != any_peer) return drop_first_flight(session);

    const Duration interval = tick_interval(policy_.peer_timeout);
    session.next_tick = now + interval;
    const bool heard = session.doom == Status::ok && std::exchange(session.heard, false);
    session.silent_ticks = heard ? 0 : session.silent_ticks + 1;
    if (heard) return;

    const Duration silence = interval * session.silent_ticks;
    const bool has_timeout = policy_.peer_timeout != Duration::zero();
    const Duration timeout = has_timeout ? policy_.peer_timeout : half_open_timeout;
    if (half_open) {
        if (silence >= timeout) end(session, Status::peer_timed_out);
        return;
    }
    if (has_timeout && silence >= timeout) return abandon(session, Status::peer_timed_out);
    if (session.owed_signal == wire::Signal::none && (awaited || silence >= timeout / 2)) {
        session.owed_signal = wire::Signal::probe;
    }
}

void Sessions::review_doubt(Session& session, Time now) const {
    if (std::exchange(session.reached, false)) session.last_reached = now;
    const Duration timeout = policy_.peer_timeout;
    if (timeout != Duration::zero() && now - session.last_reached > timeout / 2) session.in_doubt = true;
}

void Sessions::fail(Session& session, Status cause) {
    if (!session.is_open() || session.broken) return;
    logf(LogLevel::error, "ending the session with {}: {}", session.address, describe(cause));
    session.broken = true;
    session.doom = cause;
    step_at(session, clock_.now());
}

void Sessions::doom(Session& session, Status cause, Duration grace) {
    if (session.doom != Status::ok) return;
    session.doom = cause;
    step_at(session, clock_.now() + grace);
}

void Sessions::say_goodbye(Session& session) {
    if (session.goodbyes > 0 || session.doom != Status::ok) return;
    if (session.sender.rails.empty() || linked<Waiting>(session)) return abandon(session, Status::closed);
    session.goodbyes = 1;
    session.owed_signal = wire::Signal::goodbye;
    step_at(session, clock_.now() + first_goodbye_wait);
    schedule(session);
}

void Sessions::abandon(Session& session, Status cause) {
    const bool closing = cause == Status::closed;
    const wire::Signal signal = closing ? wire::Signal::goodbye : wire::Signal::reset;
    for (srd::Rail& rail : session.sender.rails) {
        const int copies = rail.is(driver::Reliability::lossy) ? 3 : 1;
        for (int i = 0; i < copies; ++i) send_bare(session, rail, signal, closing && !session.broken);
    }
    const auto confirms = [](const Port& port) {
        return port.traits.reliability == driver::Reliability::confirmed;
    };
    const auto& rails = session.sender.rails;
    session.left_unbound |=
        session.state == State::opening && !rails.empty() && rails[0].is(driver::Reliability::local);
    session.disowned = session.same_host || std::ranges::any_of(ports_, confirms);
    end(session, cause);
}

// The latest of the disowned stay, so that their peers can be reminded.
void Sessions::dispose_if_unused(Session& session) {
    if (session.id != any_peer || !client_.is_disposable(session)) return;
    if (!(session.disowned || session.left_unbound) || session.fate != Status::ok) {
        disowned_.remove(session);
        return directory_.destroy(session);
    }
    if (linked<Waiting>(session)) return;
    disowned_.add(session);
    if (disowned_.size() <= max_disowned) return;
    Session& oldest = disowned_.oldest();
    disowned_.remove(oldest);
    if (oldest.id == any_peer) oldest.disowned = oldest.left_unbound = false;
    schedule(oldest);
}

// The reset may have been lost, and a reliable link goes on telling the peer that its packets arrive. So they
// are answered with a new session, which replaces the old one there.
void Sessions::remind_disowned(std::uint32_t index) {
    Session* session = directory_.at(index);
    if (session == nullptr || !session->disowned || session->fate != Status::ok || !listening_) return;
    engage(*session);
    probe(*session);
}

void Sessions::probe(Session& session) {
    session.owed_signal = wire::Signal::probe;
    schedule(session);
}

void Sessions::end(Session& session, Status cause) {
    logf(LogLevel::debug, "session with {} ended: {}", session.address, describe(cause));
    for (const srd::Rail& rail : session.sender.rails) {
        ports_[rail.port].link->disconnect(rail.route);
        --ports_[rail.port].routes;
    }
    session.sender.reset(records_);
    session.receiver = {};
    session.reassembly = {};
    drop_first_flight(session);
    half_open_.remove(session);
    timers_.cancel(session);
    static_cast<Lifetime&>(session) = {};
    if (is_final(cause) && !session.address.is_bare()) session.fate = cause;

    client_.on_ended(session, cause);
    unlink<Ready>(session);
    schedule(session);
}

// The news may come by one link while another still holds packets that the peer counts as delivered.
void Sessions::end_when_drained(Session& session, Status cause) {
    const auto& rails = session.sender.rails;
    // The peer may have paired a confirmed link before this end has.
    const bool may_have_other =
        ports_.size() > 1 && rails.size() == 1 && rails[0].is(driver::Reliability::confirmed);
    const bool has_other = rails.size() > 1 && !rails.back().is(driver::Reliability::lossy);
    if (!may_have_other && !has_other) return end(session, cause);
    if (cause == Status::peer_closed && session.doom == Status::peer_died) session.doom = cause;
    doom(session, cause, 5ms);
}

// A full link gives no signal when it has room again, so it is tried at a pace that slackens.
Time Sessions::deadline() {
    if (!ready_.empty()) return clock_.now();
    if (blocked_.empty()) return timers_.earliest();
    const Time now = clock_.now();
    blocked_since_ = std::min(blocked_since_, now);
    return std::min(timers_.earliest(), now + std::clamp<Duration>((now - blocked_since_) / 4, 2us, 5ms));
}

void Sessions::detach(Session& session, ConstBytes memory) {
    for (srd::Record& record : session.sender.records()) {
        const auto offset = reinterpret_cast<std::uintptr_t>(record.body.data()) -
                            reinterpret_cast<std::uintptr_t>(memory.data());
        if (record.owned || record.body.empty() || offset >= memory.size()) continue;
        record.owned = buffers_.copy_of(record.body);
        if (!record.owned) return fail(session, Status::out_of_memory);
        record.body = record.owned.bytes();
    }
}

}  // namespace braid::session
