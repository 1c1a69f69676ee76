#include "tests/fuzz/forger.hpp"

#include "datapath/net/identity.hpp"
#include "datapath/wire/frames.hpp"
#include "datapath/wire/probe.hpp"
#include "tests/fuzz/user.hpp"

namespace braid::fuzz {
namespace forger {
namespace {

using wire::Control;
using wire::Request;
namespace flag = wire::packet_flag;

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

/// Requests and CTS name operations of their sender.
void learn_ids(Ids& ids, ConstBytes frames) {
    while (!frames.empty() && static_cast<Control>(frames.front()) != Control::padding) {
        wire::Reader reader(frames);
        Request request{.kind = reader.get<std::uint8_t>()};
        std::size_t size = wire::frame_start_size + reader.get<std::uint16_t>();
        if ((request.kind & Request::type_mask) != 0) {
            size = request.parse(frames);
            remember(ids, request.id);
        } else if (static_cast<Control>(request.kind) == Control::clear_to_send) {
            remember(ids, reader.get<wire::ClearToSend>().sink);
        }
        require(size != 0 && size <= frames.size(), "Braid sends only sound frames");
        frames = frames.subspan(size);
    }
}

/// A packet of Braid's, with either header. Empty for a probe.
std::optional<wire::Packet> parse_sent(ConstBytes bytes) {
    if (wire::is_probe(bytes)) return std::nullopt;
    wire::Packet packet;
    if (wire::ShortHeader::starts(bytes.front())) {
        wire::Reader reader(bytes);
        const auto header = reader.get<wire::ShortHeader>();
        packet.header = {.flags = flag::numbered, .receiver = header.receiver, .sequence = header.sequence};
        packet.payload = reader.rest();
    } else {
        require(wire::parse_packet(bytes, packet) == wire::Parsed::ok, "Braid sends only sound packets");
    }
    return packet;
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

void write_request(wire::Writer& writer, FrameChoice choice, Input& input, const Ids& ids,
                   ConstBytes payload) {
    const unsigned type = 1 + static_cast<unsigned>(choice);
    Request request{.kind = static_cast<std::uint8_t>(type | (input.byte() & ~Request::type_mask)),
                    .op = input.get<AtomicOp>(),
                    .datatype = input.get<Datatype>(),
                    .tag = input.below(4),
                    .length = length_from(input),
                    .id = id_from(input, ids),
                    .key = input.below(4),
                    .offset = input.near(input.flag() ? User::region_size - payload.size() : 0),
                    .window = input.take(input.below(wire::max_window_size + 2)),
                    .payload = payload};
    request.write_head(writer);
    writer.append(payload);
}

template <class Fields>
void write_control(wire::Writer& writer, const Fields& fields, ConstBytes payload) {
    driver::Frame frame;
    wire::write_control(frame, fields, payload);
    writer.append(ConstBytes(frame.head).first(frame.head_size));
    writer.append(payload);
}

/// Mostly a valid one, which random bytes would hardly ever be.
driver::Address address_from(Input& input) {
    const std::uint64_t incarnation = input.near(1);
    return {.home = driver::shm_locator(incarnation), .incarnation = incarnation};
}

void write_frame(wire::Writer& writer, Input& input, const Ids& ids) {
    const auto choice = input.choose<FrameChoice>();
    Buffer payload(std::min<std::uint64_t>(length_from(input), max_atomic_size));
    std::ranges::fill(payload, input.get<std::byte>());
    std::ranges::copy(input.take(std::min(payload.size(), input.below(32))), payload.begin());

    switch (choice) {
    case FrameChoice::continuation: {
        const wire::Continuation continuation{static_cast<std::uint32_t>(input.near(1)),
                                              static_cast<std::uint32_t>(length_from(input))};
        return write_control(writer, continuation, payload);
    }
    case FrameChoice::clear_to_send: {
        const wire::ClearToSend clear{id_from(input, ids), id_from(input, ids), length_from(input)};
        return write_control(writer, clear, payload);
    }
    case FrameChoice::segment:
        return write_control(writer, wire::Segment{id_from(input, ids), length_from(input)}, payload);
    case FrameChoice::finish:
        return write_control(writer, wire::Finish{id_from(input, ids), input.get<Status>()}, {});
    case FrameChoice::credit: return write_control(writer, input.get<wire::Credit>(), {});
    case FrameChoice::key_request: return write_control(writer, wire::KeyRequest{input.near(0)}, {});
    case FrameChoice::key_reply: {
        const wire::KeyReply keys{input.near(0), input.near(0), length_from(input),
                                  input.byte(),  input.byte(),  input.byte()};
        return write_control(writer, keys, payload);
    }
    case FrameChoice::notice: {
        const wire::Notice notice{input.near(0), input.near(0), length_from(input), length_from(input)};
        return write_control(writer, notice, {});
    }
    case FrameChoice::immediate_query: return write_control(writer, input.get<wire::ImmediateQuery>(), {});
    case FrameChoice::management: {
        const wire::Management step{static_cast<wire::Management::Step>(input.below(5)), address_from(input)};
        return write_control(writer, step, payload);
    }
    case FrameChoice::identity: return write_control(writer, wire::Identity{address_from(input)}, {});
    case FrameChoice::context_query: return write_control(writer, input.get<wire::ContextQuery>(), {});
    case FrameChoice::context_answer: return write_control(writer, input.get<wire::ContextAnswer>(), {});
    case FrameChoice::withdraw:
        return write_control(writer, wire::Withdraw{id_from(input, ids), input.near(0)}, {});
    case FrameChoice::key_query:
        return write_control(writer, wire::KeyQuery{id_from(input, ids), input.near(0)}, {});
    case FrameChoice::any_kind:
        writer.put<std::uint8_t>(input.byte());
        writer.put<std::uint16_t>(payload.size());
        return writer.append(payload);
    default: return write_request(writer, choice, input, ids, payload);
    }
}

wire::Hello vary(wire::Hello hello, Input& input) {
    hello.signal = static_cast<wire::Signal>(input.below(static_cast<int>(wire::Signal::redirect) + 2));
    hello.flags = input.byte();
    hello.link_count = input.near(hello.link_count);
    hello.reply_link = input.near(hello.reply_link);
    hello.lease_us = input.near(hello.lease_us);
    hello.sender = input.near(hello.sender);
    hello.argument = input.near(hello.argument);
    hello.address.incarnation = input.near(hello.address.incarnation);
    wire::LinkEntry& link = input.one_of(hello.links);
    link.name = input.near(link.name);
    link.mtu = input.near(link.mtu);
    return hello;
}

void write_ack(wire::Writer& writer, Input& input, wire::Serial expected) {
    const wire::Ack ack{.cumulative = static_cast<wire::Serial>(input.near(expected)),
                        .echo_sequence = static_cast<wire::Serial>(input.near(expected - 1)),
                        .echo_attempt = input.byte(),
                        .echo_path = input.byte(),
                        .flags = input.byte(),
                        .words = input.byte(),
                        .hold_ns = static_cast<std::uint32_t>(input.near(0)),
                        .receive_window = static_cast<std::uint32_t>(input.near(0))};
    writer.put<wire::Ack>(ack);
    const auto word = input.get<std::uint64_t>();
    for (int i = 0; i < ack.words; ++i) writer.put<std::uint64_t>(word);
}

}  // namespace
}  // namespace forger

namespace flag = wire::packet_flag;

void Forger::observe(ConstBytes bytes) {
    const std::optional<wire::Packet> packet = forger::parse_sent(bytes);
    if (!packet) return;
    const wire::Token receiver = packet->header.receiver;
    if (receiver != token_ && receiver != 0) {
        if (token_ != 0) next_ = wire::first_serial;  // A new connection.
        token_ = receiver;
    }
    if (packet->has(flag::hello)) wire::parse_hello(packet->hello, hello_);
    if (packet->has(flag::numbered)) forger::advance(next_, packet->header.sequence);
}

void Forger::observe_reply(ConstBytes bytes) {
    const std::optional<wire::Packet> packet = forger::parse_sent(bytes);
    if (!packet || !packet->has(flag::numbered)) return;
    forger::advance(next_reply_, packet->header.sequence);
    if (!packet->has(flag::fragment)) forger::learn_ids(ids_, packet->payload);
}

wire::Header Forger::header_from(Input& input, bool is_short) {
    const wire::Header header{.flags = input.byte(),
                              .receiver = token_,
                              .sequence = static_cast<wire::Serial>(input.near(next_)),
                              .path = input.byte(),
                              .attempt = input.byte()};
    const bool is_whole = is_short || (header.flags & (flag::numbered | flag::fragment)) == flag::numbered;
    if (header.sequence == next_ && is_whole) ++next_;
    return header;
}

void Forger::write_sections(wire::Writer& writer, Input& input, std::uint8_t flags) const {
    if ((flags & flag::fragment) != 0) {
        const std::uint16_t offset = input.near(wire::Fragment::unit * input.byte());
        writer.put<wire::Fragment>({offset, static_cast<std::uint16_t>(forger::length_from(input))});
    }
    if ((flags & flag::hello) != 0) writer.put<wire::Hello>(forger::vary(hello_, input));
    if ((flags & flag::ack) != 0) forger::write_ack(writer, input, next_reply_);
}

Buffer Forger::forge(Input& input, bool may_be_short) {
    static std::array<std::byte, forger::max_packet> space;
    wire::Writer writer(space);
    const bool is_short = !input.flag() && may_be_short;
    const wire::Header header = header_from(input, is_short);
    if (is_short) {
        const std::uint8_t ack_now = (header.flags & flag::ack_now) != 0 ? wire::ShortHeader::ack_now : 0;
        writer.put<wire::ShortHeader>({static_cast<std::uint8_t>(wire::ShortHeader::marker | ack_now),
                                       header.sequence, header.receiver});
    } else {
        writer.put<wire::Header>(header);
        write_sections(writer, input, header.flags);
    }
    for (auto frames = input.below(forger::max_frames + 1); frames > 0; --frames)
        forger::write_frame(writer, input, ids_);

    Buffer packet(writer.written().begin(), writer.written().end());
    if (input.flag()) input.damage(packet);
    seal(packet);
    return packet;
}

void Forger::seal(Buffer& bytes) {
    if (bytes.size() < sizeof(wire::Header) || bytes.front() != std::byte{wire::signature}) return;
    wire::seal(bytes);
    wire::Packet packet;
    if (wire::parse_packet(bytes, packet) != wire::Parsed::ok || !packet.has(flag::hello)) return;

    static const net::Identity key_holder("", {});
    auto hello = wire::Reader(packet.hello).get<wire::Hello>();
    hello.proof = key_holder.proof(packet.header.receiver, hello);
    std::memcpy(&bytes[packet.hello.data() - bytes.data()], &hello, sizeof hello);
    wire::seal(bytes);
}

}  // namespace braid::fuzz
