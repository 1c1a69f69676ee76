#include <dlfcn.h>
#include <netdb.h>

#include <braid/address.hpp>

#include "tests/support/errors.hpp"

namespace {
int look_ups = 0;
}

// In place of the C library's, so that no query leaves the host. It passes on only localhost and numbers.
extern "C" int getaddrinfo(const char* node, const char* service, const addrinfo* hints, addrinfo** found) {
    static const auto real = reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"));
    ++look_ups;
    const std::string_view name = node;
    if (name == "localhost") return real(node, service, hints, found);
    if (name != "6only.test" && name != "both.test") return EAI_NONAME;
    const int error = real("::1", service, hints, found);
    return error == 0 && name == "both.test" ? real("127.0.0.1", service, hints, &(*found)->ai_next) : error;
}

namespace braid::test {
namespace {

TEST(HostNames, StandForTheirAddress) {
    EXPECT_EQ(Address::parse(" LocalHost:7471 "), Address::parse("127.0.0.1:7471"));
    EXPECT_EQ(Address::parse("localhost:7471/ab/cd"), Address::parse("127.0.0.1:7471/ab/cd"));
    EXPECT_EQ(Address::parse("6only.test:7471"), Address::parse("[::1]:7471"));
    EXPECT_EQ(Address::parse("both.test:7471"), Address::parse("127.0.0.1:7471"));
}

TEST(HostNames, APortAloneIsEveryInterface) {
    EXPECT_EQ(Address::parse(":7471"), Address::parse("0.0.0.0:7471"));
}

TEST(HostNames, OneThatIsNotFoundIsNamedWithTheCause) {
    const auto parse = [] { Address::parse("nowhere.test:7471"); };
    EXPECT_TRUE(is_refused(parse, Status::invalid_argument, "'nowhere.test:7471'"));
    EXPECT_TRUE(is_refused(parse, Status::invalid_argument, gai_strerror(EAI_NONAME)));
}

TEST(HostNames, AMistypedAddressIsNeverLookedUp) {
    const int before = look_ups;
    for (const char* text : {"127.1:7471", "127.0.0.256:7471", "0x7f000001:7471", "localhost", "localhost:",
                             "localhost:65536", "localhost:1/2", "local host:1", "shm:1", "::1:7471", ":"})
        EXPECT_TRUE(is_refused([&] { Address::parse(text); }, Status::invalid_argument, "is not an address"))
            << text;
    EXPECT_EQ(look_ups, before);
}

}  // namespace
}  // namespace braid::test
