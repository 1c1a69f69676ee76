#pragma once

#include <string_view>

#include "datapath/wire/packet.hpp"
#include "datapath/wire/siphash.hpp"

namespace braid::session {

/// Who this endpoint is, and how it proves that it holds the job key.
class Identity {
public:
    /// `secret` is random, and known to no one else.
    Identity(const driver::Address& address, std::string_view job_key, wire::HashKey secret);

    const driver::Address& address() const { return address_; }

    /// Never zero, and never to be guessed from earlier ones.
    std::uint64_t next_nonce();

    /// The number that a rival must echo to replace the session with this nonce. It needs no state, and
    /// no packet from before that session can hold it.
    std::uint64_t challenge(std::uint64_t own_nonce, std::uint64_t rival_nonce) const;

    std::uint64_t proof(const wire::Token& receiver, const wire::Hello& hello) const;
    /// The hash covers the length too, so the proof of one kind of packet never fits another.
    std::uint64_t proof(ConstBytes covered) const { return wire::siphash(job_key_, covered); }

    /// Mixes the job key into a host id. shm reports a send complete without asking the receiver, so
    /// endpoints with different keys must not meet there.
    static std::uint64_t keyed_host(std::uint64_t host, std::string_view job_key);

private:
    driver::Address address_;
    wire::HashKey job_key_;
    wire::HashKey secret_;
    std::uint64_t nonces_ = 0;
};

}  // namespace braid::session
