// CUDA IPC on shm, when the stand-in refuses it, or holds back or fails its copies.
#include "tests/gpu/hold.hpp"

namespace braid::test {
namespace {

const Scene impatient{.peer_timeout = short_timeout()};

/// Host 0 lends a message, and host 1's copy of it is held. Each then does as it is told.
using Step = std::function<void(Node&, Registered& buffer)>;
void with_a_held_copy(const Step& at_sender, const Step& at_receiver) {
    const auto sender = [&](Node& node) {
        set_log_level(LogLevel::error);
        Registered source(node, Memory::device, large);
        source.fill(1);
        node.post_send(1, source.bytes());
        node.host.await(1);
        at_sender(node, source);
    };
    const auto receiver = [&](Node& node) {
        set_log_level(LogLevel::error);
        Registered sink(node, Memory::device, large);
        const Hold hold;
        node.post_receive(sink.bytes());
        hold.await_copy(node);
        ASSERT_EQ(stand_in::counter("ipc_opens"), 1U);
        node.host.notify(0);
        at_receiver(node, sink);
    };
    run_nodes({sender, receiver}, impatient);
}

TEST(Ipc, AHeldCopyBlocksNoOtherTraffic) {
    const auto sender = [](Node& node, Registered& /*source*/) {
        node.send_pattern(1, large, 2);
        node.expect_silence();
        node.host.notify(1);
        node.complete();
    };
    const auto receiver = [](Node& node, Registered& sink) {
        node.receive_pattern(large, 2);
        node.host.await(0);
        Hold::release();
        node.complete();
        EXPECT_TRUE(has_pattern(stand_in::host_view(sink.bytes()), 1));
    };
    with_a_held_copy(sender, receiver);
}

TEST(Ipc, AnAbortedSendKeepsItsBufferWhileThePeerCopiesIt) {
    const auto sender = [](Node& node, Registered& /*source*/) {
        EXPECT_EQ(node.endpoint.abort(nullptr), Status::ok);
        node.expect_silence();
        node.host.notify(1);
        EXPECT_EQ(node.next().status, Status::cancelled);
    };
    const auto receiver = [](Node& node, Registered& /*sink*/) {
        node.host.await(0);
        Hold::release();
        const Status status = node.next().status;
        EXPECT_TRUE(status == Status::peer_cancelled || status == Status::ok) << status;
    };
    with_a_held_copy(sender, receiver);
}

TEST(Ipc, AnAbortedReceiveIsNotWrittenAfterwards) {
    const auto sender = [](Node& node, Registered& /*source*/) {
        EXPECT_EQ(node.next().status, Status::peer_cancelled);
    };
    const auto receiver = [](Node& node, Registered& sink) {
        EXPECT_EQ(node.endpoint.abort(nullptr), Status::ok);
        EXPECT_EQ(await_ending(node).status, Status::cancelled);
        expect_untouched_from_now(node, sink);
    };
    with_a_held_copy(sender, receiver);
}

TEST(Ipc, AReceiverThatDiesInMidCopyFailsTheSend) {
    const auto sender = [](Node& node, Registered& /*source*/) {
        node.host.kill(1);
        EXPECT_TRUE(is_peer_failure(node.next().status));
    };
    with_a_held_copy(sender, [](Node& node, Registered& /*sink*/) { node.host.await(0); });
}

TEST(Ipc, ASenderThatDiesInMidCopyFailsTheReceive) {
    const auto receiver = [](Node& node, Registered& sink) {
        node.host.await_exit(0);
        EXPECT_TRUE(is_peer_failure(await_ending(node).status));
        expect_untouched_from_now(node, sink);
    };
    with_a_held_copy([](Node& node, Registered& /*source*/) { node.host.kill(0); }, receiver);
}

TEST(Ipc, TheSenderRepeatsACopyThatFailsAtTheReceiver) {
    const auto receiver = [](Node& node, Registered& sink) {
        stand_in::fail_copies(true);
        Hold::release();
        node.complete();
        EXPECT_TRUE(has_pattern(stand_in::host_view(sink.bytes()), 1));
    };
    with_a_held_copy([](Node& node, Registered& /*source*/) { node.complete(); }, receiver);
}

TEST(Ipc, WhereEitherEndLacksItTransfersAreStagedWithAWarning) {
    for (const int lacking : {0, 1}) {
        run_hosts(2, [&](Host& host) {
            if (host.index() == lacking) ::setenv("GPU_MODEL", "gpus=1,ipc=off", 1);
            Warnings warnings;
            Node node(host);
            const Registered memory(node, Memory::device, large);
            for (std::uint64_t round = 0; round < 2; ++round) {
                const Bytes view = stand_in::host_view(memory.bytes());
                if (host.index() == 0) fill_pattern(view, round);
                EXPECT_EQ(host.index() == 0 ? send(node, 1, memory.bytes()) : receive(node, memory.bytes()),
                          Status::ok);
                EXPECT_TRUE(has_pattern(view, round));
            }
            EXPECT_EQ(staged_bytes(node), 2 * large);
            if (host.index() == lacking) {
                EXPECT_TRUE(warnings.say_once("cannot share"));
                EXPECT_TRUE(warnings.say_once("no CUDA IPC with"));
            }
            host.barrier();
        });
    }
}

}  // namespace
}  // namespace braid::test
