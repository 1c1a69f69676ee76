// Each rule that the model enforces is broken once, and must be reported once. The rings are written byte by
// byte, through efadv_query_qp_wqs, which needs a newer libefa than Debian's.
#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <utility>

#include "tests/efa-model/nic.hpp"
#include "tests/support/log.hpp"

namespace braid::test {
namespace {

/// efadv_wq_attr.
struct Ring {
    std::uint64_t mask;
    std::uint8_t* entries;
    std::uint32_t entry_size;
    std::uint32_t size;
    std::uint32_t* doorbell;
    std::uint32_t batch;
    std::uint32_t capabilities;

    void announce(std::uint32_t position) const { std::atomic_ref(*doorbell).store(position); }
};

// Where a send descriptor keeps its fields.
constexpr std::size_t operation_at = 2, control_at = 3, target_at = 4, count_at = 6, handle_at = 12;
constexpr std::size_t queue_key_at = 16, reserved_at = 20, data_at = 32;
constexpr std::uint8_t inline_send = 0xa0, send_from_buffers = 0x80, read_to_buffer = 0x81;
constexpr std::uint8_t first_last_completion = 0x1c;

class Breaches : public ModelTest {
protected:
    void open(NicOptions options = {}) {
        options.depth = 32;
        nic.emplace(options);
        self = nic->meet(nic->card());
        using Query = int (*)(ibv_qp*, Ring*, Ring*, std::uint32_t);
        const auto query = reinterpret_cast<Query>(dlsym(RTLD_DEFAULT, "efadv_query_qp_wqs"));
        if (!query || query(nic->queue_pair, &sends, &receives, sizeof(Ring)) != 0) {
            throw std::runtime_error("this needs rdma-core 59 or later");
        }
    }

    template <class T>
    void set(std::size_t offset, T value, std::uint32_t slot = 0) const {
        std::memcpy(sends.entries + slot * sends.entry_size + offset, &value, sizeof value);
    }

    /// A valid, empty send to itself.
    void write_send(std::uint32_t slot = 0) const {
        set(operation_at, inline_send, slot);
        set(control_at, first_last_completion, slot);
        set<std::uint16_t>(target_at, self.queue_pair, slot);
        set(queue_key_at, self.queue_key, slot);
    }

    /// Announces the descriptor in the first slot.
    void expect_rejected(const char* kind) {
        sends.announce(1);
        expect_breach(kind);
    }

