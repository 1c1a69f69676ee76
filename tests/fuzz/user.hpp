// A program that uses an endpoint as the input says, always within the rules, and checks what Braid does to
// its memory. Each buffer is an allocation of its exact size that is freed the moment it is the program's
// again, so AddressSanitizer stops any access outside what is posted or registered.
#pragma once

#include <map>

#include <braid/braid.hpp>

#include "datapath/progress/platform.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz {

class User {
public:
    enum class Call : std::uint8_t {
        send,
        receive,
        receive_many,
        write,
        read,
        atomic,
        cancel,
        claim,
        reopen_region,
        forget_peer,
        restart,
        inspect,
        count,
    };

    static constexpr std::array<std::size_t, 8> sizes = {0, 8, 64, 900, 3000, 4096, 20'000, 70'000};
    static constexpr std::chrono::milliseconds peer_timeout{64};

    // The keys of its regions, which all have the same size.
    static constexpr std::uint64_t open_key = 0;
    static constexpr std::uint64_t read_only_key = 1;
    static constexpr std::uint64_t private_key = 2;
    static constexpr std::size_t region_size = sizes.back();

    User(std::unique_ptr<progress::Platform> platform, const EndpointOptions& options);
    ~User();

    Address address() const { return endpoint_.address(); }
    std::size_t peers() const { return endpoint_.statistics().peers; }
    void meet(const Address& peer) { peer_ = table_.insert(peer); }

    void call(Input& input);
    /// Polls, and checks what has completed.
    void poll();
    /// Whether a send, an RMA or an atomic operation has yet to end.
    bool awaits_peer() const;

private:
    struct Posted {
        Buffer buffer;
        Call call = Call::send;
    };

    void initiate(Call call, Input& input);
    void receive(Call call, Input& input);
    void claim(Input& input);
    void inspect();
    void reopen_region();
    void close(Timeout linger);

    /// Returns the new operation's context.
    void* add(Call call, std::size_t size);
    void keep_if_accepted(void* context, Status status);
    void end(const Completion& completion);

    std::map<void*, Posted> posted_;
    std::uintptr_t contexts_ = 0;
    Buffer open_memory_;

    EndpointOptions options_;
    Domain domain_;
    AddressTable table_;
    CompletionQueue queue_;
    std::optional<MemoryRegion> open_region_;
    MemoryRegion read_only_region_;
    MemoryRegion private_region_;
    Endpoint endpoint_;
    PeerId peer_{};
};

}  // namespace braid::fuzz
