#include "tests/fuzz/forger.hpp"

#include "datapath/session/identity.hpp"
#include "datapath/wire/frames.hpp"
#include "tests/fuzz/user.hpp"

namespace braid::fuzz {
namespace forger {
namespace {

using wire::FrameType;

/// Room for the largest packet that an input can describe.
constexpr std::size_t max_packet = 32 << 10;
constexpr std::size_t max_frames = 4;

void advance(wire::Serial& next, wire::Serial seen) {
    if (!wire::precedes(seen, next)) next = seen + 1;
}

void remember(Ids& ids, wire::OpId id) {
    if (id == 0 || std::ranges::count(ids, id) > 0) return;
    std::shift_right(ids.begin(), ids.end(), 1);
    ids.front() = id;
}

/// Reads as far as the frames are requests and pulls, in which their sender names operations of its own.
void learn_ids(Ids& ids, ConstBytes frames) {
    for (wire::Reader reader(frames); reader.remaining() > 0;) {
        const auto head = reader.get<wire::FrameHead>();
        if (head.type == FrameType::pull) return remember(ids, reader.get<wire::Pull>().sink);
        const bool is_request = head.type >= FrameType::message && head.type <= FrameType::atomic;
        wire::Request request;
        if (!is_request || !request.parse(head, reader)) return;
        remember(ids, request.id);
    }
}

/// An id is a generation and an index, so those nearby name operations that the peer was never told of.
wire::OpId id_from(Input& input, const Ids& ids) {
    const std::uint8_t choice = input.byte();
    const wire::OpId known = ids[choice % ids.size()];
    return choice < 128 ? known : known ^ (input.below(4) << 33 | input.below(4));
}

std::uint64_t length_from(Input& input) {
    return input.near(input.one_of(User::sizes));
}

void write_request(wire::Writer& writer, FrameType type, Input& input, const Ids& ids, std::size_t size) {
    const wire::Request request{.type = type,
                                .flags = input.byte(),
                                .op = input.get<AtomicOp>(),
                                .datatype = input.get<Datatype>(),
                                .tag = input.below(4),
                                .length = length_from(input),
                                .id = id_from(input, ids),
                                .key = input.below(4),
                                .offset = input.near(input.flag() ? User::region_size - size : 0),
                                .window = input.take(input.below(wire::max_window_size + 2))};
    request.write_head(writer, size);
}

void write_frame(wire::Writer& writer, Input& input, const Ids& ids) {
    const auto type = static_cast<FrameType>(1 + input.below(static_cast<int>(FrameType::credit)));
    const std::size_t size = std::min<std::uint64_t>(length_from(input), max_atomic_size);
    switch (type) {
    case FrameType::continuation:
        writer.put<wire::FrameHead>({type, 0, static_cast<std::uint16_t>(size)});
        break;
    case FrameType::pull:
        wire::write_frame(writer, wire::Pull{id_from(input, ids), id_from(input, ids), length_from(input)}, 0,
                          size);
        break;
    case FrameType::segment:
        wire::write_frame(writer, wire::Segment{id_from(input, ids), length_from(input)}, 0, size);
        break;
    case FrameType::done: {
        const wire::Done done{id_from(input, ids)};
        return wire::write_frame(writer, done, input.byte());
    }
    case FrameType::credit: {
        const auto credit = input.get<wire::Credit>();
        return wire::write_frame(writer, credit, input.byte());
    }
    default: write_request(writer, type, input, ids, size);
    }
    const Bytes bytes(writer.skip(size), size);
    std::memset(bytes.data(), input.byte(), size);
    std::ranges::copy(input.take(std::min(size, input.below(32))), bytes.begin());
}

void write_ack(wire::Writer& writer, Input& input, wire::Serial expected) {
    const wire::Ack ack{.cumulative = static_cast<wire::Serial>(input.near(expected)),
                        .echo_sequence = static_cast<wire::Serial>(input.near(expected - 1)),
                        .echo_attempt = input.byte(),
                        .echo_path = input.byte(),
                        .flags = input.byte(),
                        .words = input.byte(),
                        .hold_ns = static_cast<std::uint32_t>(input.near(0))};
    writer.put<wire::Ack>(ack);
    const auto word = input.get<std::uint64_t>();
    for (int i = 0; i < ack.words; ++i) writer.put<std::uint64_t>(word);
}

}  // namespace
}  // namespace forger

namespace flag = wire::packet_flag;

void Forger::overhear(ConstBytes bytes) {
    wire::Packet packet;
    require(wire::parse_packet(bytes, packet) == wire::Parsed::ok, "Braid sends only sound packets");
    if (packet.header.receiver != token_ && packet.header.receiver.nonce != 0) {
        if (token_.nonce != 0) next_ = {wire::first_serial, wire::first_serial};  // A new session.
        token_ = packet.header.receiver;
    }
    if (packet.has(flag::hello)) wire::parse_hello(packet.hello, hello_);
    if (packet.has(flag::numbered)) forger::advance(next_.sequence, packet.numbers.sequence);
    if (packet.has(flag::ordered)) forger::advance(next_.order, packet.numbers.order);
}

void Forger::overhear_reply(ConstBytes bytes) {
    wire::Packet packet;
    wire::parse_packet(bytes, packet);
    if (!packet.has(flag::numbered)) return;
    forger::advance(next_reply_, packet.numbers.sequence);
    if (!packet.has(flag::fragment | flag::rails)) forger::learn_ids(ids_, packet.payload);
}

Buffer Forger::forge(Input& input) {
    static std::array<std::byte, forger::max_packet> space;
    wire::Writer writer(space);
    const wire::Header header{
        .flags = input.byte(), .path = input.byte(), .attempt = input.byte(), .receiver = token_};
    writer.put<wire::Header>(header);

    if ((header.flags & flag::numbered) != 0) {
        const wire::Numbers numbers(input.near(next_.sequence), input.near(next_.order));
        writer.put<wire::Numbers>(numbers);
        if (numbers.sequence == next_.sequence && (header.flags & flag::fragment) == 0) ++next_.sequence;
        if (numbers.order == next_.order && (header.flags & flag::ordered) != 0) ++next_.order;
    }
    if ((header.flags & flag::fragment) != 0) {
        const std::uint16_t offset = input.near(wire::Fragment::unit * input.byte());
        writer.put<wire::Fragment>({offset, static_cast<std::uint16_t>(forger::length_from(input))});
    }
    if ((header.flags & flag::hello) != 0) {
        wire::Hello hello = hello_;
        hello.signal = static_cast<wire::Signal>(input.below(7));
        hello.flags = input.byte();
        hello.mtu = input.near(hello.mtu);
        hello.sender.nonce = input.near(hello.sender.nonce);
        hello.address.incarnation = input.near(hello.address.incarnation);
        hello.argument = input.near(hello.argument);
        writer.put<wire::Hello>(hello);
    }
    if ((header.flags & flag::ack) != 0) forger::write_ack(writer, input, next_reply_);
    for (auto frames = input.below(forger::max_frames + 1); frames > 0; --frames)
        forger::write_frame(writer, input, ids_);

    Buffer packet(writer.written().begin(), writer.written().end());
    if (input.flag()) input.damage(packet);
    seal(packet);
    return packet;
}

void Forger::seal(Buffer& bytes) {
    wire::Packet packet;
    if (wire::parse_packet(bytes, packet) != wire::Parsed::ok || !packet.has(flag::hello)) return;
    static const session::Identity key_holder({}, "", {});
    auto hello = wire::Reader(packet.hello).get<wire::Hello>();
    hello.proof = key_holder.proof(packet.header.receiver, hello);
    std::memcpy(&bytes[packet.hello.data() - bytes.data()], &hello, sizeof hello);
}

}  // namespace braid::fuzz
