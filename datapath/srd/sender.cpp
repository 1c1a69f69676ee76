#include "datapath/srd/sender.hpp"

#include <algorithm>

namespace braid::srd {
namespace {

namespace flag = wire::packet_flag;
using packet::Batch;

/// A rail that is down gets one packet this often, to find out whether it has healed.
constexpr Duration trial_interval = 100ms;

constexpr std::uint32_t min_batches_to_defer = 3;

/// A rail that needs longer for one batch saves little, and its bursts would be the first to overflow a
/// queue.
constexpr Duration longest_deferral = 250us;

/// Lower is better.
int rank(const Rail& rail) {
    return (rail.is_down() ? 2 : 0) + (rail.standby ? 1 : 0);
}

float fullness(const Rail& rail) {
    return static_cast<float>(rail.in_flight) / static_cast<float>(rail.congestion.window());
}

/// What a rail may still send. A system call costs much the same for a short GSO batch as for a full one, so
/// a window of several batches is used in whole ones, as with TCP's TSO deferral.
std::size_t usable_window(const Rail& rail) {
    const std::uint32_t window = rail.congestion.window();
    const std::uint32_t batch = rail.traits().path_burst;
    const std::uint32_t left = window - rail.in_flight;
    const bool defers = rail.has_gso() && window >= min_batches_to_defer * batch &&
                        rail.round_trip.smoothed() * batch < longest_deferral * window;
    return defers ? left - left % batch : left;
}

/// The offset at which this attempt starts. A short queue drops the same fragments of each burst, and the
/// receiver keeps those that it has, so a record that is stuck starts somewhere else every other time.
std::size_t first_fragment(const Record& record, std::size_t piece) {
    constexpr unsigned attempts_until_stuck = 8;
    const bool is_stuck = record.attempts >= attempts_until_stuck && record.attempts % 2 == 0;
    if (record.resume_at != 0 || !is_stuck) return record.resume_at;
    // Steps of the golden ratio spread the starts evenly.
    const std::size_t fraction = record.attempts / 2 * 40503U % 65536;
    return record.payload_size() * fraction / 65536 / piece * piece;
}

}  // namespace

Sender::Sender(packet::Resources& resources, std::span<const packet::Rail> rails, wire::Token peer)
    : packet::Sender(resources, rails, peer), states_(rails.begin(), rails.end()) {}

int Sender::best_rank() const {
    int best = INT32_MAX;
    for (const Rail& rail : states_) best = std::min(best, rank(rail));
    return best;
}

// Any rail in use may get the packet, so it must fit them all.
std::uint32_t Sender::capacity() const {
    const int best = best_rank();
    std::uint32_t mtu = driver::max_mtu;
    for (const Rail& rail : states_) {
        if (rank(rail) == best) mtu = std::min(mtu, rail.path_mtu.get());
    }
    return mtu - sizeof(wire::Header);
}

bool Sender::has_window(Rail& rail) {
    if (rail.paused_until != Time{}) {
        if (resources_.clock.now() < rail.paused_until) return false;
        rail.paused_until = {};
    }
    return rail.in_flight == 0 || (!rail.is_down() && rail.in_flight < rail.congestion.window());
}

bool Sender::has_window() {
    const int best = best_rank();
    std::size_t free_bytes = 0;
    for (Rail& rail : states_) {
        if (rank(rail) != best || !has_window(rail)) continue;
        free_bytes += rail.is_down() ? 1 : usable_window(rail);
    }
    return queue.fresh_bytes() < free_bytes;
}

// Each rail takes packets as its own window opens, so a transfer is striped by what the rails deliver.
Rail* Sender::choose_rail() {
    if (states_.size() == 1) return ignores_window_ || has_window(states_[0]) ? states_.data() : nullptr;
    const int wanted_rank = best_rank();
    Rail* best = nullptr;
    for (Rail& rail : states_) {
        const bool is_on_trial = rail.is_down() && !rail.standby && rail.in_flight == 0 &&
                                 !queue.has_resends() &&
                                 resources_.clock.now() >= rail.last_activity + trial_interval;
        if (is_on_trial) return &rail;
        if (rank(rail) != wanted_rank || !(ignores_window_ || has_window(rail))) continue;
        const bool is_better = best == nullptr || (rail.is_down() ? rail.last_activity < best->last_activity
                                                                  : fullness(rail) < fullness(*best));
        if (is_better) best = &rail;
    }
    return best;
}

bool Sender::transmit(packet::Receiver& receiver) {
    while (queue.next_due() != nullptr) {
        Rail* rail = choose_rail();
        if (rail == nullptr) break;
        if (!send_batch(*rail, receiver)) return false;
    }
    return true;
}

/// False if the link refused a datagram.
bool Sender::send_batch(Rail& rail, packet::Receiver& receiver) {
    std::size_t limit = rail.has_gso() ? rail.traits().gso_batch_bytes(rail.path_mtu.get()) : SIZE_MAX;
    if (states_.size() > 1) limit = std::min(limit, bytes_per_stripe);
    const bool may_ack = receiver.owes_ack() && &states_[receiver.ack_rail()] == &rail;

    Batch& batch = resources_.batch;
    batch.clear();
    rail.paths.start_batch();
    std::size_t bytes = 0;
    bool has_ack = false;
    while (Record* record = queue.next_due()) {
        has_ack |= add_to_batch(rail, *record, may_ack && bytes == 0 ? &receiver : nullptr);
        bytes += record->size();
        if (bytes >= limit || batch.size() >= Batch::full_size || !has_window(rail)) break;
    }

    const std::size_t accepted = rail.local->send(rail.route, batch.datagrams());
    if (batch.size() > 1) resources_.clock.start_batch();
    if (accepted > 0 && has_ack) receiver.on_ack_sent();

    // A record that was cut has several datagrams in a row, and counts as sent with the last of them.
    for (std::size_t position = 0; position < accepted; ++position) {
        if (batch.record_of(position).attempts > 1 && !batch.shares_record(position)) count_resend(rail);
    }
    for (std::size_t position = batch.size(); position-- > accepted;) {
        if (position > accepted && batch.shares_record(position - 1)) continue;
        // It resumes where it stopped: a link may have fewer slots than the record has fragments.
        Record& record = batch.record_of(position);
        leave_flight(record);
        record.resume_at = batch.offset_of(position);
        --record.attempts;
        queue.resend_first(record);
        ignores_window_ = true;
    }
    return accepted == batch.size();
}

/// Returns whether the ack found room.
bool Sender::add_to_batch(Rail& rail, Record& record, const packet::Receiver* acks) {
    const std::size_t limit = rail.path_mtu.limit_for(record.size(), record.attempts);
    const bool is_cut = record.size() > limit;
    const bool with_ack = acks != nullptr && record.size() + acks->ack_size() <= limit;
    put_in_flight(record, rail, is_cut ? limit : 0);

    std::uint8_t flags = flag::numbered | (is_cut ? flag::fragment : 0) | (with_ack ? flag::ack : 0);
    if ((record.frame_flags & driver::Frame::awaited) != 0) flags |= flag::ack_now;
    const wire::Header header{.flags = flags,
                              .receiver = peer_,
                              .sequence = record.sequence,
                              .path = record.path,
                              .attempt = static_cast<std::uint8_t>(record.attempts)};

    const std::size_t whole = record.payload_size();
    const std::size_t room = limit - sizeof(wire::Header) - sizeof(wire::Fragment);
    const std::size_t piece = is_cut ? room - room % wire::Fragment::unit : whole;
    const std::size_t start = is_cut ? first_fragment(record, piece) : 0;
    const std::size_t checked_size = rail.traits().checks_payload ? whole : record.checked_size;
    record.resume_at = 0;
    // A resend is copied, because the ack of an earlier attempt may give the buffer back at any moment.
    const bool is_resend = record.attempts > 1;
    awaits_links |=
        is_resend && record.memory != nullptr && record.memory->tenure() != driver::Tenure::pinned;
    driver::MemoryHandle* memory = is_resend || awaits_links ? nullptr : record.memory;
    for (std::size_t offset = start; offset < whole; offset += piece) {
        wire::Writer writer = resources_.batch.start_head();
        writer.put<wire::Header>(header);
        if (is_cut) {
            writer.put<wire::Fragment>(
                {static_cast<std::uint16_t>(offset), static_cast<std::uint16_t>(whole)});
        }
        if (with_ack) acks->write_ack(writer);
        if (offset == 0) writer.append(record.head());

        const std::size_t from = std::max<std::size_t>(offset, record.head_size);
        const std::size_t to = std::min(offset + piece, whole);
        const ConstBytes body = record.body.subspan(from - record.head_size, to - from);
        wire::seal(writer.written(), body.first(std::clamp(checked_size, from, to) - from));
        resources_.batch.add({writer.written(), body, 0, record.path, memory}, record, offset);
    }
    return with_ack;
}

void Sender::put_in_flight(Record& record, Rail& rail, std::uint32_t cut_to) {
    const Time now = resources_.clock.now();
    queue.take(record);
    ignores_window_ = false;
    rail.paths.await_ack(rail.round_trip, now);
    if (record.attempts > 0) rail.paths.avoid(record.path);
    if (++record.attempts == 0) record.attempts = 256;
    record.rail = &rail - states_.data();
    record.path = rail.paths.choose(record.size(), now);
    record.cut_to = cut_to;
    record.stamp = next_stamp_++;
    record.sent_at = now;
    record.lost_at = never;

    rail.in_flight += record.size();
    rail.last_activity = now;
    rail.paused_until = rail.congestion.on_sent(record.size(), rail.at(now));
}

std::uint8_t Sender::control_path(std::size_t rail) {
    return states_[rail].paths.next(resources_.clock.now());
}

// The rail's packets move to other rails at its next timeout.
bool Sender::fail(std::size_t rail) {
    failed |= packet::only(rail);
    states_[rail].strikes = Rail::strikes_until_down;
    pings_due |= all_rails() & ~failed;
    return failed != all_rails();
}

void Sender::suspect(std::size_t rail) {
    if (packet::contains(suspects, rail)) return;
    suspects |= packet::only(rail);
    pings_due |= packet::only(rail);
    states_[rail].suspected_at = next_stamp_;
}

// Packets in flight draw an answer, or pings when they time out.
void Sender::retry(std::size_t index) {
    Rail& rail = states_[index];
    const Time now = resources_.clock.now();
    if (rail.in_flight != 0 || now < rail.last_activity + trial_interval) return;
    rail.last_activity = now;
    pings_due |= packet::only(index);
}

// Timeouts alone cause two resends at most, so each further one shows that the peer has answered.
const packet::EndpointLink* Sender::narrow_link() const {
    const Record* oldest = queue.records().first();
    const bool is_stuck = oldest != nullptr && PathMtu::is_exhausted(oldest->attempts) &&
                          oldest->size() > sizeof(wire::Header) + sizeof(wire::Hello);
    return is_stuck ? states_[oldest->rail].local : nullptr;
}

void Sender::describe(std::size_t index, RailStatistics& statistics) const {
    const Rail& rail = states_[index];
    statistics.mtu = rail.path_mtu.get();
    if (rail.round_trip.measured()) statistics.round_trip = rail.round_trip.smoothed();
    statistics.window_bytes = rail.congestion.window();
    statistics.bytes_in_flight = rail.in_flight;
    statistics.shunned_paths = rail.paths.failed();
}

}  // namespace braid::srd
