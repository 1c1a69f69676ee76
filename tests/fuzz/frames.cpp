// Ethernet frames into a DPDK port that two links share, and ARP into a table of neighbours.

#include "driver/dpdk/ethernet_port.hpp"
#include "tests/dpdk/fake_nic.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz::frames {
namespace {

namespace dpdk = driver::dpdk;
namespace fake = dpdk::fake;

enum class Step : std::uint8_t { raw, datagram, arp, poll, send, hold, wait, limit_nic, count };

constexpr std::uint32_t mtu = 1024;
constexpr std::uint16_t first_port = 7471;

/// Makes the IP checksum right again, so that damage to the header is not all stopped by that one check.
void mend_checksum(Buffer& frame) {
    if (frame.size() < dpdk::payload_offset) return;
    const Bytes packet = Bytes(frame).subspan(dpdk::ethernet_header_size);
    const std::size_t size =
        std::min(packet.size() & ~1UL, (std::to_integer<std::size_t>(packet[0]) & 15) * 4);
    packet[10] = packet[11] = {};
    unsigned sum = 0;
    for (std::size_t at = 0; at < size; ++at)
        sum += std::to_integer<unsigned>(packet[at]) << (at % 2 ? 0 : 8);
    while (sum > UINT16_MAX) sum = (sum >> 16) + (sum & UINT16_MAX);
    packet[10] = static_cast<std::byte>(~sum >> 8);
    packet[11] = static_cast<std::byte>(~sum);
}

class Scene {
public:
    Scene(Input& input, fake::Wire& wire)
        : input_(input),
          wire_(wire),
          port_(std::make_unique<fake::FakeNic>(wire), fake::self.ip, mtu, true),
          nic_(wire),
          neighbours_(nic_, fake::self) {
        for (std::size_t i = 0; i < queues_.size(); ++i) port_.bind(first_port + i, queues_[i]);
    }
    Scene(const Scene&) = delete;
    Scene& operator=(const Scene&) = delete;
    ~Scene() {
        for (dpdk::LinkQueue& queue : queues_) port_.detach(queue);
    }

    void step() {
        switch (input_.choose<Step>()) {
        case Step::raw: {
            const ConstBytes bytes = input_.take(input_.byte());
            return arrive({bytes.begin(), bytes.end()});
        }
        case Step::datagram: return arrive(damaged(datagram()));
        case Step::arp: return arrive(damaged(arp()));
        case Step::poll: return poll();
        case Step::send: return send();
        case Step::hold: return hold();
        case Step::wait: return neighbours_.tick(now_ += std::chrono::milliseconds(10 * input_.byte()));
        case Step::limit_nic: wire_.transmit_room = input_.byte(); return;
        case Step::count: return;
        }
    }

private:
    /// This host, or one of seven others.
    dpdk::Station station() {
        dpdk::Station station = fake::self;
        station.mac.back() = station.ip.back() = 1 + input_.below(8);
        return station;
    }

    Buffer datagram() {
        const dpdk::Envelope envelope{
            .source = fake::peer,
            .destination = fake::self,
            .destination_port = static_cast<std::uint16_t>(first_port + input_.below(3)),
            .checksum = static_cast<dpdk::Checksum>(input_.below(3))};
        const ConstBytes head = input_.take(input_.below(32));
        const Buffer body(5 * input_.byte(), std::byte{0xff});
        Buffer frame(fake::room);
        frame.resize(write_datagram(frame.data(), envelope, head, body));

        const dpdk::Parsed parsed =
            dpdk::parse_frame(frame, fake::self.ip, envelope.checksum == dpdk::Checksum::offloaded);
        const auto* read = std::get_if<dpdk::Datagram>(&parsed);
        require(read != nullptr && read->payload.size() == head.size() + body.size() &&
                    std::ranges::equal(read->payload.first(head.size()), head),
                "a datagram is read as it was written");
        return frame;
    }

    Buffer arp() {
        Buffer frame(fake::room);
        frame.resize(dpdk::write_arp(frame.data(), {input_.flag(), station(), station()}));
        return frame;
    }

    Buffer damaged(Buffer frame) {
        input_.damage(frame);
        if (input_.flag()) mend_checksum(frame);
        return frame;
    }

    void arrive(const Buffer& frame) {
        const dpdk::Parsed parsed = dpdk::parse_frame(frame, fake::self.ip, true);
        if (const auto* heard = std::get_if<dpdk::Arp>(&parsed)) neighbours_.hear(*heard, now_);
        wire_.arriving.insert(wire_.arriving.end(), input_.flag() ? 40 : 1, frame);
    }

    void poll() {
        for (const driver::Incoming& datagram : port_.poll(input_.one_of(queues_))) {
            require(datagram.bytes.size() <= mtu, "no datagram exceeds the MTU");
            const auto holds_it = [&](const fake::Payload* frame) {
                return datagram.bytes.data() >= frame->data() + dpdk::payload_offset &&
                       datagram.bytes.data() + datagram.bytes.size() <= frame->data() + frame->size();
            };
            require(std::ranges::any_of(wire_.buffers, holds_it),
                    "a datagram lies in a frame that is on loan");
        }
    }

    void send() {
        const dpdk::Ipv4 to = station().ip;
        const std::vector<driver::Outgoing> batch(input_.below(40), {.head = input_.take(input_.below(8))});
        port_.send(queues_[0], {port_.neighbour(queues_[0], to), to, first_port + 1}, batch);
    }

    void hold() {
        dpdk::Neighbour& neighbour = *neighbours_.find_or_add(station().ip);
        neighbours_.use(neighbour, now_);
        if (neighbour.known) return;
        std::vector<dpdk::Frame> held(input_.below(dpdk::max_burst + 1));
        nic_.allocate(held);
        neighbours_.hold(neighbour, held, now_);
    }

    Input& input_;
    fake::Wire& wire_;
    dpdk::EthernetPort port_;
    std::array<dpdk::LinkQueue, 2> queues_{dpdk::LinkQueue(first_port), dpdk::LinkQueue(first_port + 1)};

    // The port's own table runs on the real clock, so here is one on the input's.
    fake::FakeNic nic_;
    dpdk::Neighbours neighbours_;
    Time now_{};
};

void run(Input& input) {
    fake::Wire wire;
    for (Scene scene(input, wire); !input.empty();) scene.step();
    require(wire.buffers.empty(), "every frame goes back to the pool");
}

std::vector<std::string> seeds() {
    const std::string intact = seed_of(0, false, false, false, false);
    return {
        seed_of(Step::datagram, 0, 0, 2, 'h', 'i', 20) + intact + seed_of(Step::poll, 0),
        seed_of(Step::datagram, 1, 2, 0, 1) + intact + seed_of(Step::poll, 0, Step::poll, 1),
        seed_of(Step::send, 1, 3, 0, Step::arp, false, 1, 0) + intact + seed_of(Step::poll, 0),
        seed_of(Step::hold, 1, 3, Step::wait, 3, Step::arp, true, 1, 0) + intact + seed_of(Step::wait, 200),
    };
}

}  // namespace
}  // namespace braid::fuzz::frames

const braid::fuzz::Target braid::fuzz::frames_target{"frames", frames::run, frames::seeds};
