// Settings, the errors that wrong ones get, and the job key.
#include <cstdlib>
#include <set>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

TEST(Settings, TolerateSpacesAndLetterCase) {
    run_hosts(1, [](Host& host) {
        ::setenv("BRAID_DEVICES", " UDP:lo ", 1);
        ::setenv("BRAID_PROGRESS", " Manual ", 1);
        ::setenv("BRAID_PEER_TIMEOUT_MS", " 1234 ", 1);
        ::setenv("BRAID_JOB_KEY", "Secret", 1);
        ::setenv("BRAID_REGISTRATION_CACHE", " 3 MiB ", 1);
        ::setenv("BRAID_THRESHOLDS", " RDMA = 32K, zero-copy=100, ", 1);
        const Settings settings = Settings::from_environment();
        EXPECT_EQ(settings.registration_cache, 3 * mib);
        EXPECT_EQ(settings.thresholds.rdma, 32 * kib);
        EXPECT_EQ(settings.thresholds.zero_copy, 100U);
        EXPECT_EQ(settings.thresholds.registration, 64 * kib);
        EXPECT_EQ(settings.progress, Progress::manual);
        EXPECT_EQ(settings.peer_timeout, 1234ms);
        EXPECT_EQ(settings.job_key, "Secret");
        const Statistics statistics = Node(host).endpoint.statistics();
        ASSERT_EQ(statistics.links.size(), 1U);
        EXPECT_EQ(statistics.links[0].device, "udp:lo");
    });
}

TEST(Settings, AFieldThatIsLeftOutTakesItsVariable) {
    run_hosts(1, [](Host& host) {
        ::setenv("BRAID_DEVICES", "shm", 1);
        ::setenv("BRAID_PROGRESS", "manual", 1);
        ::setenv("BRAID_PEER_TIMEOUT_MS", "1234", 1);
        ::setenv("BRAID_JOB_KEY", "secret", 1);
        const Settings settings{.threading = Threading::safe};
        EXPECT_EQ(settings.progress, Progress::manual);
        EXPECT_EQ(settings.peer_timeout, 1234ms);
        EXPECT_EQ(settings.job_key, "secret");
        EXPECT_EQ(Node(host, {}, Domain(settings)).endpoint.statistics().links.at(0).device, "shm");

        const Settings own{.peer_timeout = 5s, .job_key = ""};
        EXPECT_EQ(own.peer_timeout, 5s);
        EXPECT_EQ(own.job_key, "");
        EXPECT_EQ(own.devices, "shm");
    });
}

TEST(Settings, AWrongValueIsNamedWithTheValidChoices) {
    struct Mistake {
        const char* variable;
        const char* value;
        const char* remedy;
    };
    static constexpr Mistake mistakes[] = {{"BRAID_PROGRESS", "sometimes", "manual"},
                                           {"BRAID_PEER_TIMEOUT_MS", "soon", "millisecond"},
                                           {"BRAID_PEER_TIMEOUT_MS", "-5", "millisecond"},
                                           {"BRAID_PEER_TIMEOUT_MS", "30 parsecs", "millisecond"},
                                           {"BRAID_PEER_TIMEOUT_MS", "99999999999999999999", "millisecond"},
                                           {"BRAID_REGISTRATION_CACHE", "lots", "512m"},
                                           {"BRAID_REGISTRATION_CACHE", "99999999999t", "512m"},
                                           {"BRAID_THRESHOLDS", "rdma", "zero-copy=4k"},
                                           {"BRAID_THRESHOLDS", "eager=4k", "registration"},
                                           {"BRAID_DEVICES", "pigeon", "udp"},
                                           {"BRAID_DEVICES", "udp:nowhere0", "udp:lo"}};
    for (const Mistake& mistake : mistakes) {
        run_hosts(1, [&](Host&) {
            ::setenv(mistake.variable, mistake.value, 1);
            const Error error = error_of([] { Domain(); });
            EXPECT_TRUE(mentions(error, mistake.variable));
            EXPECT_TRUE(mentions(error, mistake.value));
            EXPECT_TRUE(mentions(error, mistake.remedy));
        });
    }
}

