#include "datapath/net/identity.hpp"

namespace braid::net {
namespace {

wire::HashKey stretch(std::string_view job_key) {
    const ConstBytes bytes = std::as_bytes(std::span(job_key));
    return {wire::siphash({0, 1}, bytes), wire::siphash({0, 2}, bytes)};
}

std::uint64_t hash_word(const wire::HashKey& key, std::uint64_t word) {
    const std::array<std::uint64_t, 2> words = {0, word};
    return wire::siphash(key, std::as_bytes(std::span(words)));
}

}  // namespace

Identity::Identity(std::string_view job_key, wire::HashKey secret)
    : job_key_(stretch(job_key)), secret_(secret) {}

std::uint64_t Identity::next_random() {
    return hash_word(secret_, ++draws_);
}

std::uint64_t Identity::proof(wire::Token receiver, const wire::Hello& hello) const {
    std::array<std::byte, sizeof receiver + sizeof hello> bytes{};
    wire::Writer writer(bytes);
    writer.put<wire::Token>(receiver);
    writer.put<wire::Hello>(hello);
    return proof(ConstBytes(bytes).first(bytes.size() - sizeof hello.proof));
}

std::uint64_t Identity::keyed_host(std::uint64_t host) const {
    return hash_word(job_key_, host) | 1;
}

std::uint8_t Identity::add_link(const driver::Locator& locator, std::uint32_t mtu) {
    std::uint8_t name = first_link_of(locator.family);
    for (const wire::LinkEntry& earlier : links) name += earlier.locator.family == locator.family ? 1 : 0;
    links.push_back({locator, name, static_cast<std::uint16_t>(mtu)});
    return name;
}

}  // namespace braid::net
