#include "driver/dpdk/neighbours.hpp"

#include <algorithm>
#include <utility>

namespace braid::driver::dpdk {
namespace {

using namespace std::chrono_literals;

/// An address can move to another port. The old MAC stays in use until there is a new one.
constexpr Duration trust_for = 10s;
constexpr Duration hold_for = 1s;
/// Any packet can name a reply address, so unused entries are dropped to bound the table.
constexpr std::size_t spare_entries = 1024;
/// A limit for each neighbour, so that one dead host cannot fill the queue.
constexpr std::size_t max_waiting_for_one = Neighbours::max_waiting / 4;

}  // namespace

Neighbours::Neighbours(Nic& nic, const Station& self) : nic_(nic), self_(self), forget_at_(spare_entries) {
    table_[self.ip] = {.station = self, .known = true, .ask_at = never, .users = 1};
    waiting_.reserve(max_waiting);
}

Neighbours::~Neighbours() {
    for (const Waiting& entry : waiting_) nic_.release({&entry.frame, 1});
}

Neighbour* Neighbours::find_or_add(const Ipv4& address) noexcept {
    if (table_.size() >= forget_at_) forget_unused();
    try {
        Neighbour& neighbour =
            table_.try_emplace(address, Neighbour{.station = {.ip = address}}).first->second;
        ++neighbour.users;
        return &neighbour;
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

// Half of the queue is kept for neighbours that are in use.
void Neighbours::release(Neighbour& neighbour) noexcept {
    if (--neighbour.users > 0 || waiting_.size() <= max_waiting / 2) return;
    std::erase_if(waiting_, [&](const Waiting& entry) {
        if (entry.neighbour == &neighbour) lose({&entry.frame, 1});
        return entry.neighbour == &neighbour;
    });
}

void Neighbours::forget_unused() noexcept {
    std::erase_if(table_, [&](const auto& entry) {
        const Neighbour& neighbour = entry.second;
        return neighbour.users == 0 && std::ranges::count(waiting_, &neighbour, &Waiting::neighbour) == 0;
    });
    forget_at_ = table_.size() + spare_entries;
}

void Neighbours::hold(Neighbour& neighbour, std::span<const Frame> frames, Time now) noexcept {
    const std::size_t held = std::ranges::count(waiting_, &neighbour, &Waiting::neighbour);
    const std::size_t kept =
        std::min({frames.size(), max_waiting - waiting_.size(), max_waiting_for_one - held});
    for (const Frame& frame : frames.first(kept)) waiting_.push_back({frame, &neighbour, now + hold_for});
    lose(frames.subspan(kept));
}

void Neighbours::hear(const Arp& arp, Time now) noexcept {
    if (arp.sender.ip == self_.ip) return;  // On af_packet, the kernel's or another process's.
    if (arp.is_request && arp.target.ip == self_.ip) send({.sender = self_, .target = arp.sender});

    const auto found = table_.find(arp.sender.ip);
    if (found == table_.end()) return;
    Neighbour& neighbour = found->second;
    neighbour = {.station = arp.sender, .known = true, .ask_at = now + trust_for, .users = neighbour.users};
    std::erase_if(waiting_, [&](const Waiting& entry) {
        if (entry.neighbour != &neighbour) return false;
        set_destination(entry.frame.data, neighbour.station.mac);
        if (nic_.transmit({&entry.frame, 1}) == 0) lose({&entry.frame, 1});
        return true;
    });
}

void Neighbours::announce(const Mac& mac) noexcept {
    self_.mac = mac;
    table_.find(self_.ip)->second.station = self_;
    send({.is_request = true, .sender = self_, .target = {.ip = self_.ip}});
}

void Neighbours::tick(Time now) noexcept {
    if (std::exchange(ticked_at_, now) == now) return;  // Once for each tick of the coarse clock.
    std::erase_if(waiting_, [&](const Waiting& entry) {
        const bool expired = now >= entry.give_up_at;
        if (expired) lose({&entry.frame, 1});
        return expired;
    });
    for (const Waiting& entry : waiting_) use(*entry.neighbour, now);
}

void Neighbours::ask(Neighbour& neighbour, Time now) noexcept {
    neighbour.ask_at = now + (neighbour.known ? 1s : ask_again_after);
    send({.is_request = true, .sender = self_, .target = {.ip = neighbour.station.ip}});
}

void Neighbours::send(const Arp& arp) noexcept {
    Frame frame{};
    if (!nic_.allocate({&frame, 1})) return;
    frame.size = write_arp(frame.data, arp);
    frame.offloaded = false;
    if (nic_.transmit({&frame, 1}) == 0) nic_.release({&frame, 1});
}

void Neighbours::lose(std::span<const Frame> frames) noexcept {
    nic_.release(frames);
    lost_ += frames.size();
}

}  // namespace braid::driver::dpdk
