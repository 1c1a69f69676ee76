// What the tests of device memory share.
#pragma once

#include <fstream>
#include <mutex>

#include "tests/endpoint/scene.hpp"
#include "tests/gpu/cuda.hpp"
#include "tests/memory/nic.hpp"

namespace braid::test {

inline constexpr RegionOptions exposed{.remote_read = true, .remote_write = true, .key = region_key};

/// An allocation, and a region of its kind.
class Registered : public Allocation {
public:
    Registered(Node& node, Memory memory, std::size_t size, RegionOptions options = {})
        : Allocation(memory, size) {
        options.kind = memory == Memory::host ? MemoryKind::host : MemoryKind::cuda;
        region.emplace(node.domain, bytes(), options);
    }

    std::optional<MemoryRegion> region;
};

/// The warnings of this process, while it lives.
class Warnings {
public:
    Warnings() {
        set_log_sink([this](LogLevel level, std::string_view line) {
            const std::lock_guard lock(mutex_);
            if (level <= LogLevel::warn) lines_.emplace_back(line);
        });
    }
    Warnings(const Warnings&) = delete;
    Warnings& operator=(const Warnings&) = delete;
    ~Warnings() { set_log_sink(nullptr); }

    /// Whether exactly one of them has this text.
    testing::AssertionResult say_once(const std::string& text) {
        const std::lock_guard lock(mutex_);
        std::size_t count = 0;
        for (const std::string& line : lines_) count += line.find(text) != std::string::npos ? 1 : 0;
        if (count == 1) return testing::AssertionSuccess();
        return testing::AssertionFailure()
               << count << " of " << testing::PrintToString(lines_) << " mention \"" << text << '"';
    }

private:
    std::mutex mutex_;
    std::vector<std::string> lines_;
};

inline std::uint64_t staged_bytes(const Node& node) {
    return node.endpoint.statistics().staged_bytes;
}

/// These wait for the operation, and return how it ended, whether at the post or later.
inline Status send(Node& node, int to, ConstBytes message, const PostOptions& options = {}) {
    return outcome(node.queue, node.endpoint.send(peer(to), message, options));
}
inline Status receive(Node& node, Bytes buffer, const ReceiveOptions& options = {}) {
    return outcome(node.queue, node.endpoint.receive(buffer, options));
}
inline Status write(Node& node, ConstBytes source, RemoteMemory target = at(0)) {
    return outcome(node.queue, node.endpoint.write(peer(1), source, target));
}
inline Status read(Node& node, Bytes sink, RemoteMemory source = at(0)) {
    return outcome(node.queue, node.endpoint.read(peer(1), sink, source));
}

/// A message, a write and a read between two exposed buffers, each checked through `view`.
inline void move_three_ways(Node& node, Bytes buffer, Bytes view) {
    const bool is_first = node.host.index() == 0;
    const auto move = [&](int source, std::uint64_t seed, const std::function<Status()>& transfer) {
        if (node.host.index() == source) fill_pattern(view, seed);
        node.host.barrier();
        EXPECT_EQ(transfer(), Status::ok);
        node.host.barrier();
        EXPECT_TRUE(has_pattern(view, seed));
    };
    move(0, 1, [&] { return is_first ? send(node, 1, buffer) : receive(node, buffer); });
    move(0, 2, [&] { return is_first ? write(node, buffer) : Status::ok; });
    move(1, 3, [&] { return is_first ? read(node, buffer) : Status::ok; });
}

inline bool has_loaded_cuda() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find("/libcuda.so") != std::string::npos) return true;
    }
    return false;
}

}  // namespace braid::test
