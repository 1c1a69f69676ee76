#pragma once

#include "datapath/message/transfers.hpp"

namespace braid::message {

/// Cuts what a peer has queued into packets of frames.
class Packer {
public:
    Packer(bool ordered, Ledger& ledger, Copier& copier, const session::Sessions& sessions)
        : ordered_(ordered), ledger_(ledger), copier_(copier), sessions_(sessions) {}

    session::Filled fill(Peer& peer, wire::Writer& frames, bool in_runs);
    /// False while the request waits for credit, or behind a fence.
    static bool may_start(const Peer& peer, const Op& op);

private:
    /// The packet being filled. Once it has a body, it is closed.
    struct Packet {
        wire::Writer& frames;
        bool in_runs;  ///< See session::Client::fill().
        session::Filled filled{};

        std::size_t room() const { return filled.body.empty() ? frames.room() : 0; }
    };

    static bool has_requests(const Peer& peer);

    void write_notes(Peer& peer, Packet& packet);
    void write_requests(Peer& peer, Packet& packet);
    bool write_plain(Peer& peer, Op& op, Packet& packet) const;
    bool write_request(Peer& peer, Op& op, Packet& packet);
    wire::Request request_for(const Peer& peer, Op& op, bool is_offer) const;
    static void write_segments(Peer& peer, Packet& packet);
    static bool is_followed(const Op& op);
    static void write_payload(Op& op, std::size_t size, Packet& packet);

    bool ordered_;
    Ledger& ledger_;
    Copier& copier_;
    const session::Sessions& sessions_;
};

}  // namespace braid::message
