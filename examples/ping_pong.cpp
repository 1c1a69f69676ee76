// Start it with no argument. It prints an address: give that to a second copy, here or on another host.
#include <iostream>

#include <braid/braid.hpp>

static void check(braid::Status status) {
    if (status != braid::Status::ok) throw braid::Error(status, braid::describe(status));
}

int main(int argc, char** argv) try {
    std::array<std::byte, braid::Address::size> message{};  // Outlives the endpoint, which may write to it.
    braid::Domain domain;
    braid::AddressTable peers(domain);
    braid::CompletionQueue queue(domain);
    braid::Endpoint endpoint(peers, queue);

    const auto await_message = [&](braid::PeerId from) {
        check(endpoint.receive(message, {.from = from}));
        check(queue.next(std::chrono::seconds(60)).status);
    };

    constexpr int rounds = 1000;
    if (argc < 2) {
        std::cout << endpoint.address().to_string() << '\n' << std::flush;
        await_message(braid::any_peer);  // The message is the client's address.
        const braid::PeerId client = peers.insert(braid::Address::from_bytes(message));
        for (int round = 1; round <= rounds; ++round) {
            check(endpoint.inject(client, message));
            if (round < rounds) await_message(client);
        }
    } else {
        const braid::PeerId server = peers.insert(braid::Address::parse(argv[1]));
        const braid::Address self = endpoint.address();
        for (int round = 1; round <= rounds; ++round) {
            check(endpoint.inject(server, self.bytes()));
            await_message(server);
            if (braid::Address::from_bytes(message) != self) throw std::runtime_error("the message changed");
        }
        std::cout << rounds << " round trips\n";
    }
} catch (const std::exception& error) {
    std::cerr << "ping_pong: " << error.what() << '\n';
    return 1;
}
