// Little-endian fields at any alignment.
#pragma once

#include <bit>
#include <cstring>

#include <braid/types.hpp>

#include "datapath/base/buffer.hpp"

namespace braid::wire {

static_assert(std::endian::native == std::endian::little, "Braid runs on little-endian hosts");

/// The caller has checked the bounds.
template <class T>
T load(const std::byte* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

/// Reading past the end gives zeros and clears ok(), so a parser checks once, when it is done. Each byte is
/// read once: a peer that writes to shared memory cannot change a value after its check.
class Reader {
public:
    explicit Reader(ConstBytes bytes) : at_(bytes.data()), end_(at_ + bytes.size()) {}

    bool ok() const { return ok_; }
    std::size_t remaining() const { return end_ - at_; }

    template <class T>
    T get() {
        T value{};
        if (remaining() < sizeof value) [[unlikely]] {
            ok_ = false;
            return value;
        }
        std::memcpy(&value, at_, sizeof value);
        at_ += sizeof value;
        return value;
    }

    ConstBytes take(std::size_t size) {
        if (remaining() < size) [[unlikely]] {
            ok_ = false;
            return {};
        }
        at_ += size;
        return {at_ - size, size};
    }

    ConstBytes rest() { return take(remaining()); }

private:
    const std::byte* at_;
    const std::byte* end_;
    bool ok_ = true;
};

/// The space must be large enough for all that is written.
class Writer {
public:
    explicit Writer(Bytes space) : start_(space.data()), at_(start_) {}

    Bytes written() const { return {start_, at_}; }

    template <class T>
    void put(std::type_identity_t<T> value) {
        std::memcpy(skip(sizeof value), &value, sizeof value);
    }

    /// Stores all 8 bytes, but advances by only `size`.
    void put_part_of_word(std::uint64_t word, std::size_t size) {
        std::memcpy(skip(size), &word, sizeof word);
    }

    void append(ConstBytes bytes) { copy_bytes(skip(bytes.size()), bytes); }

private:
    std::byte* skip(std::size_t size) { return std::exchange(at_, at_ + size); }

    std::byte* start_;
    std::byte* at_;
};

}  // namespace braid::wire
