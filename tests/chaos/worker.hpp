// One process of the workload. It posts random operations to all workers, serves theirs, and writes the
// journal. Once it is open it allocates nothing itself, so only Braid meets a limit on memory.
#pragma once

#include "tests/chaos/journal.hpp"
#include "tests/chaos/random.hpp"

namespace braid::test::chaos {

class Worker {
public:
    Worker(Journal& journal, WorkerId id, std::size_t place, std::uint64_t seed);

    /// Returns when it has been told to close. Throws on a breach.
    void run();

private:
    struct Slot {
        Mapping buffer{Journal::largest};
        bool is_busy = false;
        std::uint32_t index = 0;   ///< Of its entry.
        std::uint64_t offset = 0;  ///< Of a read.
    };

    struct Peer {
        WorkerId worker = 0;
        PeerId id = any_peer;
    };

    void learn_addresses();
    void post_receives();
    void post_burst();
    void post(Slot& slot, const Peer& peer);
    Status start(Slot& slot, PeerId to);
    void take_completions();
    void on_receive(const Completion& done);
    void on_arrival(std::uint64_t index);
    void on_end(std::uint32_t index, const Completion& done);
    void check_bytes(const Slot& slot);
    void rest(Clock::time_point until);
    void close();

    Bytes buffer_of(Slot& slot, std::size_t size);
    Bytes target_of(const Slot& slot, std::size_t size);
    RemoteMemory remote(const std::byte* exposed);

    Journal& journal_;
    WorkerId id_;
    std::size_t place_;
    Random random_;
    std::array<Slot, Journal::slots_per_place> transmits_;
    std::array<Slot, 4> receives_;
    std::array<Peer, place_count> peers_;

    Domain domain_;
    AddressTable table_{domain_};
    CompletionQueue queue_{domain_};
    std::array<MemoryRegion, 3> regions_;
    Endpoint endpoint_;
};

}  // namespace braid::test::chaos
