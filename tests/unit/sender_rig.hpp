// An srd::Sender on a link that only records, with a clock that the test moves.
#pragma once

#include <vector>

#include "datapath/srd/sender.hpp"
#include "tests/unit/stub_link.hpp"

namespace braid::test {

class RecordingLink final : public StubLink {
public:
    std::size_t send(driver::Route /*route*/, std::span<const driver::Outgoing> batch) noexcept override {
        const std::size_t taken = std::min(batch.size(), room);
        room -= taken;
        for (const driver::Outgoing& datagram : batch.first(taken))
            sent.push_back(wire::load<wire::Header>(datagram.head.data()).sequence);
        return taken;
    }

    std::size_t room = SIZE_MAX;  ///< How many more datagrams it takes.
    std::vector<wire::Serial> sent;
};

/// Keeps the frames that it is given, and refuses those that arrive out of order.
struct RecordingHandler final : driver::ConnectionHandler {
    std::size_t on_frames(ConstBytes frames) noexcept override {
        bytes.insert(bytes.end(), frames.begin(), frames.end());
        return frames.size();
    }
    std::size_t on_early_frames(ConstBytes /*frames*/) noexcept override { return 0; }
    void on_progress() noexcept override {}
    void on_established(const driver::Address& /*peer*/) noexcept override {}
    void on_redirected(const driver::Address& /*peer*/) noexcept override {}
    void on_closed(Status /*cause*/) noexcept override {}
    bool is_awaited() const noexcept override { return false; }

    std::vector<std::byte> bytes;
};

struct SenderRig : TimeSource {
    Time now() noexcept override { return time; }

    /// Queues one packet with so many bytes of payload.
    void add(std::size_t size) {
        const std::vector<std::byte> body(size);
        const driver::Frame frame{.flags = driver::Frame::copy, .body = body};
        if (!sender.queue.start_packet(frame, {.capacity = sender.capacity()})) throw std::bad_alloc();
        sender.queue.seal();
    }

    /// False if the link refused.
    bool transmit() { return sender.transmit(receiver); }

    Time time{std::chrono::seconds(1)};
    BatchClock clock{*this};
    packet::Batch batch;
    packet::Resources resources{clock, batch};
    RecordingLink link;
    packet::EndpointLink local{.link = &link, .traits = &link.its_traits};
    packet::Rail rail{.local = &local};
    srd::Sender sender{resources, {&rail, 1}, 1};
    packet::Receiver receiver{resources};
};

}  // namespace braid::test
