// Discovery and errors, on the devices of the Soft-RoCE guest.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "driver/rdma.hpp"
#include "driver/selection.hpp"
#include "tests/link/rig.hpp"
#include "tests/support/child.hpp"
#include "tests/support/log.hpp"

namespace braid::driver::rig {
namespace {

using testing::IsSubstring;

constexpr uid_t nobody = 65'534;

/// Root is exempt from the memlock limit and from file modes.
class Unprivileged {
public:
    explicit Unprivileged(rlim_t memlock) {
        limit(memlock);
        EXPECT_EQ(seteuid(nobody), 0);
    }
    Unprivileged(const Unprivileged&) = delete;
    Unprivileged& operator=(const Unprivileged&) = delete;
    ~Unprivileged() {
        EXPECT_EQ(seteuid(0), 0);
        limit(RLIM_INFINITY);
    }

private:
    static void limit(rlim_t bytes) {
        const rlimit locked{bytes, RLIM_INFINITY};
        EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &locked), 0);
    }
};

TEST(Discovery, ChoosesVerbsUnaskedWithARoutableGid) {
    const std::vector<Device> devices = survey(all_drivers(), "");
    const auto rxe1 = std::ranges::find(devices, "verbs:rxe1", &Device::name);
    ASSERT_NE(rxe1, devices.end());
    EXPECT_TRUE(rxe1->usable && rxe1->chosen);
    EXPECT_EQ(rxe1->address, "::ffff:10.78.0.2");
    EXPECT_EQ(rxe1->mtu, 4096U);
    EXPECT_EQ(rxe1->detail,
              "RoCE v2 in software, port 1, GID 1; 4 UD paths; RDMA on up to 256 RC queue pairs");
}

TEST(Discovery, FollowsTheOptions) {
    const Device device = survey(all_drivers(), " Verbs:RXE0 + GID=0 + paths=2 + rc=0").front();
    EXPECT_EQ(device.address, "fe80::ff:fe00:1");
    EXPECT_PRED_FORMAT2(IsSubstring, "2 UD paths; no RDMA: turned off by rc=0", device.detail);
    EXPECT_EQ(open_on(0, "verbs:rxe0+rc=0")->rdma(), nullptr);
}

TEST(Discovery, ASubnetPicksTheDevicesAndTheirGids) {
    const auto chosen = [](const char* list) {
        std::string found;
        for (const Device& device : survey(all_drivers(), list)) {
            if (device.chosen) found += device.name + " " + device.address + ";";
        }
        return found;
    };
    EXPECT_EQ(chosen("verbs:10.78.0.0/16"), "verbs:rxe0 ::ffff:10.78.0.1;verbs:rxe1 ::ffff:10.78.0.2;");
    EXPECT_EQ(chosen("verbs:10.78.0.2/32"), "verbs:rxe1 ::ffff:10.78.0.2;");
    EXPECT_EQ(chosen("verbs:FE80::FF:FE00:1/128"), "verbs:rxe0 fe80::ff:fe00:1;");
    EXPECT_EQ(open_on(0, "verbs:10.78.0.2/32")->traits().device, "verbs:rxe1");
    EXPECT_PRED_FORMAT2(IsSubstring, "verbs:rxe0: it has no GID in 10.9.0.0/16",
                        refusal(Status::device_error, "verbs:10.9.0.0/16"));
    EXPECT_PRED_FORMAT2(IsSubstring, "left out",
                        refusal(Status::invalid_argument, "verbs:10.78.0.0/16+gid=1"));
}

TEST(Errors, AWrongNameOrIndexListsTheChoices) {
    EXPECT_PRED_FORMAT2(IsSubstring, "verbs:rxe0, verbs:rxe1", refusal(Status::device_error, "verbs:mlx5_9"));
    EXPECT_PRED_FORMAT2(IsSubstring, "no port 2; the choices are 1 to 1",
                        refusal(Status::invalid_argument, "verbs:rxe0+port=2"));
    EXPECT_PRED_FORMAT2(IsSubstring, "1 (::ffff:10.78.0.1, RoCE v2)",
                        refusal(Status::invalid_argument, "verbs:rxe0+gid=9"));
    EXPECT_PRED_FORMAT2(IsSubstring, "pkey is 5", refusal(Status::invalid_argument, "verbs:rxe0+pkey=5"));
}

TEST(Errors, ALowMemlockLimit) {
    open_on(0, "verbs:rxe0");  // Loads the provider, which another user may not be able to read.
    for (const rlim_t kibibytes : {0, 64}) {
        const Unprivileged user(kibibytes << 10);
        const std::string text =
            refusal(kibibytes == 0 ? Status::device_error : Status::out_of_memory, "verbs:rxe0");
        EXPECT_PRED_FORMAT2(IsSubstring, "memlock limit is " + std::to_string(kibibytes) + " KiB", text);
        EXPECT_PRED_FORMAT2(IsSubstring, "ulimit -l unlimited", text);
    }
    const Unprivileged user(8 << 20);
    EXPECT_NE(open_on(0, "verbs:rxe0"), nullptr) << "Debian's default limit must do";
}

TEST(Errors, ADeviceNodeThatIsMissingOrForbidden) {
    control("nodes hide");
    const std::string missing = refusal(Status::device_error, "verbs:rxe0");
    control("nodes show");
    EXPECT_PRED_FORMAT2(IsSubstring, "/dev/infiniband/uverbs0 is missing; pass it into the container",
                        missing);

    control("nodes forbid");
    {
        const Unprivileged user(RLIM_INFINITY);
        EXPECT_PRED_FORMAT2(IsSubstring, "read and write access to /dev/infiniband",
                            refusal(Status::device_error, "verbs:rxe0"));
    }
    control("nodes allow");
}

TEST_F(Contract, APortThatIsDownIsNamedAndOpenLinksOutliveIt) {
    control("port 0 down");
    const std::string text = refusal(Status::device_error, "verbs:rxe0");
    send(a, a.route, datagrams(patterns(500, 1000)));
    settle();
    control("port 0 up");
    EXPECT_PRED_FORMAT2(IsSubstring, "port 1 is down; check the cable", text);

    EXPECT_GT(a.counter("ud_restarts"), 0U);
    deliver(a, b, patterns(500, 1000));
    deliver(b, a, patterns(5, 100));
}

TEST_F(Contract, AChangedGidIsNamedOnceForAllLinks) {
    auto second = open_on(0, devices_of(0));
    const std::string log = test::log_of([&] {
        control("address 0 remove");
        Payload bytes(100);
        const auto is_up = [&](Link& link) {
            link.arm();
            return link.rdma()->expose(a.route, {bytes}, Access::read).has_value();
        };
        EXPECT_TRUE(eventually([&] { return !is_up(*a.link) && !is_up(*second); }));
    });
    // While an address handle holds the GID's index, the kernel would give the address another.
    a.link.reset();
    second.reset();
    control("address 0 restore");
    EXPECT_PRED_FORMAT2(IsSubstring, "port 1 no longer has the GID ::ffff:10.78.0.1", log);
    EXPECT_EQ(std::ranges::count(log, '\n'), 1) << log;
}

TEST_F(Contract, AForkedChildThatClosesTheLinkLeavesItsParentAlone) {
    EXPECT_TRUE(test::holds_in_child([&] {
        a.link.reset();
        return true;
    }));
    deliver(a, b, patterns(40, 1000));
    deliver(b, a, patterns(40, 1000));
    EXPECT_EQ(a.counter("ud_restarts"), 0U);
}

}  // namespace
}  // namespace braid::driver::rig
