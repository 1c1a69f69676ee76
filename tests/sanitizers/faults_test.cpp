// Faults that the sanitizers must report; expect-report runs them one at a time.

#include <cstring>

#include "datapath/base/buffer.hpp"
#include "datapath/base/pool.hpp"
#include "driver/packet_pool.hpp"
#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

void touch(void* memory) {
    *static_cast<volatile char*>(memory) = 1;
}

// Eight bytes are copied with no call to memcpy, so only the product's own checks can see this.
TEST(DISABLED_Planted, AReceiveBufferIsFreed) {
    run_nodes(1, [](Node& node) {
        {
            Buffer buffer(8);
            node.post_receive(buffer);
        }
        const Buffer message(8);
        node.post_send(0, message);
        node.complete(2);
    });
}

TEST(DISABLED_Planted, APooledObjectIsUsedLate) {
    Pool<std::uint64_t> pool;
    std::uint64_t* object = pool.create();
    pool.destroy(*object);
    touch(object);
}

TEST(DISABLED_Planted, APooledBufferIsUsedLate) {
    BufferPool pool;
    const Bytes bytes = pool.take(small).bytes();
    touch(&bytes.back());
}

TEST(DISABLED_Planted, APacketIsUsedLate) {
    driver::PacketPool pool(1, kib, -1);
    const std::uint32_t index = pool.take();
    pool.give_back(index);
    touch(pool.packet(index).data());
}

TEST(DISABLED_Planted, AnOptionIsNoBool) {
    run_nodes(1, [](Node& node) {
        PostOptions options;
        std::memset(&options.quiet, 2, sizeof options.quiet);
        node.post_receive({}, {.quiet = true});
        node.post_send(0, {}, options);
    });
}

TEST(DISABLED_Planted, AnEndpointIsLeaked) {
    run_nodes(1, [](Node& node) {
        // Several, since a stale copy of the last pointer may be left on the stack.
        for (int count = 0; count < 3; ++count) new Endpoint(node.table, node.queue);
    });
}

}  // namespace
}  // namespace braid::test
