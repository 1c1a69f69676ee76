// Braid leaks nothing in the process that uses it, and does not disturb that process.
#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <set>

#include "tests/endpoint/scene.hpp"

namespace braid::test {
namespace {

void swap_messages(Node& node, std::size_t size) {
    const Buffer message = pattern(size, 1);
    Buffer buffer(size);
    node.post_receive(buffer);
    node.post_send(1 - node.host.index(), message);
    node.complete(2);
    EXPECT_TRUE(has_pattern(buffer, 1));
}

std::string signals_and_affinity() {
    std::string state;
    for (int number = 1; number < SIGSYS; ++number) {
        struct sigaction action{};
        ::sigaction(number, nullptr, &action);
        state += action.sa_handler == SIG_DFL ? '-' : action.sa_handler == SIG_IGN ? 'i' : 'h';
    }
    std::ifstream status("/proc/thread-self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("SigBlk") || line.starts_with("Cpus_allowed")) state += "\n" + line;
    }
    return state;
}

TEST(Guest, LeavesSignalsAndAffinityAlone) {
    run_hosts(2, [](Host& host) {
        const std::string before = signals_and_affinity();
        Node node(host);
        swap_messages(node, large);
        EXPECT_EQ(signals_and_affinity(), before);
    });
}

std::set<int> open_descriptors() {
    std::set<int> descriptors;
    DIR* folder = ::opendir("/proc/self/fd");
    while (const dirent* entry = ::readdir(folder)) {
        if (entry->d_name[0] != '.') descriptors.insert(std::stoi(entry->d_name));
    }
    descriptors.erase(::dirfd(folder));
    ::closedir(folder);
    return descriptors;
}

TEST(Guest, DescriptorsDoNotLeakAcrossExecOrPastClose) {
    run_hosts(2, [](Host& host) {
        const std::set<int> inherited = open_descriptors();
        const auto live_once = [&] {
            Node node(host);
            node.queue.descriptor();
            swap_messages(node, large);
            for (const int descriptor : open_descriptors()) {
                const bool survives_exec = ::fcntl(descriptor, F_GETFD) == 0;
                EXPECT_TRUE(!survives_exec || inherited.contains(descriptor)) << descriptor;
            }
            host.barrier();
        };
        live_once();  // What a process opens once, it may keep.
        const std::size_t kept = open_descriptors().size();
        live_once();
        live_once();
        EXPECT_LE(open_descriptors().size(), kept);
    });
}

TEST(Guest, LoadsNoDpdkUnlessAsked) {
    run_nodes(1, [](Node&) {
        bool loaded = false;
        std::ifstream maps("/proc/self/maps");
        for (std::string line; std::getline(maps, line);) loaded |= line.find("librte_") != std::string::npos;
        EXPECT_EQ(loaded, Settings::from_environment().devices.find("dpdk") != std::string::npos);
    });
}

void in_child(const std::function<void()>& body) {
    const pid_t child = ::fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
        ::alarm(std::chrono::ceil<std::chrono::seconds>(patience()).count());
        body();
        Host::exit();
    }
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
}

TEST(Guest, AfterForkTheChildsCopiesAreInert) {
    for (const Threading threading : {Threading::single, Threading::safe}) {
        run_hosts(2, [&](Host& host) {
            const int other = 1 - host.index();
            std::optional<Node> node(std::in_place, host, EndpointOptions(),
                                     Scene{.threading = threading}.domain());
            swap_messages(*node, small);
            const Buffer message = pattern(large, 2);
            Buffer buffer(large);
            node->post_receive(buffer, {.from = peer(other)});
            node->post_send(other, message);
            in_child([&] {
                EXPECT_EQ(node->endpoint.send(peer(other), ConstBytes()), Status::closed);
                EXPECT_EQ(node->endpoint.receive(Bytes()), Status::closed);
                EXPECT_EQ(node->endpoint.flush(1ms), Status::closed);
                node->domain.poll();
                node->queue.wait(1ms);
                node.reset();
            });
            node->complete(2);
            EXPECT_TRUE(has_pattern(buffer, 2));
            swap_messages(*node, large);
        });
    }
}

TEST(Guest, AChildOfForkCanOpenItsOwnDomainWithAProgressThread) {
    run_nodes(1, [](Node& parent) {
        in_child([&] {
            // Only udp is sure to open again: DPDK, for one, starts once in a process and its children.
            const Settings settings{.devices = "udp:lo"};
            Node first(parent.host, {}, Domain(settings));
            Node second(parent.host, {}, Domain(settings));
            ASSERT_EQ(first.table.insert(second.endpoint.address()), peer(1));
            first.send_pattern(1, small, 1, {.level = Level::delivery});
            second.receive_pattern(small, 1);
        });
    });
}

TEST(Guest, NewPagesAtAnOldAddressAreTheOnesUsed) {
    run_nodes(2, [](Node& node) {
        const Mapping buffer(2 * mib);
        for (std::uint64_t round = 0; round < 3; ++round) {
            const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
            ASSERT_EQ(::mmap(buffer.data(), buffer.size(), PROT_READ | PROT_WRITE, flags, -1, 0),
                      buffer.data());
            if (node.host.index() == 0) {
                fill_pattern(buffer, round);
                node.post_send(1, buffer);
            } else {
                node.post_receive(buffer);
            }
            node.complete();
            EXPECT_TRUE(has_pattern(buffer, round));
        }
    });
}

TEST(Guest, ReadOnlyPagesCanBeSent) {
    const auto sender = [](Node& node) {
        const Mapping message(large);
        fill_pattern(message, 1);
        ASSERT_EQ(::mprotect(message.data(), message.size(), PROT_READ), 0);
        node.post_send(1, message);
        node.complete();
    };
    run_nodes({sender, [](Node& node) { node.receive_pattern(large, 1); }});
}

std::size_t heap_in_use() {
    const struct mallinfo2 heap = ::mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

TEST(Guest, APeerNeverContactedCostsAtMost96Bytes) {
    run_nodes(1, [](Node& node) {
        constexpr std::size_t count = 50'000;
        const std::size_t before = heap_in_use();
        for (std::size_t i = 1; i <= count; ++i)
            node.table.insert(Address::parse("127.0.0.1:" + std::to_string(i)));
        node.domain.poll();
        EXPECT_LE(heap_in_use(), before + 96 * count);
        EXPECT_EQ(node.endpoint.statistics().peers, 0U);
    });
}

TEST(Guest, SteadyTrafficDoesNotGrowTheHeap) {
    run_nodes(2, [](Node& node) {
        const auto run = [&] {
            for (std::size_t round = 0; round < 300; ++round) swap_messages(node, assorted_sizes[round % 4]);
        };
        run();
        // A pool may still grow once, when a loss deepens a queue. A leak would show in every run.
        bool steady = false;
        for (int attempt = 0; attempt < 5 && !steady; ++attempt) {
            const std::size_t before = heap_in_use();
            run();
            const std::vector<bool> verdicts = node.host.exchange(heap_in_use() <= before + 2 * kib);
            steady = verdicts[0] && verdicts[1];
        }
        EXPECT_TRUE(steady);
    });
}

}  // namespace
}  // namespace braid::test
