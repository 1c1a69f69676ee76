// A fake Nic with a list of frames for each direction. Each frame is an allocation of its own.
#pragma once

#include <cstdlib>
#include <deque>
#include <set>
#include <vector>

#include "driver/dpdk/frames.hpp"
#include "driver/dpdk/nic.hpp"

namespace braid::driver::dpdk::fake {

using Payload = std::vector<std::byte>;

inline constexpr Station self{{2, 0, 0, 0, 0, 1}, {10, 0, 0, 1}};
inline constexpr Station peer{{2, 0, 0, 0, 0, 2}, {10, 0, 0, 2}};
inline constexpr std::size_t room = 1514;

struct Wire {
    std::deque<Payload> arriving;
    std::vector<Payload> sent;
    std::size_t transmit_room = SIZE_MAX;
    std::set<Payload*> buffers;
};

class FakeNic final : public Nic {
public:
    explicit FakeNic(Wire& wire) : wire_(wire) {}

    const NicTraits& traits() const noexcept override { return traits_; }
    std::map<std::string, std::uint64_t> counters() const override { return {}; }

    bool allocate(std::span<Frame> frames) noexcept override {
        for (Frame& frame : frames) frame = wrap(Payload(room));
        return true;
    }

    void release(std::span<const Frame> frames) noexcept override {
        for (const Frame& frame : frames) {
            if (wire_.buffers.erase(static_cast<Payload*>(frame.mbuf)) != 1) std::abort();  // Freed twice.
            delete static_cast<Payload*>(frame.mbuf);
        }
    }

    std::size_t transmit(std::span<const Frame> frames) noexcept override {
        frames = frames.first(std::min(frames.size(), wire_.transmit_room));
        wire_.transmit_room -= frames.size();
        for (const Frame& frame : frames) wire_.sent.emplace_back(frame.data, frame.data + frame.size);
        release(frames);
        return frames.size();
    }

    std::size_t receive(std::span<Frame> frames) noexcept override {
        frames = frames.first(std::min(frames.size(), wire_.arriving.size()));
        for (Frame& frame : frames) {
            frame = wrap(wire_.arriving.front());
            wire_.arriving.pop_front();
        }
        return frames.size();
    }

private:
    Frame wrap(const Payload& bytes) {
        Payload* buffer = *wire_.buffers.insert(std::make_unique<Payload>(bytes).release()).first;
        return {buffer, buffer->data(), static_cast<std::uint32_t>(buffer->size()), false};
    }

    Wire& wire_;
    NicTraits traits_{.mac = self.mac};
};

}  // namespace braid::driver::dpdk::fake
