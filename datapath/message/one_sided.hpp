// Reads and writes of a peer's one-sided regions, which this end's NIC does alone.
//
// The first access to such a region is an ordinary request, and the target sends the region's keys with its
// answer. An access that the keys do not allow is an ordinary request too, and so is one whose copy has
// failed. So the target decides every error, and keys that are out of date cost only time.
//
// Remote data travels in the write's immediate, or in a notice once the bytes are in the target's memory. An
// immediate has no room for a sequence number, so a connection has one under way at most, and both ends count
// them. Unless its arrival is certain, the initiator asks the target for it by that count.
#pragma once

#include <unordered_map>

#include "datapath/message/copier.hpp"
#include "datapath/message/operations.hpp"

namespace braid::message {

class OneSided {
public:
    OneSided(Operations& operations, Peers& peers, Copier& copier)
        : operations_(operations), peers_(peers), copier_(copier) {}

    /// Takes a read or write out of its peer's requests, unless the target has to serve it.
    bool start(Op& op);
    bool knows_region(const Op& op) { return region_of(op) != nullptr; }
    /// Whether its remote data travels with its bytes, or has done so and is not confirmed yet.
    bool has_immediate(const Op& op) const { return targets_.at(op.peer).with_immediate == &op; }
    /// As Copier::Listener.
    void on_copied(Op& op, bool succeeded);

    /// Returns ok or protocol_error.
    Status on_keys(Peer& peer, const wire::KeyReply& keys, ConstBytes windows);
    /// Takes the FIN if it answers a wire::ImmediateQuery.
    bool take_answer(Peer& peer, const wire::Finish& finish);
    std::uint32_t immediates_sent(const Peer& peer) const { return targets_.at(&peer).immediates_sent; }
    void on_closed(const Peer& peer) {
        latest_ = {};
        targets_.erase(&peer);
    }

    std::uint64_t completed() const { return completed_; }

private:
    struct RemoteRegion {
        std::uint64_t base = 0;
        std::uint64_t size = 0;
        EncodedWindow for_reads{};
        EncodedWindow for_writes{};
        std::uint64_t first_ticket = 0;  ///< Earlier operations may have used earlier keys.
        std::uint32_t key_count = 0;     ///< Zero once they have failed.
        std::uint32_t uses = 0;
        std::uint32_t uses_until_refresh = 0;
        std::uint32_t backoff = 1;  ///< How many uses to wait for after the next failure.
    };
    struct TargetState {
        std::unordered_map<std::uint64_t, RemoteRegion> regions;  ///< By key.
        std::optional<std::uint8_t> immediate_link;
        bool has_lost_immediate = false;  ///< The counts may differ from now on, so no more are sent.
        std::uint32_t immediates_sent = 0;
        Op* with_immediate = nullptr;
    };

    RemoteRegion* region_of(const Op& op);
    static bool needs_new_keys(RemoteRegion& region, driver::Connection& connection);
    bool copy(Op& op, ConstBytes window, std::uint64_t offset);
    void note_outcome(const Op& op, bool succeeded);
    void succeed(Op& op);
    void fall_back(Op& op);

    Operations& operations_;
    Peers& peers_;
    Copier& copier_;
    std::unordered_map<const Peer*, TargetState> targets_;
    /// What region_of() last found.
    struct {
        const Peer* peer = nullptr;
        std::uint64_t key = 0;
        RemoteRegion* region = nullptr;
    } latest_;
    std::uint64_t completed_ = 0;
};

}  // namespace braid::message
