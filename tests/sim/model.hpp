// Records each operation of a cluster, and checks every completion against the promises of the API.
#pragma once

#include <deque>
#include <set>

#include "tests/sim/cluster.hpp"
#include "tests/sim/matching.hpp"

namespace braid::sim {

inline std::size_t index_of(PeerId peer) {
    return static_cast<std::size_t>(peer);
}

/// One operation. Its address is its context.
struct Record {
    std::uint64_t id = 0;
    Operation kind = Operation::send;
    std::size_t node = 0;
    PeerId peer = any_peer;
    std::uint64_t length = 0;
    Scattered memory{};
    PostOptions post{};

    // Receives.
    ReceiveOptions wanted{};
    bool many = false;
    std::optional<Arrival> announced{};  ///< By peek() or claim().

    // RMA has a region to itself.
    Scattered remote{};
    std::optional<MemoryRegion> region{};
    Status refusal = Status::ok;  ///< The status that the target must answer.
    bool region_closed_early = false;
    std::vector<Range> ranges{};  ///< Of a batch.
    std::uint64_t source = 0;     ///< The id of the pattern that a read must find.
    std::uint32_t notices = 0;    ///< Completions at the target, for its remote data.

    /// The old values that a fetching atomic must return.
    std::vector<std::uint64_t> expected{};

    bool accepted = false;
    std::optional<Status> outcome{};
    bool is_aborted = false;
    bool has_no_effect = false;  ///< Its completion said that the peer cannot have got it.

    // Sends.
    std::size_t log_lines_before = 0;  ///< How many lines its node had logged when it was posted.
    bool failure_known = false;  ///< A completion or the result of close() told its sender of a failure.
    bool promised = false;       ///< Its sender was told of a success that implies its arrival.
    bool is_unwanted = false;    ///< Its receiver gave it up, or its sender may have without a completion.
};

inline bool is_outgoing(const Record& record) {
    return record.accepted && record.kind != Operation::receive;
}

inline bool is_send(const Record& record) {
    return record.accepted && record.kind == Operation::send;
}

inline bool owes_completion(const Record& record) {
    return is_outgoing(record) && !record.outcome && !record.post.quiet;
}

inline bool is_atomic(const Record& record) {
    return record.kind == Operation::atomic || record.kind == Operation::fetch_atomic;
}

class Model {
public:
    /// Takes over the completions of the cluster's nodes.
    Model(Cluster& cluster, bool ordered, bool aborts = false);
    ~Model();
    void watch(std::size_t node);

    Record& prepare(Operation kind, std::size_t node, PeerId peer, std::uint64_t length);
    /// Takes what the post returned.
    void posted(Record& record, Status status);
    void discarded(const Record& record);
    std::deque<Record>& records() { return records_; }

    /// From now on, operations between the two may fail.
    void sever(std::size_t a, std::size_t b) { severed_.insert(std::minmax(a, b)); }
    bool is_disrupted(std::size_t node, PeerId other) const;

    void abort(Record& record);
    void abort_peer(std::size_t node, PeerId other);
    void flush(std::size_t node, std::optional<PeerId> only, Timeout timeout);
    /// Sleeps on the node's queue, or on its counter.
    void wait(std::size_t node, bool on_counter, Timeout timeout);
    /// Stalls the node for so long that its peers may give up on it.
    void stop(std::size_t node, Duration duration);
    /// These too may outlast the peer timeout.
    void exhaust_descriptors(std::size_t node, Duration duration);
    void exhaust_memory(std::size_t node, Duration duration);
    void close(std::size_t node, Timeout linger);
    void crash(std::size_t node);
    void close_region(Record& record);

    /// The first send, RMA or atomic that should still write a completion.
    const Record* unfinished() const;
    /// When everything has ended: checks matching, remote memory, counters and returned buffers.
    void check_all();

private:
    /// What is known of one node.
    struct History {
        std::vector<Match> matches;
        std::uint64_t receives_ended = 0;
        bool leaving = false;
    };

    std::vector<std::size_t> nodes_beside(std::size_t node) const;
    bool ran_out_of_memory(std::size_t node) const;
    bool is_abort_immediate(std::size_t node) const;
    bool is_troubled(std::size_t node) const;
    bool may_be_reported_lost(const Record& send) const;
    void promise(Record& send);
    void promise_all_unless_reported(std::size_t node);
    void on_completion(std::size_t node, const Completion& completion);
    void on_message(Record& record, const Completion& completion);
    void on_failure(Record& record, const Completion& completion);
    void on_notice(std::size_t node, const Completion& completion);
    void give_up(const Completion& failure, bool has_lingered);
    void end(Record& record, Status status);
    void check_status(const Record& record, Status status) const;
    void check_result(const Record& record) const;
    void check_duration(Time start, Timeout timeout, Status status) const;
    void check_fence(const Record& record) const;
    void check_written(const Record& record) const;
    void release(Scattered& memory, const Record& record);
    bool took_effect(const Record& record) const;
    void check_node(std::size_t node);

    Cluster& cluster_;
    bool ordered_;
    bool aborts_;
    std::deque<Record> records_;
    std::vector<History> histories_;  ///< By node.
    /// Processes that could not serve their peers for about the peer timeout.
    std::set<const Process*> unresponsive_;
    std::set<std::pair<std::size_t, std::size_t>> severed_;
};

}  // namespace braid::sim
