// Passes a token round a ring of processes: mpirun -n 8 ring
#include <iostream>

#include <braid/braid.hpp>
#include <braid/group.hpp>

static void check(braid::Status status) {
    if (status != braid::Status::ok) throw braid::Error(status, braid::describe(status));
}

int main() try {
    std::uint64_t token = 0;  // Outlives the endpoint, which may write to it.
    const braid::Bytes bytes = std::as_writable_bytes(std::span(&token, 1));
    braid::Domain domain;
    braid::AddressTable peers(domain);
    braid::CompletionQueue queue(domain);
    braid::Endpoint endpoint(peers, queue);

    braid::group::Process process(endpoint.address());
    const braid::group::Group world = process.world().value();
    const std::vector<braid::PeerId> ranks = world.insert_into(peers);
    const std::size_t rank = world.rank();
    const std::size_t size = world.size();

    const auto pass_on = [&] {
        token += rank;
        check(endpoint.inject(ranks[(rank + 1) % size], bytes));
    };
    constexpr int laps = 10;
    for (int lap = 0; lap < laps; ++lap) {
        if (rank == 0) pass_on();
        check(endpoint.receive(bytes, {.from = ranks[(rank + size - 1) % size]}));
        check(queue.next(std::chrono::seconds(60)).status);
        if (rank != 0) pass_on();
    }

    world.destruct().check();
    if (rank == 0)
        std::cout << laps << " laps of " << size << " ranks, whose sum is " << token / laps << '\n';
} catch (const std::exception& error) {
    std::cerr << "ring: " << error.what() << '\n';
    return 1;
}
