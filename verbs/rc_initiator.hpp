#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "verbs/channel.hpp"
#include "verbs/eviction_budget.hpp"
#include "verbs/rc_backoff.hpp"
#include "verbs/rc_handshake.hpp"
#include "verbs/registrations.hpp"
#include "verbs/ud_sender.hpp"

namespace braid::verbs {

/// This link's reads and writes, and the RC queue pairs that it makes for them. See rc_handshake.hpp.
///
/// On any error a connection's queue pair is destroyed, which stops the NIC, and all its copies fail.
/// The next copy connects anew, unless the route is backing off.
class RcInitiator {
public:
    static constexpr std::uint32_t max_copies = 256;

    struct Request {
        ibv_wr_opcode opcode = IBV_WR_RDMA_READ;
        driver::LocalBuffer local{};  ///< Its memory handle is valid only during start().
        driver::RemoteSpot remote{};
        std::uint64_t cookie = 0;
        std::uint32_t immediate = 0;
    };

    /// Throws Error.
    RcInitiator(LinkPort& port, const Channel& channel, UdSender& sender, Registrations& registrations,
                std::uint32_t qkey);

    /// As in Rdma::read() and write().
    Status start(driver::Route route, const Request& request) noexcept;
    void disconnect(driver::Route route) noexcept;

    void on_answer(const Handshake& answer) noexcept;

    /// The copies that have ended, valid until the next poll().
    std::span<const driver::RdmaResult> poll() noexcept {
        return free_slots_.size() == copies_.size() ? std::span<const driver::RdmaResult>() : advance();
    }

    /// Returns how long the caller may sleep.
    Duration arm() noexcept;

    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    using Slot = std::uint32_t;

    /// Its slot is its work request's id. A slot is freed only after the completion queue has been emptied,
    /// so a destroyed queue pair's completion is never taken for that of a newer copy.
    struct Copy {
        Request request{};
        driver::Route route = 0;
        driver::Lease lease{};  ///< Null once this NIC has finished with the copy.
        bool succeeded = false;
    };

    /// A write whose queue pair is gone, but whose packets may still be on their way. It fails when the
    /// responder's queue pair is gone too, or at `until`.
    struct Lingering {
        Slot slot = 0;
        Handshake connection{};
        Time until{};
    };

    /// It exists only while it has copies or is established, and is idle if it has no copies.
    struct Connection {
        QueuePair pair{};
        Handshake request{};
        bool established = false;
        std::vector<Slot> copies{};
        std::uint64_t last_use = 0;
        Time last_progress{};
        Time resend = never;  ///< When the request is repeated, to connect or as a probe.
        Duration resend_interval{};
        /// The sum of the intervals without an answer or a completion. It leaves out any time that this
        /// process was not running.
        Duration silence{};
    };

    Status make_room(driver::Route route, Ticket ticket);
    Connection* connect(driver::Route route, Ticket ticket);
    void establish(driver::Route route, Connection& connection, const Handshake& accepted);
    void send_request(driver::Route route, Connection& connection, Time now);
    bool post(Connection& connection, Slot slot);
    void expect_progress(Connection& connection);

    std::span<const driver::RdmaResult> advance();
    void reap();
    void run_timers(Time now);
    void on_timeout(driver::Route route, Connection& connection, Time now);
    void on_completion(const ibv_wc& completion);
    void on_error(driver::Route route, ibv_wc_status status);
    void end(Slot slot, bool succeeded);
    void close(driver::Route route, const char* cause);
    void repeat_close(const Handshake& reclaim);
    void end_lingering(const Handshake& closed);

    LinkPort& port_;
    UdSender& sender_;
    Registrations& registrations_;
    const std::uint32_t qkey_;
    std::vector<Copy> copies_;
    std::vector<Slot> free_slots_;
    std::vector<Slot> ended_;
    std::vector<Lingering> lingering_;  ///< Oldest first.
    std::vector<driver::RdmaResult> results_;
    CompletionQueue completions_;
    std::unordered_map<driver::Route, Connection> connections_;
    RcBackoff backoff_;
    EvictionBudget evictions_;
    Time next_timer_ = never;
    std::uint32_t attempts_ = 0;
    std::uint64_t uses_ = 0;

    std::uint64_t established_ = 0;
    std::uint64_t evicted_ = 0;
    std::uint64_t requests_sent_ = 0;
    std::uint64_t bytes_read_ = 0;
    std::uint64_t bytes_written_ = 0;
    std::uint64_t failed_copies_ = 0;
    std::uint64_t declined_copies_ = 0;
};

}  // namespace braid::verbs
