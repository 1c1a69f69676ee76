// Staging copies that the stand-in holds back or fails. The rig must stage everything.
#include <thread>

#include "tests/gpu/hold.hpp"

namespace braid::test {
namespace {

class Copies : public testing::TestWithParam<std::size_t> {
protected:
    static std::size_t size() { return GetParam(); }
};

INSTANTIATE_TEST_SUITE_P(, Copies, testing::Values(small, 20'001, large), testing::PrintToStringParamName());

TEST_P(Copies, AHeldDownloadBlocksNoPollAndNoOtherTraffic) {
    const auto sender = [](Node& node) {
        Registered source(node, Memory::device, size());
        source.fill(1);
        const Hold hold;
        node.post_send(1, source.bytes());
        hold.await_copy(node);
        node.receive_pattern(large, 2, {.from = peer(1)});
        EXPECT_EQ(node.send_pattern(2, large, 3).peer, peer(2));
        node.expect_silence();
        Hold::release();
        node.complete();
        hold.expect_no_blocking_call();
    };
    const auto receiver = [](Node& node) {
        Buffer buffer(size());
        const Buffer message = pattern(large, 2);
        node.post_receive(buffer);
        node.post_send(0, message);
        node.complete(2);
        EXPECT_TRUE(has_pattern(buffer, 1));
    };
    run_nodes({sender, receiver, [](Node& node) { node.receive_pattern(large, 3); }});
}

TEST_P(Copies, AHeldUploadBlocksNoPollAndNoLaterMessage) {
    const auto sender = [](Node& node) {
        const Buffer first = pattern(size(), 1);
        const Buffer second = pattern(large, 2);
        node.post_send(1, first);
        node.post_send(1, second);
        node.complete(2);
    };
    const auto receiver = [](Node& node) {
        const Registered sink(node, Memory::device, size());
        const Hold hold;
        node.post_receive(sink.bytes());
        hold.await_copy(node);
        node.receive_pattern(large, 2);
        node.expect_silence();
        Hold::release();
        node.complete();
        hold.expect_no_blocking_call();
        EXPECT_TRUE(has_pattern(stand_in::host_view(sink.bytes()), 1));
    };
    run_nodes({sender, receiver});
}

TEST_P(Copies, AHostMessageDoesNotOvertakeAHeldOne) {
    const auto sender = [](Node& node) {
        Registered source(node, Memory::device, size());
        const Buffer second = pattern(small, 2);
        source.fill(1);
        greet(node, 1);
        const Hold hold;
        node.post_send(1, source.bytes());
        node.post_send(1, second, {.quiet = true});
        hold.await_copy(node);
        node.expect_silence();
        Hold::release();
        node.complete();
        EXPECT_EQ(node.endpoint.flush(patience()), Status::ok);
    };
    const auto receiver = [](Node& node) {
        greet(node, 0);
        node.receive_pattern(size(), 1);
        node.receive_pattern(small, 2);
    };
    run_nodes({sender, receiver});
}

TEST_P(Copies, AWriteAndItsRemoteDataWaitForTheUpload) {
    const auto initiator = [](Node& node) {
        const Buffer source = pattern(size(), 1);
        node.host.await(1);
        node.post([&] { return node.endpoint.write(peer(1), source, at(0), {.data = 7}); });
        node.host.await(1);
        node.expect_silence();
        node.host.notify(1);
        node.complete();
    };
    const auto target = [](Node& node) {
        const Registered memory(node, Memory::device, size(), exposed);
        const Hold hold;
        node.host.notify(0);
        hold.await_copy(node);
        node.expect_silence();
        node.host.notify(0);
        node.host.await(0);
        Hold::release();
        EXPECT_EQ(node.complete().data, 7U);
        hold.expect_no_blocking_call();
        EXPECT_TRUE(has_pattern(stand_in::host_view(memory.bytes()), 1));
    };
    run_nodes({initiator, target});
}

// If the send succeeded, its bytes must reach the receiver's device.
TEST_P(Copies, ASenderThatEndsWhileTheUploadIsHeldLosesNothing) {
    for (const bool dies : {false, true}) {
        const auto sender = [&](Node& node) {
            const Buffer message = pattern(size(), 1);
            node.host.await(1);
            node.post_send(1, message);
            node.host.await(1);
            // A message that travels at once must not wait for the device. A rendezvous may.
            const bool has_succeeded =
                node.queue.next(size() == large ? 200ms : patience()).status == Status::ok;
            EXPECT_TRUE(has_succeeded || size() == large);
            node.host.tell(1, has_succeeded);
            if (dies) node.host.kill(0);
            node.endpoint.close(0s);
            Host::exit();
        };
        const auto receiver = [](Node& node) {
            set_log_level(LogLevel::error);
            const Registered sink(node, Memory::device, size());
            const Hold hold;
            node.post_receive(sink.bytes(), {.from = peer(0)});
            node.post_receive({}, {.tag = 9, .from = peer(0)});
            node.host.notify(0);
            hold.await_copy(node);
            node.host.notify(0);
            const bool has_succeeded = node.host.hear<bool>(0);
            node.host.await_exit(0);
            Arrival arrival;
            node.until([&] { return node.endpoint.probe({.from = peer(0)}, arrival) != Status::no_message; });
            Hold::release();
            const Completion first = node.next();
            const Completion second = node.next();
            // The message is handed over before its sender's end. After a timeout, the sender may still live.
            if (has_succeeded && first.tagged) {
                EXPECT_EQ(first.status, Status::peer_timed_out);
            }
            const Status status = (first.tagged ? second : first).status;
            if (has_succeeded || status == Status::ok) {
                EXPECT_EQ(status, Status::ok);
                EXPECT_TRUE(has_pattern(stand_in::host_view(sink.bytes()), 1));
            }
        };
        run_nodes({sender, receiver}, {.peer_timeout = short_timeout()});
    }
}

TEST_P(Copies, AReceiveThatIsGivenUpIsNotWrittenAfterwards) {
    for (const bool aborts : {false, true}) {
        const auto sender = [](Node& node) {
            const Buffer message = pattern(size(), 1);
            const Status status = send(node, 1, message);
            EXPECT_TRUE(status == Status::ok || status == Status::peer_cancelled) << status;
        };
        const auto receiver = [&](Node& node) {
            const Registered sink(node, Memory::device, size());
            await_unexpected(node, 1);
            const Hold hold;
            const Deadline deadline = aborts ? Deadline() : scaled(100ms);
            node.post_receive(sink.bytes(), {.deadline = deadline});
            if (aborts) {
                hold.await_copy(node);
                EXPECT_EQ(node.endpoint.abort(nullptr), Status::ok);
            } else {
                node.until([&] { return Clock::now() > deadline.time(); });
            }
            const Status status = await_ending(node).status;
            if (status == Status::ok) {
                EXPECT_TRUE(has_pattern(stand_in::host_view(sink.bytes()), 1));
            } else {
                EXPECT_EQ(status, aborts ? Status::cancelled : Status::expired);
            }
            expect_untouched_from_now(node, sink);
        };
        run_nodes({sender, receiver});
    }
}

TEST_P(Copies, ASendThatIsAbortedInItsDownloadNeverArrives) {
    const auto sender = [](Node& node) {
        Registered source(node, Memory::device, size());
        source.fill(1);
        const Hold hold;
        node.post_send(1, source.bytes(), {.tag = 1});
        hold.await_copy(node);
        EXPECT_EQ(node.endpoint.abort(nullptr), Status::ok);
        EXPECT_EQ(await_ending(node).status, Status::cancelled);
        // A copy that still read it would be a breach.
        source.region.reset();
        source.free();
        Hold::release();
        node.send_pattern(1, small, 2);
    };
    const auto receiver = [](Node& node) {
        Buffer buffer(size());
        Buffer last(small);
        node.post_receive(buffer, {.tag = 1, .context = context(0)});
        node.post_receive(last, {.context = context(1), .quiet = true});
        node.until([&] { return static_cast<bool>(has_pattern(last, 2)); });
        node.endpoint.cancel(context(0));
        const Status status = node.next().status;
        EXPECT_TRUE(status == Status::cancelled || status == Status::peer_cancelled) << status;
        EXPECT_TRUE(is_zero(buffer));
    };
    run_nodes({sender, receiver});
}

/// A close has to wait for the copy, so another thread releases that.
void close_while_held(const std::function<void()>& close) {
    const std::jthread releaser([] {
        std::this_thread::sleep_for(50ms);
        Hold::release();
    });
    close();
}

TEST_P(Copies, NoCopyOutlastsTheCloseOfARegionOrAnEndpoint) {
    for (const bool closes_region : {false, true}) {
        const auto initiator = [](Node& node) {
            const Buffer source = pattern(size(), 1);
            set_log_level(LogLevel::error);
            node.host.await(1);
            const Status status = write(node, source);
            EXPECT_TRUE(status == Status::ok || status == Status::bad_key || is_peer_failure(status))
                << status;
        };
        const auto target = [&](Node& node) {
            Registered memory(node, Memory::device, size(), exposed);
            const Hold hold;
            node.host.notify(0);
            hold.await_copy(node);
            close_while_held([&] {
                if (closes_region) memory.region.reset();
                if (!closes_region) node.endpoint.close(0s);
                expect_untouched_from_now(node, memory);
            });
        };
        run_nodes({initiator, target}, {.peer_timeout = short_timeout()});
    }
}

TEST_P(Copies, ALoneSendLeavesAlthoughItsSenderNeverPollsAgain) {
    const auto sender = [](Node& node) {
        Registered source(node, Memory::device, size());
        source.fill(1);
        greet(node, 1);
        std::this_thread::sleep_for(30ms);  // Lets the progress thread fall asleep.
        const Hold hold;
        node.post_send(1, source.bytes());
        std::this_thread::sleep_for(30ms);
        Hold::release();
        node.host.await(1);
        node.complete();
    };
    const auto receiver = [](Node& node) {
        greet(node, 0);
        node.receive_pattern(size(), 1);
        node.host.notify(0);
    };
    run_nodes({sender, receiver});
}

TEST_P(Copies, AFailedCopyFailsReadsAndWritesAtEitherEnd) {
    for (const int failing : {0, 1}) {
        run_nodes(2, [&](Node& node) {
            Warnings warnings;
            const Registered memory(node, Memory::device, size(), exposed);
            stand_in::fail_copies(node.host.index() == failing);
            node.host.barrier();
            if (node.host.index() == 0) {
                EXPECT_EQ(write(node, memory.bytes()), Status::bad_memory);
                EXPECT_EQ(read(node, memory.bytes()), Status::bad_memory);
            }
            node.host.barrier();
            if (node.host.index() == failing) {
                EXPECT_TRUE(warnings.say_once("CUDA_ERROR"));
            }
            stand_in::fail_copies(false);
            greet(node, 1 - node.host.index());
        });
    }
}

TEST_P(Copies, AFailedUploadFailsTheReceive) {
    const auto sender = [](Node& node) {
        const Buffer message = pattern(size(), 1);
        const Status status = send(node, 1, message);
        EXPECT_TRUE(status == Status::ok || status == Status::bad_memory) << status;
        node.send_pattern(1, small, 2);
    };
    const auto receiver = [](Node& node) {
        Warnings warnings;
        const Registered sink(node, Memory::device, size());
        stand_in::fail_copies(true);
        EXPECT_EQ(receive(node, sink.bytes()), Status::bad_memory);
        EXPECT_TRUE(warnings.say_once("CUDA_ERROR"));
        stand_in::fail_copies(false);
        node.receive_pattern(small, 2);
    };
    run_nodes({sender, receiver});
}

TEST_P(Copies, AFailedDownloadFailsTheSendAndDeliversNothing) {
    const auto sender = [](Node& node) {
        Warnings warnings;
        const Registered source(node, Memory::device, size());
        stand_in::fail_copies(true);
        EXPECT_EQ(send(node, 1, source.bytes(), {.tag = 1}), Status::bad_memory);
        EXPECT_TRUE(warnings.say_once("CUDA_ERROR"));
        stand_in::fail_copies(false);
        node.send_pattern(1, 0, 0);
    };
    const auto receiver = [](Node& node) {
        Buffer buffer(size());
        node.post_receive(buffer, {.tag = 1, .context = context(0)});
        node.post_receive({}, {.context = context(1)});
        // Only a rendezvous has matched before its bytes are read.
        if (size() == large) {
            EXPECT_EQ(collect(node, 2)[0].status, Status::peer_cancelled);
        } else {
            EXPECT_EQ(node.complete().context, context(1));
            EXPECT_EQ(node.endpoint.cancel(context(0)), Status::ok);
            node.next();
        }
    };
    run_nodes({sender, receiver});
}

}  // namespace
}  // namespace braid::test
