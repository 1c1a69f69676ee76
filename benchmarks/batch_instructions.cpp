// batch-instructions: one batch of 40,000 pages between two domains of one thread, on the EFA model. Under
// callgrind, the counted_* functions hold the initiator's calls. See count-batch-instructions.

#include <fmt/core.h>

#include <cstring>
#include <stdexcept>
#include <thread>

#include <braid/braid.hpp>

namespace {

using namespace braid;

constexpr std::size_t page_count = 40'000;
constexpr std::size_t page_size = 32 << 10;
constexpr std::size_t pool_pages = 2048;  // Pages repeat, so that it fits a small machine.

struct Side {
    std::vector<std::byte> pool = std::vector<std::byte>(pool_pages * page_size);
    // The progress thread would do uncounted work while this one waits for the device.
    Domain domain{{.progress = Progress::manual}};
    MemoryRegion region{domain, pool, {.remote_write = true, .one_sided = true}};
    AddressTable table{domain};
    CompletionQueue queue{domain};
    Endpoint endpoint{table, queue};
    bool has_completed = false;

    void poll() {
        Completion completion;
        if (queue.poll({&completion, 1}) == 0) return;
        if (completion.status != Status::ok) throw Error(completion.status, describe(completion.status));
        has_completed = true;
    }
};

[[gnu::noinline]] Status counted_initiator_post(Side& from, PeerId to, std::uint64_t key,
                                                std::span<const Range> pages) {
    return from.endpoint.write_batch(to, from.pool, {key, 0}, pages, {.data = 1});
}

[[gnu::noinline]] void counted_initiator_poll(Side& side) {
    for (int pass = 0; pass < 4; ++pass) side.poll();
}

/// It pauses between polls, so that the count is of work and not of waiting.
void await(Side& from, Side& to, void (*poll_from)(Side&)) {
    from.has_completed = to.has_completed = false;
    while (!from.has_completed || !to.has_completed) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        poll_from(from);
        to.poll();
    }
}

}  // namespace

int main() try {
    Side from;
    Side to;
    const PeerId target = from.table.insert(to.endpoint.address());
    std::vector<Range> pages;
    pages.reserve(page_count);
    for (std::size_t i = 0; i < page_count; ++i)
        pages.push_back(
            {i % pool_pages * page_size, (pool_pages - 1 - i % pool_pages) * page_size, page_size});

    // The first batch connects, registers and fetches the keys.
    if (from.endpoint.write_batch(target, from.pool, {to.region.key(), 0}, std::span(pages).first(256),
                                  {.data = 0}) != Status::ok)
        throw std::runtime_error("the batch was refused");
    await(from, to, [](Side& side) { side.poll(); });

    std::memset(from.pool.data(), 7, from.pool.size());
    const std::uint64_t packets = to.endpoint.statistics().links[0].packets_received;
    if (counted_initiator_post(from, target, to.region.key(), pages) != Status::ok)
        throw std::runtime_error("the batch was refused");
    await(from, to, counted_initiator_poll);
    if (to.pool != from.pool) throw std::runtime_error("the pages have not landed");
    fmt::print("{} pages, {} packets at the target\n", page_count,
               to.endpoint.statistics().links[0].packets_received - packets);

    // Neither polls while the other closes, so there is nothing to wait for.
    from.endpoint.close({});
    to.endpoint.close({});
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}