TEST(Settings, ALongTimeoutDoesNotOverflow) {
    const auto role = [](Node& node) {
        greet(node, 1 - node.host.index());
        const Scene negative{.peer_timeout = -1ms};
        EXPECT_TRUE(mentions(error_of([&] { negative.domain(); }), "peer_timeout"));
    };
    run_nodes(2, role, {.peer_timeout = std::chrono::years(30)});
    run_nodes(2, role, {.peer_timeout = std::chrono::milliseconds::max()});
}

TEST(Settings, TheDevicesListedAsChosenAreTheOnesOpened) {
    run_nodes(1, [](Node& node) {
        std::set<std::string> chosen;
        std::set<std::string> opened;
        for (const Device& device : list_devices()) {
            if (device.chosen) chosen.insert(device.name);
            EXPECT_TRUE(device.chosen || !device.reason.empty()) << device.name;
        }
        for (const LinkStatistics& link : node.endpoint.statistics().links) opened.insert(link.device);
        EXPECT_EQ(chosen, opened);
    });
}

TEST(Settings, AnEndpointRefusesPartsOfAnotherDomainAndNoDepth) {
    run_nodes(1, [](Node& node) {
        Domain other;
        CompletionQueue queue(other);
        Counter counter(other);
        const auto status_with = [&](CompletionQueue& main_queue, const EndpointOptions& options) {
            return error_of([&] { Endpoint(node.table, main_queue, options); }).status();
        };
        EXPECT_EQ(status_with(queue, {}), Status::invalid_argument);
        EXPECT_EQ(status_with(node.queue, {.receive_queue = &queue}), Status::invalid_argument);
        EXPECT_EQ(status_with(node.queue, {.counters = {.read = &counter}}), Status::invalid_argument);
        EXPECT_EQ(status_with(node.queue, {.transmit_depth = 0}), Status::invalid_argument);
    });
}

TEST(Settings, EveryStatusHasItsOwnDescription) {
    std::set<std::string> texts;
    constexpr int count = static_cast<int>(Status::peer_cancelled) + 1;
    for (int status = 0; status < count; ++status) texts.insert(describe(static_cast<Status>(status)));
    texts.insert(describe(static_cast<Status>(255)));
    EXPECT_EQ(texts.size(), count + 1U);
}

TEST(JobKey, OnlyItsHoldersAreHeard) {
    const auto server = [](Host& host) {
        ::setenv("BRAID_JOB_KEY", "ours", 1);
        Node node(host);
        Buffer memory(small);
        const MemoryRegion region = expose(node.domain, memory);
        host.barrier();
        host.barrier();
        node.receive_pattern(large, 1);
        EXPECT_FALSE(node.endpoint.peek({}));
        EXPECT_TRUE(is_zero(memory));
    };
    const auto member = [](Host& host) {
        ::setenv("BRAID_JOB_KEY", "overridden", 1);
        Node node(host, {.job_key = "ours"});
        host.barrier();
        host.barrier();
        node.send_pattern(0, large, 1);
    };
    const auto stranger_with = [](const char* key) {
        return [key](Host& host) {
            Node node(host, {.job_key = key}, Scene{.peer_timeout = 10 * short_timeout()}.domain());
            const Buffer source = pattern(small, 2);
            host.barrier();
            // Different jobs share no memory, so with shm alone no link can report the key mismatch.
            const bool shm_alone = Settings::from_environment().devices == "shm";
            const Status refusal = shm_alone ? Status::unreachable : Status::job_key_mismatch;
            EXPECT_EQ(outcome(node.queue, node.endpoint.send(peer(0), source)), refusal);
            EXPECT_EQ(outcome(node.queue, node.endpoint.write(peer(0), source, at(0))), refusal);
            host.barrier();
        };
    };
    run_hosts({server, member, stranger_with("theirs"), stranger_with("")});
}

}  // namespace
}  // namespace braid::test
