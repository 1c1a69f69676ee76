#include "tests/chaos/worker.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/chaos/audit.hpp"

namespace braid::test::chaos {
namespace {

enum Key : std::uint8_t { served_key = 1, one_sided_key, entries_key };

/// For each way in which a link may move data, the largest size that is drawn.
constexpr std::array<std::size_t, 7> size_bounds = {9, 64, 1000, 4096, 20'000, 150'000, Journal::largest};

/// No fault may cause these.
constexpr std::array defects = {Status::protocol_error, Status::bad_key,   Status::out_of_bounds,
                                Status::access_denied,  Status::truncated, Status::invalid_argument,
                                Status::unknown_peer};

MemoryRegion expose(Domain& domain, auto& memory, Key key) {
    return {domain,
            std::as_writable_bytes(std::span(&memory, 1)),
            {.remote_read = true, .remote_write = true, .key = key, .one_sided = key == one_sided_key}};
}

bool is_defect(Status status) {
    return std::ranges::count(defects, status) > 0;
}

}  // namespace

Worker::Worker(Journal& journal, WorkerId id, std::size_t place, std::uint64_t seed)
    : journal_(journal),
      id_(id),
      place_(place),
      random_(seed),
      domain_({.peer_timeout = peer_timeout()}),
      regions_{expose(domain_, journal.exposed, served_key), expose(domain_, journal.exposed, one_sided_key),
               expose(domain_, journal.entries, entries_key)},
      endpoint_(table_, queue_, {.unexpected_bytes = 256 << 10}) {
    journal_.workers[id_].address = endpoint_.address();
    journal_.workers[id_].is_open = true;
}

void Worker::run() {
    WorkerState& state = journal_.workers[id_];
    Clock::time_point next_burst;
    while (!state.is_to_close) {
        learn_addresses();
        post_receives();
        state.pause_seen = journal_.pause.load();
        if (Clock::now() >= next_burst) {
            if (state.pause_seen == 0) post_burst();
            next_burst = Clock::now() + random_.up_to(10ms);
        }
        rest(next_burst);
        take_completions();
    }
    close();
}

// Until a new worker is open, operations still go to the one that it replaces.
void Worker::learn_addresses() try {
    for (std::size_t place = 0; place < place_count; ++place) {
        const WorkerId worker = journal_.worker_at[place];
        const WorkerState& state = journal_.workers[worker];
        if (worker != peers_[place].worker && state.is_open)
            peers_[place] = {worker, table_.insert(state.address)};
    }
} catch (const Error& error) {
    if (error.status() != Status::out_of_memory) throw;
}

void Worker::post_receives() {
    for (Slot& slot : receives_) {
        if (slot.is_busy) continue;
        const ReceiveOptions any{.tag = 0, .ignore = ~0ULL, .context = &slot};
        slot.is_busy = endpoint_.receive(buffer_of(slot, Journal::largest), any) == Status::ok;
    }
}

void Worker::post_burst() {
    std::size_t left = random_.below(transmits_.size() + 1);
    for (Slot& slot : transmits_) {
        // A few slots for each peer, so that a silent one does not take them all.
        const Peer& peer = peers_[(&slot - transmits_.data()) % place_count];
        if (slot.is_busy || peer.worker == 0 || random_.one_in(3)) continue;
        if (left-- == 0) return;
        post(slot, peer);
    }
}

void Worker::post(Slot& slot, const Peer& peer) {
    slot.index = journal_.entry_count++;
    Entry& entry = journal_.entries.at(slot.index);
    entry.source = id_;
    entry.target = peer.worker;
    entry.kind = static_cast<Kind>(random_.below(kind_names.size()));
    const std::size_t bound = size_bounds[random_.below(size_bounds.size())];
    entry.size = 1 + random_.below(entry.kind == Kind::inject ? std::min(bound, max_inject_size) : bound);
    entry.outcome = Outcome::pending;

    const Status status = start(slot, peer.id);
    slot.is_busy = status == Status::ok && entry.kind != Kind::inject;
    if (status != Status::ok) on_end(slot.index, {.status = status});
}

Status Worker::start(Slot& slot, PeerId to) {
    static constexpr std::uint32_t one = 1;
    Entry& entry = journal_.entries[slot.index];
    const Bytes buffer = buffer_of(slot, entry.size);
    PostOptions options{.context = &entry, .level = random_.one_in(4) ? Level::delivery : Level::transmit};
    if (entry.kind != Kind::inject && random_.one_in(32)) options.deadline = random_.up_to(2ms);

    switch (entry.kind) {
    case Kind::send:
    case Kind::inject:
        fill_pattern(buffer, slot.index);
        options.tag = slot.index;
        return entry.kind == Kind::send ? endpoint_.send(to, buffer, options)
                                        : endpoint_.inject(to, buffer, options);
    case Kind::write_with_data: options.data = slot.index; [[fallthrough]];
    case Kind::write: {
        // Each write of a slot has the same bytes, since one that failed may still arrive.
        const Bytes target = target_of(slot, entry.size);
        std::memset(target.data(), 0, target.size());
        fill_pattern(buffer, readable_seed);
        return endpoint_.write(to, buffer, remote(target.data()), options);
    }
    case Kind::read:
        slot.offset = random_.below(Journal::largest);
        std::memset(buffer.data(), 0, buffer.size());
        return endpoint_.read(to, buffer, remote(&journal_.exposed.readable[slot.offset]), options);
    case Kind::atomic:
        return endpoint_.atomic(to, {.type = Datatype::uint32, .operand = std::as_bytes(std::span(&one, 1))},
                                {entries_key, slot.index * sizeof(Entry)}, options);
    }
    return Status::invalid_argument;
}

void Worker::take_completions() {
    for (Completion done; queue_.poll({&done, 1}) == 1;) {
        if (done.operation == Operation::receive) {
            on_receive(done);
        } else if (done.operation == Operation::remote_write) {
            on_arrival(done.data);
        } else {
            on_end(static_cast<Entry*>(done.context) - journal_.entries.data(), done);
        }
    }
}

void Worker::on_receive(const Completion& done) {
    static_cast<Slot*>(done.context)->is_busy = false;
    if (is_defect(done.status)) throw Error(done.status, "breach: a receive: " + to_string(done));
    if (done.status != Status::ok) return;
    on_arrival(done.tag);
    const bool is_whole = done.length == journal_.entries[done.tag].size;
    if (!is_whole || !has_pattern({done.buffer, done.length}, done.tag))
        report_breach(journal_, done.tag, "it arrived with wrong bytes");
}

void Worker::on_arrival(std::uint64_t index) {
    Entry& entry = journal_.entries.at(index);
    if (entry.target != id_) report_breach(journal_, index, "it arrived at another worker");
    ++entry.arrivals;
}

void Worker::on_end(std::uint32_t index, const Completion& done) {
    Entry& entry = journal_.entries[index];
    entry.status = done.status;
    if (entry.outcome != Outcome::pending) report_breach(journal_, index, "it ended twice");
    if (is_defect(done.status)) report_breach(journal_, index, "no fault explains its error");
    for (Slot& slot : transmits_) {
        if (!slot.is_busy || slot.index != index) continue;
        if (done.status == Status::ok) check_bytes(slot);
        slot.is_busy = false;
    }
    const Outcome failure = done.may_have_arrived ? Outcome::may_have_arrived : Outcome::never_arrives;
    entry.outcome = done.status == Status::ok ? Outcome::succeeded : failure;
}

void Worker::check_bytes(const Slot& slot) {
    const Entry& entry = journal_.entries[slot.index];
    const bool is_write = entry.kind == Kind::write || entry.kind == Kind::write_with_data;
    if (is_write && !has_pattern(target_of(slot, entry.size), readable_seed))
        report_breach(journal_, slot.index, "it succeeded, and its target has wrong bytes");
    const Bytes sink = slot.buffer.bytes().first(entry.size);
    if (entry.kind == Kind::read && !has_pattern(sink, readable_seed, slot.offset))
        report_breach(journal_, slot.index, "it succeeded with wrong bytes");
}

/// Now and then the program computes, so that the progress thread takes over.
void Worker::rest(Clock::time_point until) {
    if (random_.one_in(500)) std::this_thread::sleep_for(random_.up_to(50ms));
    queue_.wait(std::max(until - Clock::now(), Clock::duration::zero()));
}

void Worker::close() {
    const std::vector<Failure> failures = endpoint_.close(peer_timeout());
    take_completions();
    for (const Failure& failure : failures) {
        const Completion& done = failure.completion;
        if (done.operation != Operation::receive)
            on_end(static_cast<Entry*>(done.context) - journal_.entries.data(), done);
    }
    for (const Slot& slot : transmits_) {
        if (slot.is_busy) on_end(slot.index, {.status = Status::ok});
    }
    journal_.workers[id_].has_closed = true;
}

/// Some get fresh pages, which a cached registration must not outlive.
Bytes Worker::buffer_of(Slot& slot, std::size_t size) {
    if (random_.one_in(16)) ::madvise(slot.buffer.data(), slot.buffer.size(), MADV_DONTNEED);
    return slot.buffer.bytes().first(size);
}

Bytes Worker::target_of(const Slot& slot, std::size_t size) {
    return Bytes(journal_.exposed.writable[place_][&slot - transmits_.data()]).first(size);
}

RemoteMemory Worker::remote(const std::byte* exposed) {
    return {.key = random_.one_in(2) ? served_key : one_sided_key,
            .offset = static_cast<std::uint64_t>(exposed - journal_.exposed.readable.data())};
}

}  // namespace braid::test::chaos
