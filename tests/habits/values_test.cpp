#include "tests/support/node.hpp"

namespace braid::test {
namespace {

struct Header {
    std::uint32_t kind = 0;
    std::array<char, 12> data{};

    bool operator==(const Header&) const = default;
};

struct Huge {
    char bytes[max_inject_size + 1];
};

struct OwnView {
    operator Bytes() const;
};

template <class Type>
constexpr bool is_sent = requires(Endpoint& endpoint) { endpoint.send(any_peer, std::declval<Type>()); };
template <class Type>
constexpr bool is_injected =
    requires(Endpoint& endpoint) { endpoint.inject(any_peer, std::declval<Type>()); };
template <class Type>
constexpr bool is_received = requires(Endpoint& endpoint) { endpoint.receive(std::declval<Type>()); };

template <class... Types>
constexpr bool are_values = ((is_sent<Types&> && is_injected<Types> && is_received<Types&>) && ...);
template <class... Types>
constexpr bool are_rejected =
    ((!is_sent<Types&> && !is_sent<Types> && !is_injected<Types&> && !is_received<Types&>) && ...);

static_assert(are_values<int, double, Status, Header, Address, std::array<int, 3>, Header[2]>);
static_assert(are_rejected<int*, void*, const char*, std::nullptr_t, char[6], std::array<int*, 2>>);
static_assert(are_rejected<std::span<int>, std::string_view, std::array<std::string_view, 2>>);
static_assert(!is_sent<OwnView&> && !is_injected<OwnView>);
static_assert(are_rejected<std::string, std::vector<int>, std::vector<int>::iterator, std::optional<Bytes>>);
static_assert(are_rejected<std::reference_wrapper<int>, Claim, PostOptions, ReceiveOptions>);
static_assert(is_sent<Huge&> && !is_sent<Huge>, "a temporary that cannot be copied");
static_assert(!is_received<int> && !is_received<const int&>);

TEST(Values, ArriveAsTheyWereSent) {
    run_hosts(1, [](Host& host) {
        Node node(host);
        const Header header{7, {"seven"}};
        Header got;
        double number = 0;
        node.post([&] { return node.endpoint.receive(got, {.tag = 1}); });
        node.post([&] { return node.endpoint.receive(number); });
        node.post([&] { return node.endpoint.inject(peer(0), 2.5); });
        node.post([&] { return node.endpoint.send(peer(0), header, {.tag = 1}); });
        node.complete(3);
        EXPECT_EQ(got, header);
        EXPECT_EQ(number, 2.5);
    });
}

// There is no connection yet, so the send has to wait with whatever it holds.
TEST(Values, ATemporaryIsCopiedAndStillCompletes) {
    run_hosts(1, [](Host& host) {
        Node node(host, {}, Domain({.progress = Progress::manual}));
        std::uint64_t sent = 42;
        std::uint64_t got = 0;
        ASSERT_EQ(node.endpoint.send(peer(0), static_cast<std::uint64_t&&>(sent)), Status::ok);
        sent = 0;
        ASSERT_EQ(node.endpoint.receive(got), Status::ok);
        node.complete(2);
        EXPECT_EQ(got, 42U);
    });
}

TEST(Values, BuffersAndListsOfPartsKeepTheirMeaning) {
    run_hosts(1, [](Host& host) {
        Node node(host);
        std::array<std::byte, 3> bytes{};
        std::array<std::byte, 100> room{};
        std::array<ConstBytes, 2> parts = {bytes, bytes};
        std::array<Bytes, 1> rooms = {room};
        node.post([&] { return node.endpoint.receive(rooms); });
        node.post([&] { return node.endpoint.send(peer(0), parts, {.quiet = true}); });
        const Completion done = node.complete();
        EXPECT_EQ(done.length, 6U);
        EXPECT_EQ(done.buffer, room.data());

        node.post([&] { return node.endpoint.inject(peer(0), {}); });
        std::optional<Arrival> arrival;
        node.until([&] { return (arrival = node.endpoint.claim({})).has_value(); });
        EXPECT_EQ(node.endpoint.receive(arrival->claim, {}), Status::ok);
        EXPECT_EQ(node.complete().length, 0U);
    });
}

}  // namespace
}  // namespace braid::test
