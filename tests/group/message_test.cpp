// The encoding of the protocol's messages.

#include "group/message.hpp"

#include <gtest/gtest.h>

namespace braid::group::test {
namespace {

Message a_proposal() {
    const Member member{Address::parse("127.0.0.1:1/2/0"), Address::parse("127.0.0.1:3/4/0")};
    return {.kind = Kind::propose,
            .group = 5,
            .from = {member, 6},
            .roster_id = 7,
            .formed = true,
            .subject = 8,
            .number = 9,
            .text = "ten",
            .roster = {{member, 11}, {member, 12}}};
}

TEST(Messages, TheLargestHasTheStatedSize) {
    Message message = a_proposal();
    message.text.assign(2 * Message::max_text_size, 'x');
    message.roster.resize(max_members, message.from);
    EXPECT_EQ(encode(message).size(), Message::max_size);
}

TEST(Messages, OnlyWholeOnesOfThisVersionAreRead) {
    std::vector<std::byte> bytes = encode(a_proposal());
    EXPECT_EQ(decode(bytes), a_proposal());
    for (std::size_t size = 0; size < bytes.size(); ++size) {
        EXPECT_THROW(decode(std::span(bytes).first(size)), Error) << size;
    }
    bytes[0] = std::byte{Message::version + 1};
    EXPECT_THROW(decode(bytes), Error);
}

}  // namespace
}  // namespace braid::group::test
