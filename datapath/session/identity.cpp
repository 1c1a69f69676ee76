#include "datapath/session/identity.hpp"

namespace braid::session {
namespace {

wire::HashKey stretch(std::string_view job_key) {
    const ConstBytes bytes = std::as_bytes(std::span(job_key));
    return {wire::siphash({0, 1}, bytes), wire::siphash({0, 2}, bytes)};
}

std::uint64_t hash_words(const wire::HashKey& key, std::array<std::uint64_t, 2> words) {
    return wire::siphash(key, std::as_bytes(std::span(words)));
}

}  // namespace

Identity::Identity(const driver::Address& address, std::string_view job_key, wire::HashKey secret)
    : address_(address), job_key_(stretch(job_key)), secret_(secret) {}

std::uint64_t Identity::next_nonce() {
    return hash_words(secret_, {0, ++nonces_}) | 1;
}

std::uint64_t Identity::challenge(std::uint64_t own_nonce, std::uint64_t rival_nonce) const {
    return hash_words(secret_, {own_nonce, rival_nonce});
}

std::uint64_t Identity::proof(const wire::Token& receiver, const wire::Hello& hello) const {
    std::array<std::byte, sizeof receiver + sizeof hello> bytes{};
    wire::Writer writer(bytes);
    writer.put<wire::Token>(receiver);
    writer.put<wire::Hello>(hello);
    return proof(ConstBytes(bytes).first(bytes.size() - sizeof hello.proof));
}

std::uint64_t Identity::keyed_host(std::uint64_t host, std::string_view job_key) {
    return hash_words(stretch(job_key), {0, host}) | 1;
}

}  // namespace braid::session
