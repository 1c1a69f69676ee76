#include <fmt/core.h>

#include <braid/format.hpp>

// Each enumeration is a switch, so that the compiler reports a value that has no name.
#define NAME(enumerator) \
    case enumerator: return #enumerator

namespace braid::printing {

const char* Text::of(Status status) noexcept {
    using enum Status;
    switch (status) {
        NAME(ok);
        NAME(again);
        NAME(timed_out);
        NAME(interrupted);
        NAME(cancelled);
        NAME(truncated);
        NAME(no_message);
        NAME(unknown_sender);
        NAME(too_large);
        NAME(invalid_argument);
        NAME(unknown_peer);
        NAME(unsupported);
        NAME(out_of_memory);
        NAME(bad_key);
        NAME(out_of_bounds);
        NAME(access_denied);
        NAME(key_in_use);
        NAME(peer_closed);
        NAME(peer_died);
        NAME(peer_timed_out);
        NAME(peer_restarted);
        NAME(peer_reset);
        NAME(unreachable);
        NAME(job_key_mismatch);
        NAME(protocol_error);
        NAME(device_error);
        NAME(address_in_use);
        NAME(closed);
        NAME(operation_failed);
        NAME(expired);
        NAME(peer_cancelled);
        NAME(bad_memory);
    }
    return "unknown";
}

const char* Text::of(Operation operation) noexcept {
    using enum Operation;
    switch (operation) {
        NAME(send);
        NAME(receive);
        NAME(write);
        NAME(read);
        NAME(atomic);
        NAME(fetch_atomic);
        NAME(remote_write);
        NAME(remote_atomic);
        NAME(release);
        NAME(peer_joined);
        NAME(peer_left);
        NAME(arrival);
    }
    return "unknown";
}

const char* Text::of(MemoryKind kind) noexcept {
    using enum MemoryKind;
    switch (kind) {
        NAME(host);
        NAME(cuda);
        NAME(device);
    }
    return "unknown";
}

const char* Text::of(GpuPath path) noexcept {
    using enum GpuPath;
    switch (path) {
        NAME(automatic);
        NAME(direct);
        NAME(staged);
    }
    return "unknown";
}

const char* Text::of(Level level) noexcept {
    using enum Level;
    switch (level) {
        NAME(inject);
        NAME(transmit);
        NAME(delivery);
    }
    return "unknown";
}

const char* Text::of(Progress progress) noexcept {
    using enum Progress;
    switch (progress) {
        NAME(automatic);
        NAME(manual);
    }
    return "unknown";
}

const char* Text::of(Threading threading) noexcept {
    using enum Threading;
    switch (threading) {
        NAME(single);
        NAME(safe);
    }
    return "unknown";
}

const char* Text::of(LogLevel level) noexcept {
    using enum LogLevel;
    switch (level) {
        NAME(off);
        NAME(error);
        NAME(warn);
        NAME(info);
        NAME(debug);
    }
    return "unknown";
}

const char* Text::of(Datatype type) noexcept {
    using enum Datatype;
    switch (type) {
        NAME(int8);
        NAME(uint8);
        NAME(int16);
        NAME(uint16);
        NAME(int32);
        NAME(uint32);
        NAME(int64);
        NAME(uint64);
        NAME(float32);
        NAME(float64);
        NAME(complex_float32);
        NAME(complex_float64);
        NAME(long_double);
        NAME(complex_long_double);
        NAME(int128);
        NAME(uint128);
    }
    return "unknown";
}

const char* Text::of(AtomicOp op) noexcept {
    using enum AtomicOp;
    switch (op) {
        NAME(min);
        NAME(max);
        NAME(sum);
        NAME(product);
        NAME(logical_or);
        NAME(logical_and);
        NAME(bitwise_or);
        NAME(bitwise_and);
        NAME(logical_xor);
        NAME(bitwise_xor);
        NAME(read);
        NAME(write);
        NAME(swap_if_equal);
        NAME(swap_if_not_equal);
        NAME(swap_if_less_equal);
        NAME(swap_if_less);
        NAME(swap_if_greater_equal);
        NAME(swap_if_greater);
        NAME(masked_swap);
    }
    return "unknown";
}

const char* Text::of(ConnectionEvent::Kind kind) noexcept {
    using enum ConnectionEvent::Kind;
    switch (kind) {
        NAME(requested);
        NAME(connected);
        NAME(rejected);
        NAME(failed);
        NAME(ended);
    }
    return "unknown";
}

std::string Text::of(PeerId peer) {
    return peer == any_peer ? "any_peer" : std::to_string(static_cast<std::uint32_t>(peer));
}

std::string Text::of(const Address& address) {
    return address.to_string();
}

std::string Text::of(const Completion& completion) {
    // These come from a wait, and not from an operation.
    if (completion.status == Status::timed_out || completion.status == Status::interrupted)
        return of(completion.status);
    std::string text =
        fmt::format("{} {}: {} bytes", completion.operation, completion.status, completion.length);
    if (completion.peer != any_peer) text += fmt::format(", peer {}", completion.peer);
    if (completion.tagged) text += fmt::format(", tag {:#x}", completion.tag);
    if (completion.has_data) text += fmt::format(", data {:#x}", completion.data);
    return text;
}

std::string Text::of(const Failure& failure) {
    if (failure.address == Address{}) return of(failure.completion);
    return fmt::format("{}, at {}", failure.completion, failure.address);
}

}  // namespace braid::printing

#undef NAME
