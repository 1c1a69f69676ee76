// A fault that ThreadSanitizer must report; expect-report runs it.

#include <thread>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

TEST(DISABLED_Planted, TwoThreadsShareASingleThreadedDomain) {
    const auto role = [](Node& node) {
        const auto post = [&] { EXPECT_EQ(node.endpoint.receive(Bytes()), Status::ok); };
        const std::jthread other(post);
        post();
    };
    run_nodes(1, role, {.progress = Progress::manual});
}

}  // namespace
}  // namespace braid::test
