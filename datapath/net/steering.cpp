#include "datapath/net/steering.hpp"

#include <fmt/core.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstddef>

#include "datapath/wire/probe.hpp"

namespace braid::net {
namespace {

using driver::PortMember;
using Program = driver::SteeringProgram;
using Members = std::span<const PortMember>;
using wire::Header;
using wire::Hello;
using wire::ProbeHead;

// Where the program reads, from the start of the UDP payload.
constexpr std::uint32_t token_at = offsetof(Header, receiver);
constexpr std::uint32_t token_member_at = token_at + sizeof(wire::Token) - 1;
/// The lowest byte of the nonce, which is odd in every token of this release.
constexpr std::uint32_t nonce_at = token_at + wire::token_index_bits / 8;
constexpr std::uint32_t hello_meant_at = sizeof(Header) + offsetof(Hello, argument);
constexpr std::uint32_t hello_sender_at =
    sizeof(Header) + offsetof(Hello, address) + offsetof(driver::Address, incarnation);
constexpr std::uint32_t probe_member_at = offsetof(ProbeHead, id) + sizeof(ProbeHead::id) - 1;
constexpr std::uint32_t probe_meant_at = sizeof(ProbeHead) + offsetof(wire::ProbeBody, incarnation);
/// The low byte of the UDP port in an IP locator.
constexpr std::uint32_t probe_port_at = offsetof(ProbeHead, reply_to) + offsetof(driver::Locator, bytes) + 3;

// Pieces of classic BPF, which has an accumulator A, an index register X, and scratch words.

constexpr std::uint32_t sender_word = 0;  ///< A number that stands for the sender.
constexpr std::uint32_t meant_word = 1;   ///< The low half of the incarnation meant.

Program step(std::uint16_t code, std::uint32_t operand = 0) {
    return {{code, 0, 0, operand}};
}

void append(Program& program, const Program& more) {
    program.insert(program.end(), more.begin(), more.end());
}

Program join(std::initializer_list<Program> parts) {
    Program all;
    for (const Program& part : parts) append(all, part);
    return all;
}

Program load_byte(std::uint32_t offset) {
    return step(BPF_LD | BPF_B | BPF_ABS, offset);
}

Program choose(std::uint32_t member) {
    return step(BPF_RET | BPF_K, member);
}

/// Runs `body` only if A compares so with the value. A conditional jump skips 255 steps at most.
Program when(std::uint16_t comparison, std::uint32_t value, const Program& body) {
    sock_filter test{static_cast<std::uint16_t>(BPF_JMP | comparison | BPF_K), 0, 0, value};
    if (body.size() <= UINT8_MAX) {
        test.jf = body.size();
        return join({{test}, body});
    }
    test.jt = 1;
    return join({{test}, step(BPF_JMP | BPF_JA, body.size()), body});
}

Program either(std::uint16_t comparison, std::uint32_t value, const Program& body, const Program& other) {
    return join({when(comparison, value, join({body, step(BPF_JMP | BPF_JA, other.size())})), other});
}

/// A load beyond the datagram's end would choose member 0, which may have left.
Program require_size(std::uint32_t size, std::uint32_t default_member) {
    const sock_filter skip_if_enough{BPF_JMP | BPF_JGE | BPF_K, 1, 0, size};
    return join({step(BPF_LD | BPF_W | BPF_LEN), {skip_if_enough}, choose(default_member)});
}

/// The members that get new clients. If all are closing, it is the live ones, which refuse the clients.
std::vector<std::uint32_t> find_candidates(Members members) {
    const bool any_accepts = std::ranges::any_of(members, &PortMember::is_accepting);
    std::vector<std::uint32_t> candidates;
    for (std::uint32_t number = 0; number < members.size(); ++number) {
        if (any_accepts ? members[number].is_accepting : members[number].is_live())
            candidates.push_back(number);
    }
    return candidates;
}

/// Chooses the member whose number is in A.
Program choose_by_number(Members members, std::uint32_t default_member) {
    Program program = when(BPF_JGE, members.size(), choose(default_member));
    for (std::uint32_t number = 0; number < members.size(); ++number) {
        if (!members[number].is_live()) append(program, when(BPF_JEQ, number, choose(default_member)));
    }
    return join({program, step(BPF_RET | BPF_A)});
}

/// Chooses the member whose incarnation is at offset X, and goes on if there is none.
Program choose_by_incarnation(Members members) {
    // Words are loaded in network order. X takes the high half, and A the low one.
    Program program = join({
        step(BPF_LD | BPF_W | BPF_IND, 0),
        step(BPF_ST, meant_word),
        step(BPF_LD | BPF_W | BPF_IND, 4),
        step(BPF_MISC | BPF_TAX),
        step(BPF_LD | BPF_MEM, meant_word),
    });
    for (std::uint32_t number = 0; number < members.size(); ++number) {
        if (!members[number].is_live()) continue;
        const std::uint64_t incarnation = members[number].incarnation;
        const Program check_high_half = join({
            step(BPF_MISC | BPF_TXA),
            when(BPF_JEQ, ntohl(incarnation >> 32), choose(number)),
            step(BPF_LD | BPF_MEM, meant_word),
        });
        append(program, when(BPF_JEQ, ntohl(incarnation), check_high_half));
    }
    return program;
}

/// Takes the sender modulo the number of candidates. Member numbers may have gaps, so each result that falls
/// into a gap is mapped to one of the highest candidates.
Program choose_by_sender(std::span<const std::uint32_t> candidates) {
    Program program = join({
        step(BPF_LD | BPF_MEM, sender_word),
        step(BPF_ALU | BPF_MOD | BPF_K, candidates.size()),
    });
    auto highest = candidates.rbegin();
    for (std::uint32_t result = 0; result < candidates.size(); ++result) {
        if (!std::ranges::binary_search(candidates, result))
            append(program, when(BPF_JEQ, result, choose(*highest++)));
    }
    return join({program, step(BPF_RET | BPF_A)});
}

/// For a hello without a token, or a probe's question: chooses by the incarnation meant, else by the sender.
Program choose_without_token(Members members, std::span<const std::uint32_t> candidates) {
    const Program read_probe = join({
        load_byte(probe_port_at),
        step(BPF_LDX | BPF_IMM, probe_meant_at),
    });
    // The low bits of an incarnation count a domain's endpoints, so those are spread evenly over the members.
    const Program read_hello = join({
        load_byte(hello_sender_at + 1),
        step(BPF_ALU | BPF_LSH | BPF_K, 8),
        step(BPF_MISC | BPF_TAX),
        load_byte(hello_sender_at),
        step(BPF_ALU | BPF_OR | BPF_X),
        step(BPF_LDX | BPF_IMM, hello_meant_at),
    });
    static_assert(hello_sender_at + 2 <= min_probe_size && min_probe_size <= sizeof(Header) + sizeof(Hello));
    return join({
        require_size(min_probe_size, candidates.front()),
        load_byte(0),
        either(BPF_JEQ, wire::probe_signature, read_probe, read_hello),
        step(BPF_ST, sender_word),
        choose_by_incarnation(members),
        choose_by_sender(candidates),
    });
}

bool any_member(const driver::PortMembership& membership, const auto& matches) {
    for (std::size_t number = 0; number < driver::max_port_members; ++number) {
        if (number != membership.number() && matches(membership.member(number))) return true;
    }
    return false;
}

}  // namespace

void share_port(driver::Selection& selection, std::uint64_t incarnation) {
    if (selection.links.empty() || !selection.links.front().can_share_port) {
        throw Error(Status::unsupported,
                    "share_port needs the kernel's sockets, and another device serves the address to listen "
                    "on; name udp instead of dpdk in BRAID_DEVICES");
    }
    // A link tells its endpoints apart by their ports, so members in one domain cannot share a link.
    driver::LinkChoice& listener = selection.links.front();
    listener.key += fmt::format("#member{:016x}", incarnation);
    listener.open = [open = std::move(listener.open), incarnation](driver::LinkRequest request) {
        request.sharing = {incarnation, make_steering_program};
        return open(request);
    };
}

Program make_steering_program(Members members) {
    const std::vector<std::uint32_t> candidates = find_candidates(members);
    const std::uint32_t default_member = candidates.front();

    // These two leave a member's number in A, or no_member.
    constexpr std::uint32_t no_member = UINT16_MAX;
    const Program none = step(BPF_LD | BPF_IMM, no_member);
    const Program read_probe = join({
        load_byte(offsetof(ProbeHead, kind)),
        either(BPF_JEQ, static_cast<std::uint32_t>(wire::ProbeKind::question), none,
               load_byte(probe_member_at)),
    });
    const Program read_packet = join({
        load_byte(nonce_at),
        either(BPF_JEQ, 0, none, load_byte(token_member_at)),
    });
    return join({
        require_size(sizeof(Header), default_member),
        load_byte(0),
        either(BPF_JEQ, wire::probe_signature, read_probe, read_packet),
        when(BPF_JEQ, no_member, choose_without_token(members, candidates)),
        choose_by_number(members, default_member),
    });
}

bool is_for_another_member(const driver::PortMembership& membership, wire::Token receiver,
                           const Hello& hello) {
    if (receiver != 0) {
        const auto named = static_cast<std::uint8_t>(receiver >> 56);
        return named != membership.number() && membership.member(named).is_live();
    }
    if (hello.argument != 0) {
        return any_member(membership,
                          [&](const PortMember& other) { return other.incarnation == hello.argument; });
    }
    return !membership.member(membership.number()).is_accepting &&
           any_member(membership, [](const PortMember& other) { return other.is_accepting; });
}

}  // namespace braid::net
