// Falling back to the network.
//
// A frame in a channel counts as acknowledged, so it could not be sent another way later. Between endpoints
// that both have a network link, a connection is therefore tentative, and takes no frame, until each end has
// opened the other's channel. An end withdraws only while its peer cannot have seen that: it has not opened
// the peer's channel, or has not handed over its own segment. So the two ends never decide differently.
#include "driver/log.hpp"
#include "driver/shm/connection.hpp"
#include "driver/shm/errors.hpp"
#include "driver/shm/peer_table.hpp"
#include "driver/shm/poller.hpp"

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// No event tells that an end cannot read its hellos.
constexpr Duration starvation_check_interval = 100ms;

constexpr std::string_view peers_failure = "it cannot use shm, and its own log says why";

}  // namespace

// A frame shows that the peer has decided, even if it has closed since.
void ShmConnection::look_for_agreement() {
    if (!is_tentative_ || !has_incoming_channel()) return;
    const Attention attention = writer_.channel().attention.load();
    const bool is_met = is_open() && (attention == Attention::doorbell || attention == Attention::watched);
    is_tentative_ = !is_met && !has_input();
}

void ShmConnection::service_tentative() {
    if (is_open()) return withdraw_if_starved();
    if (!is_drained()) return;
    if (handler_ == nullptr || cause_ != Status::unreachable) {
        ConnectionHandler* handler = handler_;
        finish();
        if (handler != nullptr) handler->on_closed(cause_);
        return;
    }
    if (!std::exchange(has_withdrawn_, true)) log_fallback(peers_failure);
    handler_->on_redirected(remote_);
    if (!is_finished()) poller_.schedule_at(*this, backoff_.fail());  // The handler was short of memory.
}

// A peer that is only stopped or busy is waited for: it would not answer on the network either.
void ShmConnection::withdraw_if_starved() {
    if (has_incoming_channel()) return;
    const Time now = read_clock();
    const bool is_due = now >= next_starvation_check_;
    if (is_due || next_starvation_check_ == never) next_starvation_check_ = now + starvation_check_interval;
    if (is_due && services_.peers.listener().is_starved()) return withdraw("this process cannot accept it");
    if (is_due && services_.peers.directory().seems_starved(peer_->id)) return withdraw(peers_failure);
    poller_.schedule_at(*this, next_starvation_check_);
}

void ShmConnection::on_hello_failed(HelloResult result) {
    PeerTable& peers = services_.peers;
    if (result == HelloResult::other_user) {
        if (is_tentative_) return withdraw("it is another user's");
        if (is_open())
            logf(LogLevel::warn, "shm: {} is another user's; reach it through a network device", remote_);
        return close(Status::access_denied, Status::peer_reset);
    }
    if (result == HelloResult::blocked) {
        if (is_tentative_) {
            peers.listener().skip_warning_of(peers.hello_error());
            return withdraw(explain(peers.hello_error()).data());
        }
        peers.warn_of_hello_error();
    }
    poller_.schedule_at(*this, peers.hello_time(*peer_));
}

void ShmConnection::withdraw(std::string_view cause) {
    has_withdrawn_ = true;
    log_fallback(cause);
    close(Status::unreachable, Status::unreachable);
}

// Other local peers are likely to meet the same obstacle, so only the first is worth a warning. A starved
// listener has already logged its own warning.
void ShmConnection::log_fallback(std::string_view cause) {
    const bool is_first = !std::exchange(services_.has_warned_of_fallback, true);
    const bool is_news = is_first && !services_.peers.listener().is_starved();
    logf(is_news ? LogLevel::warn : LogLevel::info, "shm: using the network for {}: {}", remote_, cause);
}

}  // namespace braid::driver::shm
