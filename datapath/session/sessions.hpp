// An endpoint's sessions. They turn links into this: each packet of frames reaches the peer's Client once,
// in any order, or the session ends with a cause. One file for each kind of event:
//
//   sessions.cpp   opening, timers, liveness, goodbye, ending
//   handshake.cpp  packets with a Hello
//   receive.cpp    all other packets, and the links' reports
//   transmit.cpp   batches and acks going out
//   direct.hpp     the short ways, in and out, for a packet that is nothing but frames
//   rails.cpp      which links lead to a peer
//   probes.cpp     answering `braid ping`, which needs no session
#pragma once

#include "datapath/base/clock.hpp"
#include "datapath/session/batch.hpp"
#include "datapath/session/directory.hpp"
#include "datapath/session/identity.hpp"
#include "datapath/session/port.hpp"

namespace braid::session {

struct Policy {
    Duration peer_timeout{};  ///< Zero is never.
    /// A keeper sends what is held back if the program stops polling, so holding back is safe.
    bool has_keeper = false;
};

class Sessions {
public:
    Sessions(std::span<Port> ports, const Identity& identity, const Policy& policy, const AddressBook& book,
             BatchClock& clock, BufferPool& buffers, Client& client);

    Directory& directory() { return directory_; }
    std::span<Port> ports() const { return ports_; }
    const driver::Address& address() const { return identity_.address(); }
    std::size_t packets_in_flight() const { return records_.size(); }

    // For the client.

    /// Opens a session if there is none, and watches the peer for as long as the client awaits it.
    void engage(Session& session) {
        if (session.next_tick == never) [[unlikely]]
            start_watching(session);
    }
    /// The client has frames to send, which can wait for the end of this batch.
    void wake(Session& session) {
        session.has_frames = true;
        schedule(session);
    }
    /// The program has posted so many bytes. They leave now, unless it pays to wait for company.
    void on_posted(Session& session, std::size_t size, bool more);
    /// Has the session looked at in the next flush: to transmit or, if it is closed, to be disposed of.
    void schedule(Session& session) {
        if (!linked<Ready>(session)) ready_.push_back(session);
    }
    /// Ends the session at the next timer pass. It takes and acks nothing more.
    void fail(Session& session, Status cause);
    /// Whether a packet numbered now can land only by the peer's own ack, which it sends once it has handled
    /// the packet. A reliable link vouches for arrival alone, and a resend may take one that is paired later.
    bool acks_mean_delivery(const Session& session) const;
    /// Copies what records still borrow from this memory.
    void detach(Session& session, ConstBytes memory);

    // direct.hpp: a packet of so many bytes of frames, which leaves at once and alone.
    // False: it does not, and nothing has changed.

    /// On a local link, where it lands at once and needs no record. `write` puts the frames into a Writer.
    template <class Write>
    bool send_landed(Session& session, std::size_t size, Write write);
    /// On a network: the rail for it, unless it should wait for company or for the window.
    srd::Rail* direct_rail(Session& session, std::size_t size);
    /// `write` puts up to Record::max_head bytes. The rest is as for Client::fill().
    template <class Write>
    bool send_recorded(Session& session, srd::Rail& rail, Write write, Filled filled);

    // For the progress engine.

    /// Sends what was held back or refused. Call at the start of each pass.
    void start_pass() {
        ++pass_;
        if (!ready_.empty() || !blocked_.empty()) resume();
    }
    /// `deliver` is Client::on_frames() for an ordered packet, where the compiler can inline it.
    template <class Deliver>
    void on_events(Port& port, const driver::Events& events, Deliver deliver);
    /// Transmits on all scheduled sessions. With `may_delay_acks`, a lone ack waits for the next pass.
    void flush(bool may_delay_acks) {
        if (!ready_.empty()) take_turns(may_delay_acks);
    }
    Time next_timer() const { return timers_.earliest(); }
    void run_timers();
    /// When a pass is next needed.
    Time deadline();
    /// Datagrams that links have accepted so far.
    std::uint64_t datagrams_sent() const { return datagrams_sent_; }

    /// From now on, nobody can open a session with this endpoint.
    void stop_listening() { listening_ = false; }
    /// Ends the session once the peer has heard so, or after a few tries.
    void say_goodbye(Session& session);
    /// Ends it now, with a last word to the peer that may or may not arrive.
    void abandon(Session& session, Status cause);

private:
    enum class Sent : std::uint8_t { all, refused, nothing };