    std::optional<Nic> nic;
    Peer self{};
    Ring sends{};
    Ring receives{};
};

TEST_F(Breaches, NoneInAValidDescriptorWhichIsCountedAsDirectAndDumped) {
    const int dump = memfd_create("dump", MFD_CLOEXEC);
    const std::string path = "/proc/self/fd/" + std::to_string(dump);
    open({.host = 3, .settings = {{"DUMP", path}}});
    nic->receive({nic->slice(0, 8)});
    write_send();
    sends.announce(1);
    EXPECT_EQ(nic->outcome(), 0u);

    std::ifstream lines(path);
    std::string line;
    std::getline(lines, line);
    EXPECT_EQ(line, "send 3 0 0000a01c" + std::string(24, '0') + "67452301" + std::string(88, '0'));
    std::getline(lines, line);
    EXPECT_TRUE(line.starts_with("receive 3 0 ") && line.size() == 12 + 32) << line;
    EXPECT_EQ(counter("posts_direct"), 1u);
    EXPECT_EQ(counter("posts_by_libefa"), 0u);
    close(dump);
}

TEST_F(Breaches, TooLongABatchAndTheMessageSaysSo) {
    open();
    for (std::uint32_t slot = 0; slot <= sends.batch; ++slot) write_send(slot);
    const LogCapture log;
    sends.announce(sends.batch + 1);
    expect_breach("breach_batch");
    EXPECT_EQ(log.text(),
              "efa-model: breach_batch on host 0, QP 0: 17 descriptors were written between doorbells; "
              "the limit is 16\n");
}

TEST_F(Breaches, NoneInTheLongestBatch) {
    open();
    for (std::uint32_t slot = 0; slot < sends.batch; ++slot) write_send(slot);
    sends.announce(sends.batch);
    await_counter("posts_direct", sends.batch);
}

TEST_F(Breaches, OneDoorbellForTheWholeRing) {
    open({.settings = {{"LIMITS", "batch=0"}}});
    for (std::uint32_t slot = 0; slot < sends.size; ++slot) write_send(slot);
    sends.announce(sends.size);
    expect_breach("breach_batch");
}

TEST_F(Breaches, MoreSendsThanTheQueueHolds) {
    open();
    // With no receive posted, none of these completes.
    for (std::uint32_t slot = 0; slot < sends.size; ++slot) nic->send(self, {});
    await_counter("posts_by_libefa", sends.size);
    sends.announce(sends.size + 1);
    expect_breach("breach_send_overflow");
}

TEST_F(Breaches, MoreReceivesThanTheRingHolds) {
    open();
    receives.announce(receives.size + 1);
    nic->send(self, {});
    expect_breach("breach_receive_overflow");
}

TEST_F(Breaches, MoreCompletionsThanTheQueueHolds) {
    open({.completions = 4});
    for (int i = 0; i < 4; ++i) nic->read(self, nic->slice(0, 8));
    await_counter("rdma_reads", 4);
    nic->next();
    nic->read(self, nic->slice(0, 8));
    await_counter("rdma_reads", 5);
    EXPECT_EQ(counter("breaches"), 0u);
    nic->read(self, nic->slice(0, 8));
    expect_breach("breach_completion_overrun");
}

TEST_F(Breaches, ADoorbellBeforeItsDescriptor) {
    open();
    expect_rejected("breach_phase");
}

TEST_F(Breaches, TheWrongPhase) {
    open();
    write_send();
    set<std::uint8_t>(control_at, first_last_completion | 1);
    expect_rejected("breach_phase");
}

TEST_F(Breaches, AnUnsignalledSend) {
    open();
    write_send();
    set<std::uint8_t>(control_at, first_last_completion & ~0x10);
    expect_rejected("breach_descriptor");
}

TEST_F(Breaches, AReservedBit) {
    open();
    write_send();
    set<std::uint8_t>(reserved_at, 1);
    expect_rejected("breach_descriptor");
}

TEST_F(Breaches, AReceiveWithNoFirstBit) {
    open();
    receives.announce(1);
    nic->send(self, {});
    expect_breach("breach_descriptor");
}

TEST_F(Breaches, RdmaOverUd) {
    open({.datagram = true});
    write_send();
    set(operation_at, read_to_buffer);
    expect_rejected("breach_operation");
}

TEST_F(Breaches, RdmaWithoutTheCapability) {
    open({.settings = {{"CAPS", "no-read"}}});
    write_send();
    set(operation_at, read_to_buffer);
    expect_rejected("breach_operation");
}

TEST_F(Breaches, TooManyInlineBytes) {
    open();
    write_send();
    set<std::uint16_t>(count_at, 33);
    expect_rejected("breach_length");
}

TEST_F(Breaches, TooManyBuffers) {
    open();
    write_send();
    set(operation_at, send_from_buffers);
    set<std::uint16_t>(count_at, 3);
    expect_rejected("breach_length");
}

TEST_F(Breaches, RdmaLengthsThatDiffer) {
    open();
    write_send();
    set(operation_at, read_to_buffer);
    set<std::uint32_t>(data_at, 8);
    expect_rejected("breach_length");
}

TEST_F(Breaches, TooLongAMessage) {
    open();
    nic->send(self, {nic->slice(0, 8929)});
    EXPECT_EQ(nic->outcome(), bad_length);
    expect_breach("breach_length");
}

TEST_F(Breaches, TooLongARead) {
    open({.settings = {{"LIMITS", "rdma=4096"}}});
    nic->read(self, nic->slice(0, 4097));
    EXPECT_EQ(nic->outcome(), bad_length);
    expect_breach("breach_length");
}

TEST_F(Breaches, AnUnknownAddressHandle) {
    open();
    write_send();
    set<std::uint16_t>(handle_at, 0xffff);
    expect_rejected("breach_address_handle");
}

TEST_F(Breaches, ASendFromOutsideItsRegion) {
    open();
    nic->send(self, {nic->slice(nic->memory.size() - 7, 8)});
    EXPECT_EQ(nic->outcome(), bad_local_key);
    expect_breach("breach_local_key");
}

TEST_F(Breaches, AReceiveIntoARegionThatIsGone) {
    open();
    nic->receive({nic->slice(0, 8)});
    ibv_dereg_mr(std::exchange(nic->region, nullptr));
    nic->send(self, {});
    EXPECT_EQ(nic->outcome(), bad_local_key);
    EXPECT_EQ(nic->outcome(), aborted);
    expect_breach("breach_local_key");
}

TEST_F(Breaches, DeregisteringUnderASend) {
    open();
    const Nic receiver({.host = 1});
    nic->send(nic->meet(receiver.card()), {nic->slice(0, 8)});
    ibv_dereg_mr(std::exchange(nic->region, nullptr));
    receiver.receive({receiver.slice(0, 8)});
    EXPECT_EQ(nic->outcome(), bad_local_key);
    expect_breach("breach_local_key");
}

TEST_F(Breaches, RegisteredMemoryThatIsNoLongerMapped) {
    open();
    ASSERT_EQ(mprotect(nic->memory.data(), 4096, PROT_NONE), 0);
    nic->read(self, nic->slice(4096, 8));
    EXPECT_EQ(nic->outcome(), aborted);
    expect_breach("breach_memory");
}

TEST_F(Breaches, ASendBeforeTheQueuePairIsReady) {
    open();
    nic->enter(IBV_QPS_RESET);
    nic->enter(IBV_QPS_INIT);
    write_send();
    expect_rejected("breach_state");
}

}  // namespace
}  // namespace braid::test
