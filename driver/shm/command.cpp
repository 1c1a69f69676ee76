#include "driver/shm/command.hpp"

#include <algorithm>
#include <bit>

namespace braid::driver::shm {
namespace {

constexpr std::uint32_t last_generation = (1 << generation_bits) - 1;

std::uint64_t key_of(std::uint32_t index, std::uint64_t generation) {
    return generation * command_count + index;
}

std::uint32_t index_of(std::uint64_t key) {
    return key % command_count;
}

std::uint64_t generation_of(std::uint64_t key) {
    return key / command_count;
}

bool contains(std::uint64_t start, std::uint64_t length, std::uint64_t address, std::uint64_t size) {
    return address >= start && size <= length && address - start <= length - size;
}

// Applies `change` atomically, unless it returns false or the command is of another generation.
template <class Change>
bool update(Command& command, std::uint64_t generation, Change change) {
    Claims seen = command.claims.load();
    Claims changed{};
    do {
        changed = seen;
        if (seen.generation != generation || !change(changed)) return false;
    } while (!command.claims.compare_exchange_weak(seen, changed));
    return true;
}

}  // namespace

std::optional<std::uint64_t> CommandTable::open(std::shared_ptr<Peer> holder, Bytes buffer, Access access,
                                                std::uint32_t units,
                                                const std::optional<GpuLoan>& gpu_loan) noexcept {
    if (free_.empty()) {
        if (loans_.size() == command_count) return std::nullopt;
        try {
            free_.reserve(std::bit_ceil(loans_.size() + 1));  // So that recycle() cannot fail.
            loans_.emplace_back();
        } catch (const std::bad_alloc&) {
            return std::nullopt;
        }
        free_.push_back(loans_.size() - 1);
    }
    const std::uint32_t index = free_.back();
    free_.pop_back();
    Loan& loan = loans_[index];
    loan = {std::move(holder),   buffer, loan.generation % last_generation + 1, access, true,
            gpu_loan.has_value()};
    if (gpu_loan) gpu_loans_[index] = *gpu_loan;

    Command& command = commands_[index];
    command.address.store(reinterpret_cast<std::uintptr_t>(buffer.data()), std::memory_order_release);
    command.size.store(buffer.size(), std::memory_order_release);
    command.holder.store(loan.holder->id, std::memory_order_release);
    command.access.store(access, std::memory_order_release);
    command.is_on_gpu.store(loan.is_on_gpu ? 1 : 0, std::memory_order_release);
    command.claims.store({.back = units, .open = 1, .generation = loan.generation},
                         std::memory_order_release);
    return key_of(index, loan.generation);
}

bool CommandTable::allows(const Peer& holder, RemoteSpot spot, std::uint64_t size, Access access) const {
    if (index_of(spot.key) >= loans_.size()) return false;
    const Loan& loan = loans_[index_of(spot.key)];
    if (loan.holder.get() != &holder || loan.is_on_gpu) return false;
    const auto start = reinterpret_cast<std::uintptr_t>(loan.buffer.data());
    return loan.open && loan.generation == generation_of(spot.key) && loan.access == access &&
           contains(start, loan.buffer.size(), spot.address, size);
}

CommandTable::Share CommandTable::claim_front(std::uint64_t key, Chunk& chunk) {
    const std::uint64_t units = units_in(loans_[index_of(key)].buffer.size());
    const std::uint32_t most = chunk.count;
    Share share = Share::garbage;
    const bool claimed = update(commands_[index_of(key)], generation_of(key), [&](Claims& claims) {
        if (claims.front != chunk.first || claims.back < claims.front || claims.back > units) return false;
        if (claims.front == claims.back) {
            share = claims.busy ? Share::peer_is_busy : Share::all_done;
            return false;
        }
        chunk.count = std::min<std::uint32_t>(most, claims.back - claims.front);
        claims.front += chunk.count;
        return true;
    });
    return claimed ? Share::more : share;
}

void CommandTable::withdraw(std::uint64_t key) {
    loans_[index_of(key)].open = false;
    update(commands_[index_of(key)], generation_of(key), [](Claims& claims) {
        claims.open = 0;
        return true;
    });
}

bool CommandTable::is_being_written(std::uint64_t key) const {
    const Loan& loan = loans_[index_of(key)];
    if (loan.holder->is_gone()) return false;
    const Claims claims = commands_[index_of(key)].claims.load();
    const bool must_wait = loan.access == Access::write || loan.is_on_gpu;
    return must_wait && claims.busy && claims.generation == generation_of(key);
}

void CommandTable::recycle(std::uint64_t key) {
    loans_[index_of(key)].holder = nullptr;
    free_.push_back(index_of(key));
}

Peer* CommandTable::withdraw_all() {
    Peer* writer = nullptr;
    for (std::uint32_t index = 0; index < loans_.size(); ++index) {
        if (!loans_[index].holder) continue;
        const std::uint64_t key = key_of(index, loans_[index].generation);
        if (loans_[index].open) withdraw(key);
        if (is_being_written(key)) writer = loans_[index].holder.get();
    }
    return writer;
}

std::optional<HeldCommand> HeldCommand::find(std::shared_ptr<Segment> segment, std::uint64_t holder,
                                             RemoteSpot spot, std::uint64_t size, Access access) {
    if (!segment || generation_of(spot.key) > last_generation) return std::nullopt;
    Command& command = segment->commands[index_of(spot.key)];
    HeldCommand held(std::move(segment), command, generation_of(spot.key));
    // If the command is reused meanwhile, these fields are the next generation's. That is safe, because the
    // next check of `claims` then fails.
    if (!held.is_open() || command.holder.load() != holder || command.access.load() != access)
        return std::nullopt;
    if (!contains(command.address.load(), command.size.load(), spot.address, size)) return std::nullopt;
    return held;
}

bool HeldCommand::is_open() const {
    // A compare-exchange of the same value, and not a load, so that the preceding copy's loads cannot be
    // reordered after it.
    return update(*command_, generation_, [](const Claims& claims) { return claims.open != 0; });
}

Chunk HeldCommand::unclaimed() const {
    const Claims claims = command_->claims.load();
    if (claims.generation != generation_ || !claims.open || claims.back < claims.front) return {};
    return {static_cast<std::uint32_t>(claims.front), static_cast<std::uint32_t>(claims.back - claims.front)};
}

bool HeldCommand::enter() {
    return update(*command_, generation_, [](Claims& claims) {
        claims.busy = 1;
        return claims.open != 0;
    });
}

std::optional<Chunk> HeldCommand::claim_back(std::uint32_t most) {
    Chunk chunk;
    const bool claimed = update(*command_, generation_, [&](Claims& claims) {
        if (!claims.open || claims.back <= claims.front) return false;
        chunk.count = std::min<std::uint32_t>(most, claims.back - claims.front);
        chunk.first = claims.back - chunk.count;
        claims.back = chunk.first;
        claims.busy = 1;
        return true;
    });
    return claimed ? std::optional(chunk) : std::nullopt;
}

void HeldCommand::leave(std::uint32_t undone) {
    update(*command_, generation_, [&](Claims& claims) {
        claims.back += undone;
        claims.busy = 0;
        return true;
    });
}

}  // namespace braid::driver::shm