    // sessions.cpp
    void open(Session& session);
    void start_watching(Session& session);
    void doom(Session& session, Status cause, Duration grace);
    void end(Session& session, Status cause);
    void review_doubt(Session& session, Time now) const;
    void end_when_drained(Session& session, Status cause);
    void on_timer(Session& session, Time now);
    void on_step(Session& session, Time now);
    void on_tick(Session& session, Time now);
    void step_at(Session& session, Time deadline);
    void probe(Session& session);
    void remind_disowned(std::uint32_t index);
    void dispose_if_unused(Session& session);

    // handshake.cpp
    void on_hello(Port& port, const wire::Packet& packet, const driver::Incoming& incoming);
    bool refuse_if_start_was_lost(Port& port, const wire::Packet& packet, const wire::Hello& hello);
    Session* on_echo(Port& port, Session& session, const wire::Hello& hello);
    Session* on_opening(Port& port, const wire::Hello& hello);
    bool may_replace(Port& port, const Session& session, const wire::Hello& hello);
    Session* open_passively(Port& port, const wire::Hello& hello);
    void bind(Session& session, const wire::Hello& hello);
    void settle(Session& session);
    void keep_first_flight(Port& port, Session& session, ConstBytes bytes);
    void drop_first_flight(Session& session);
    void answer(Port& port, const wire::Hello& asker, wire::Signal signal, std::uint64_t argument);
    void refuse(Port& port, const wire::Hello& asker, Status cause);
    void send_once(Port& port, const driver::Locator& to, const wire::Token& receiver, wire::Hello hello);
    wire::Hello hello_from(const Port& port) const;
    void write_hello(wire::Writer& writer, const Session& session, const Port& port,
                     wire::Signal signal) const;

    // receive.cpp
    void on_datagram(Port& port, const driver::Incoming& incoming);
    /// `arrival` is `never` for a packet of the current batch.
    void accept(Port& port, Session& session, const wire::Packet& packet, bool congested, Time arrival);
    void accept_payload(Port& port, Session& session, const wire::Packet& packet, std::uint8_t events,
                        Time arrival);
    void on_send_results(std::span<const driver::SendResult> results);
    void on_route_failure(const Port& port, const driver::RouteFailure& failure);

    // transmit.cpp
    void resume();
    void take_turns(bool may_delay_acks);
    void transmit(Session& session, std::size_t budget);
    Sent send_batch(Session& session, srd::Rail& rail, std::size_t& budget);
    srd::Record* next_record(Session& session, const srd::Rail& rail, std::size_t spare);
    bool add_to_batch(Session& session, srd::Rail& rail, srd::Record& record, bool with_ack);
    bool send_control(Session& session);
    bool send_bare(Session& session, srd::Rail& rail, wire::Signal signal, bool with_ack);
    std::size_t send_on(Port& port, driver::Route route, std::span<const driver::Outgoing> datagrams);

    // direct.hpp
    bool may_post_alone(Session& session) const;
    static bool may_carry_ack(const Session& session, const srd::Rail& rail);
    template <class Write>
    void launch_timed(Session& session, srd::Rail& rail, srd::Record& record, Write write);
    template <class Write>
    void launch_confirmed(Session& session, srd::Rail& rail, srd::Record& record, Write write);
    bool send_one(const srd::Rail& rail, const driver::Outgoing& datagram);
    Session* admit_direct(ConstBytes bytes, wire::Serial& order);

    // rails.cpp
    void connect(Session& session);
    void connect(Session& session, Port& port, const driver::Locator& remote, std::uint8_t name);
    Status add_rail(Session& session, Port& port, const wire::RailOffer& remote);
    void write_rails(wire::Writer& writer) const;
    bool on_rails(Session& session, ConstBytes payload);
    bool pair_rails(Session& session, driver::Family family, std::span<wire::RailOffer> offers);
    Port* best_port(const driver::Locator& remote);

    // probes.cpp
    [[gnu::cold]] void on_probe(Port& port, ConstBytes bytes);

    std::span<Port> ports_;
    Identity identity_;
    Policy policy_;
    BatchClock& clock_;
    BufferPool& buffers_;
    Client& client_;

    Timers timers_;
    Directory directory_;
    srd::Records records_;
    Pool<KeptPacket> first_flights_;
    List<Session, Ready> ready_;
    List<Session, Ready> blocked_;  ///< Their link refused a datagram.
    WaitingRoom half_open_;         ///< Opened by a peer that has not proved itself.
    WaitingRoom disowned_;          ///< Closed, and named by no address.
    Time blocked_since_ = never;
    std::uint64_t datagrams_sent_ = 0;
    std::uint32_t pass_ = 0;
    bool listening_ = true;

    Batch batch_;
    std::array<std::byte, driver::max_mtu> frames_;
};

}  // namespace braid::session
