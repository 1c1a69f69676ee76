#include "datapath/wire/siphash.hpp"

#include "datapath/wire/bytes.hpp"

namespace braid::wire {
namespace {

struct SipState {
    std::uint64_t v0, v1, v2, v3;

    void round() {
        v0 += v1;
        v2 += v3;
        v1 = std::rotl(v1, 13) ^ v0;
        v3 = std::rotl(v3, 16) ^ v2;
        v0 = std::rotl(v0, 32) + v3;
        v2 += v1;
        v1 = std::rotl(v1, 17) ^ v2;
        v3 = std::rotl(v3, 21) ^ v0;
        v2 = std::rotl(v2, 32);
    }

    void absorb(std::uint64_t word) {
        v3 ^= word;
        round();
        round();
        v0 ^= word;
    }
};

}  // namespace

std::uint64_t siphash(const HashKey& key, ConstBytes message) {
    SipState state{key[0] ^ 0x736f'6d65'7073'6575, key[1] ^ 0x646f'7261'6e64'6f6d,
                   key[0] ^ 0x6c79'6765'6e65'7261, key[1] ^ 0x7465'6462'7974'6573};
    Reader reader(message);
    while (reader.remaining() >= 8) state.absorb(reader.get<std::uint64_t>());

    std::uint64_t last = std::uint64_t{message.size()} << 56;
    for (int shift = 0; reader.remaining() > 0; shift += 8) {
        last |= std::uint64_t{reader.get<std::uint8_t>()} << shift;
    }
    state.absorb(last);

    state.v2 ^= 0xff;
    for (int i = 0; i < 4; ++i) state.round();
    return state.v0 ^ state.v1 ^ state.v2 ^ state.v3;
}

}  // namespace braid::wire
