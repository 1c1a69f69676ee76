// A random program over every operation, under random faults, checked against the model.
#pragma once

#include <map>

#include "tests/sim/fault_injector.hpp"
#include "tests/sim/model.hpp"
#include "tests/sim/scenario.hpp"

namespace braid::sim {

class Program {
public:
    Program(std::uint64_t seed, const Scenario& scenario);

    /// Takes the scenario's steps, lets everything finish, and checks the result.
    void run();

private:
    /// Other steps use only the tags below it.
    static constexpr std::uint64_t unused_tag = 4;

    /// An array that one node updates at another.
    struct AtomicArray {
        std::vector<std::uint64_t> values;
        std::vector<std::uint64_t> expected;
        MemoryRegion region;
    };

    void step(std::size_t node);
    void close_region_in_use(std::size_t node);
    void remove_address(std::size_t node);
    std::optional<std::size_t> open_node_at(Station station);
    void leave(std::size_t node);
    void drain();
    void check_recovery();
    bool receive_what_waits();

    // loss_scenarios.cpp
    void loss_scenario(std::size_t node);
    void send_after_a_stop(std::size_t node, std::size_t to);
    void send_without_descriptors(std::size_t node, std::size_t to);
    void send_without_memory(std::size_t node, std::size_t to);
    void inject_past_the_pool(std::size_t node, std::size_t to);
    void send_burst(std::size_t node, std::size_t to);

    // operations.cpp
    void exchange(std::size_t node);
    void send(std::size_t node, PeerId to, std::optional<std::uint64_t> tag);
    void post_send(Record& record);
    void receive(std::size_t node, const ReceiveOptions& filter);
    void receive_many(std::size_t node);
    bool probe(std::size_t node, const ReceiveOptions& filter);
    void receive_claimed();
    void cancel();
    void abort(std::size_t node);
    Record& write(std::size_t node);
    Record& read(std::size_t node);
    void write_then_read(std::size_t node);
    void atomic(std::size_t node);
    void flush(std::size_t node);

    std::size_t random_size();
    Record& random_record();
    Timeout random_timeout();
    Deadline random_deadline();
    std::optional<std::uint64_t> random_tag();
    PeerId random_peer(std::size_t node);
    ReceiveOptions random_filter(std::size_t node);
    Record& prepare_post(Operation kind, std::size_t node, PeerId to, std::size_t size);
    Record& prepare_receive(std::size_t node, const ReceiveOptions& filter);
    void give_memory(Record& record, Buffer content);
    void give_rma_memory(Record& record, Buffer content);
    void fetch_keys(const Record& user, RemoteMemory region);
    RemoteMemory open_region(Record& record, Buffer content);
    AtomicArray& array_of(std::size_t node, PeerId target);
    void post_receive(Record& record);
    void post_read(Record& record, RemoteMemory source);

    template <class Call>
    void post(Record& record, Call call) {
        model_.posted(record, cluster_[record.node].call(call));
    }

    const Scenario& scenario_;
    Cluster cluster_;
    Random& random_;
    std::map<std::pair<std::size_t, PeerId>, AtomicArray> arrays_;
    Model model_;
    FaultInjector fault_injector_;
    std::vector<Record*> claimed_;
};

}  // namespace braid::sim
