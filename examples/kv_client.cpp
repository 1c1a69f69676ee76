// kv_client HOST:PORT reads lines of "put KEY VALUE" and "get KEY", and prints the answer to each.
#include <iostream>
#include <thread>

#include "kv.hpp"

using namespace std::chrono_literals;

namespace {

/// Both methods may run twice with no harm, so it tries again for as long as the server may be restarting.
braid::rpc::Reply call(braid::rpc::Node& node, braid::PeerId server, braid::rpc::Method method,
                       std::string_view request) {
    const braid::Deadline deadline = 5s;
    for (;; std::this_thread::sleep_for(10ms)) {
        braid::rpc::Reply reply = node.call(server, method, kv::as_bytes(request), deadline).get();
        switch (reply.status) {
        case braid::Status::peer_closed:
        case braid::Status::peer_died:
        case braid::Status::peer_reset:
        case braid::Status::peer_restarted:
        case braid::Status::peer_timed_out: continue;
        default: return reply;
        }
    }
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 2) throw std::runtime_error("usage: kv_client HOST:PORT");
    braid::Domain domain;
    braid::rpc::Node node(domain);
    const braid::PeerId server = node.peers().insert(braid::Address::parse(argv[1]));

    std::ios::sync_with_stdio(false);
    for (std::string line; std::getline(std::cin, line);) {
        const bool is_put = line.starts_with("put ") && line.find(' ', 4) != std::string::npos;
        if (!is_put && !line.starts_with("get "))
            throw std::runtime_error("type 'put KEY VALUE' or 'get KEY'");
        const braid::rpc::Reply reply =
            call(node, server, is_put ? kv::put : kv::get, std::string_view(line).substr(4));
        if (reply.status != braid::Status::ok)
            throw braid::Error(reply.status, braid::describe(reply.status));
        std::cout << (is_put ? "stored" : kv::as_text(reply.bytes())) << '\n' << std::flush;
    }
} catch (const std::exception& error) {
    std::cerr << "kv_client: " << error.what() << '\n';
    return 1;
}
