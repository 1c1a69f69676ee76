#include <fmt/core.h>
#include <gtest/gtest.h>

#include <sstream>
#include <unordered_set>

#include <braid/braid.hpp>

// What a program may have written for itself, before Braid had any of it.
namespace program {

std::string to_string(braid::Level) {
    return "own name";
}

std::ostream& operator<<(std::ostream& out, braid::Level) {
    return out << "own stream";
}

TEST(Format, AProgramsOwnOverloadsStillWin) {
    std::ostringstream out;
    out << braid::Level::inject;
    EXPECT_EQ(out.str(), "own stream");
    EXPECT_EQ(to_string(braid::Level::inject), "own name");
}

}  // namespace program

template <>
struct fmt::formatter<braid::Threading> {
    static constexpr auto parse(format_parse_context& context) { return context.begin(); }
    static auto format(braid::Threading, format_context& context) {
        return fmt::format_to(context.out(), "own");
    }
};

namespace braid::test {
namespace {

TEST(Format, AProgramsOwnFormatterStillWins) {
    EXPECT_EQ(fmt::format("{}", Threading::safe), "own");
}

TEST(Format, AnEnumeratorGivesItsName) {
    EXPECT_STREQ(to_string(Status::ok), "ok");
    EXPECT_STREQ(to_string(Status::peer_cancelled), "peer_cancelled");
    EXPECT_STREQ(to_string(static_cast<Status>(255)), "unknown");
    EXPECT_STREQ(to_string(Operation::peer_left), "peer_left");
    EXPECT_STREQ(to_string(Level::delivery), "delivery");
    EXPECT_STREQ(to_string(Progress::manual), "manual");
    EXPECT_STREQ(to_string(Threading::safe), "safe");
    EXPECT_STREQ(to_string(LogLevel::warn), "warn");
    EXPECT_STREQ(to_string(Datatype::float64), "float64");
    EXPECT_STREQ(to_string(AtomicOp::masked_swap), "masked_swap");
    EXPECT_STREQ(to_string(ConnectionEvent::Kind::ended), "ended");
}

template <class Type>
void expect_text(const Type& value, const std::string& text) {
    std::ostringstream out;
    out << value;
    EXPECT_EQ(out.str(), text);
    EXPECT_EQ(to_string(value), text);
    EXPECT_EQ(fmt::format("{}", value), text);
#ifdef __cpp_lib_format
    EXPECT_EQ(std::format("{}", value), text);
#endif
}

TEST(Format, EveryWayGivesTheSameText) {
    const Address address = Address::parse("127.0.0.1:7471");
    const Completion died{.status = Status::peer_died};
    expect_text(Status::again, "again");
    expect_text(PeerId{3}, "3");
    expect_text(any_peer, "any_peer");
    expect_text(address, "127.0.0.1:7471");
    expect_text(Completion{.length = 8,
                           .tag = 16,
                           .data = 1,
                           .peer = PeerId{2},
                           .operation = Operation::receive,
                           .tagged = true,
                           .has_data = true},
                "receive ok: 8 bytes, peer 2, tag 0x10, data 0x1");
    expect_text(Completion{.status = Status::timed_out}, "timed_out");
    expect_text(Completion{.status = Status::interrupted}, "interrupted");
    expect_text(Failure{died, address}, "send peer_died: 0 bytes, at 127.0.0.1:7471");
    expect_text(Failure{died, {}}, "send peer_died: 0 bytes");
}

TEST(Hash, CoversEveryPartOfAnAddress) {
    std::unordered_set<Address> addresses;
    std::unordered_set<std::size_t> hashes;
    for (const char* text : {"127.0.0.1:1", "127.0.0.2:1", "127.0.0.1:2", "127.0.0.1:1/1/0",
                             "127.0.0.1:1/2/0", "127.0.0.1:1/1/1", "127.0.0.1:1"}) {
        addresses.insert(Address::parse(text));
        hashes.insert(std::hash<Address>{}(Address::parse(text)));
    }
    EXPECT_EQ(addresses.size(), 6U);
    EXPECT_EQ(hashes.size(), 6U);
}

}  // namespace
}  // namespace braid::test
