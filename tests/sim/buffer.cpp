#include "tests/sim/buffer.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstring>

namespace braid::sim {
namespace {

constexpr std::byte poison_byte{0xdd};

bool is_filled_with(ConstBytes bytes, std::byte value) {
    return bytes.empty() ||
           (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace

Buffer pattern(std::uint64_t id, std::size_t size) {
    std::uint64_t word = Random(id).next();
    Buffer bytes(size + sizeof word);
    for (std::size_t at = 0; at < size; at += sizeof word) {
        std::memcpy(&bytes[at], &word, sizeof word);
        word += 0x9e3779b97f4a7c15;
    }
    bytes.resize(size);
    return bytes;
}

bool has_pattern(ConstBytes bytes, std::uint64_t id) {
    return bytes.empty() || std::memcmp(bytes.data(), pattern(id, bytes.size()).data(), bytes.size()) == 0;
}

bool is_blank(ConstBytes bytes) {
    return is_filled_with(bytes, blank);
}

Scattered::Scattered(Buffer content, std::size_t parts, Random& random) {
    if (parts == 1) {
        pieces_.push_back(std::move(content));
    } else {
        for (ConstBytes rest = content; parts > 0; --parts) {
            const std::size_t size = parts == 1 ? rest.size() : random.between(0, rest.size());
            pieces_.emplace_back(rest.begin(), rest.begin() + size);
            rest = rest.subspan(size);
        }
    }
    parts_.assign(pieces_.begin(), pieces_.end());
    const_parts_.assign(pieces_.begin(), pieces_.end());
}

Buffer Scattered::gather(std::size_t offset, std::size_t size) const {
    Buffer whole;
    for (ConstBytes piece : const_parts_) {
        const std::size_t skipped = std::min(offset, piece.size());
        offset -= skipped;
        piece = piece.subspan(skipped, std::min(piece.size() - skipped, size - whole.size()));
        whole.insert(whole.end(), piece.begin(), piece.end());
    }
    return whole;
}

void Scattered::poison() {
    for (Buffer& piece : pieces_) {
        ASAN_UNPOISON_MEMORY_REGION(piece.data(), piece.size());  // A copied send is poisoned twice.
        if (!piece.empty()) std::memset(piece.data(), static_cast<int>(poison_byte), piece.size());
        ASAN_POISON_MEMORY_REGION(piece.data(), piece.size());
    }
}

bool Scattered::is_untouched() {
    for (Buffer& piece : pieces_) ASAN_UNPOISON_MEMORY_REGION(piece.data(), piece.size());
    return std::ranges::all_of(pieces_,
                               [](const Buffer& piece) { return is_filled_with(piece, poison_byte); });
}

}  // namespace braid::sim
