// page_mover to HOST:PORT writes every other page of its pool to the start of the pool of a second copy,
// which was started as page_mover at HOST:PORT.
#include <algorithm>
#include <iostream>

#include <braid/braid.hpp>

using namespace std::chrono_literals;

constexpr std::size_t page_size = 32 << 10;
constexpr std::size_t page_count = 1024;
constexpr std::uint64_t pool_key = 1;

static void check(braid::Status status) {
    if (status != braid::Status::ok) throw braid::Error(status, braid::describe(status));
}

int main(int argc, char** argv) try {
    const std::string role = argc == 3 ? argv[1] : "";
    if (role != "at" && role != "to") throw std::runtime_error("usage: page_mover at|to HOST:PORT");
    const bool is_target = role == "at";
    const braid::Address address = braid::Address::parse(argv[2]);

    std::vector<std::byte> pool(page_size * page_count);
    const auto page = [&](std::size_t index) {
        return std::span(pool).subspan(index * page_size, page_size);
    };
    std::vector<braid::Range> pages;  // Like the pool, it outlives the endpoint.

    braid::Domain domain;
    // The pool is registered once. NICs then read and write it with no copy, and with no help from its owner.
    const braid::MemoryRegion region(domain, pool,
                                     {.remote_write = is_target, .key = pool_key, .one_sided = true});
    braid::AddressTable peers(domain);
    braid::CompletionQueue queue(domain);
    braid::Endpoint endpoint(peers, queue, {.listen = is_target ? std::optional(address) : std::nullopt});

    if (is_target) {
        std::cout << "waiting at " << endpoint.address().to_string() << '\n' << std::flush;
        const braid::Completion notice = queue.next(60s);  // It comes only once every byte has arrived.
        check(notice.status);
        for (std::size_t i = 0; i < notice.length / page_size; ++i) {
            if (std::ranges::count(page(i), std::byte(2 * i + 1)) != page_size)
                throw std::runtime_error("a page is wrong");
        }
        std::cout << "request " << notice.data << ": " << notice.length / page_size << " pages are here\n";
        return 0;
    }

    for (std::size_t from = 1; from < page_count; from += 2) {
        std::ranges::fill(page(from), std::byte(from));
        pages.push_back({.local = from * page_size, .remote = pages.size() * page_size, .length = page_size});
    }
    check(endpoint.write_batch(peers.insert(address), pool, {.key = pool_key}, pages,
                               {.data = 42, .deadline = 30s}));
    check(queue.next(braid::forever).status);  // The deadline ends the wait.
    std::cout << pages.size() << " pages have landed\n";
} catch (const std::exception& error) {
    std::cerr << "page_mover: " << error.what() << '\n';
    return 1;
}
