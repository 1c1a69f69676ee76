// A plain verbs program's view of the model. Nothing here knows the model's insides.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tests/support/pattern.hpp"

namespace braid::test {

/// EFA's vendor errors, as rdma-core's efa_io_defs.h numbers them.
enum VendorError : std::uint32_t {
    bad_address_handle = 4,
    bad_local_key = 5,
    bad_length = 6,
    bad_remote_key = 7,
    aborted = 8,
    bad_queue_pair = 9,
    not_ready = 10,
    receive_too_short = 11,
    unresponsive = 13,
    unknown_peer = 14,
    unreachable = 15,
    feature_mismatch = 18,
};

struct NicOptions {
    int host = 0;
    /// By the name after EFA_MODEL_. They are set only while the device is opened.
    std::map<std::string, std::string> settings{};
    const char* device = "efa_0";
    bool datagram = false;
    std::uint8_t rnr_retry = 7;
    std::uint32_t depth = 64;
    int completions = 256;
    bool channel = false;
    std::uint32_t inline_size = 32;
    std::uint32_t queue_pair_flags = 0;
    std::size_t memory = 1 << 20;
};

/// What a peer needs to know about a queue pair and its memory.
struct Card {
    ibv_gid gid;
    std::uint32_t queue_pair;
    std::uint32_t queue_key;
    std::uint32_t remote_key;
    std::uint64_t address;
};

struct Peer : Card {
    ibv_ah* handle;
};

/// One open device with a queue pair that is ready to send, and registered memory. Failures throw.
class Nic {
public:
    explicit Nic(const NicOptions& options = {});
    Nic(const Nic&) = delete;
    Nic& operator=(const Nic&) = delete;
    ~Nic();

    Card card() const;
    Peer meet(const Card& card);
    /// Null, with errno, if the device refuses.
    ibv_ah* create_handle(const ibv_gid& gid) const;
    void forget(const Peer& peer);

    std::span<std::byte> bytes(std::size_t offset, std::size_t length) const;
    ibv_sge slice(std::size_t offset, std::size_t length) const;

    void receive(std::vector<ibv_sge> parts, std::uint64_t id = 0) const;
    void send(const Peer& to, std::vector<ibv_sge> parts, std::uint64_t id = 0) const;
    void read(const Peer& from, ibv_sge sink, std::uint64_t offset = 0) const;
    void write(const Peer& to, ibv_sge source, std::uint64_t offset = 0,
               std::optional<std::uint32_t> immediate = {}) const;
    /// For operations that the calls above cannot express: start(), then ibv_wr_*, then finish().
    ibv_qp_ex* start(std::uint64_t id = 0) const;
    void finish(const Peer& to) const;

    /// Waits for one completion.
    ibv_wc next() const;
    /// The next completion's vendor error: 0 is success.
    std::uint32_t outcome() const { return next().vendor_err; }
    bool has_completion() const;
    void enter(ibv_qp_state state) const;

    Mapping memory;
    ibv_context* context = nullptr;
    ibv_pd* domain = nullptr;
    ibv_comp_channel* channel = nullptr;
    ibv_cq* queue = nullptr;
    ibv_qp* queue_pair = nullptr;
    ibv_mr* region = nullptr;

private:
    void create_queue_pair();

    const NicOptions options_;
    std::vector<ibv_ah*> handles_;
};

/// Null if there is no such device. Settings are as in NicOptions.
ibv_context* open_device(const NicOptions& options);

/// Gives each test a fabric and counters of its own, and fails it on a breach that it did not expect.
class ModelTest : public testing::Test {
protected:
    ModelTest();
    ~ModelTest() override;

    static std::uint64_t counter(const char* name);
    /// Waits until the counter has reached the value.
    static void await_counter(const char* name, std::uint64_t value = 1);
    /// Waits for one breach of this kind.
    void expect_breach(const char* kind);

private:
    std::uint64_t (*raw_counter_)(const char*);  ///< For the destructor, since it throws nothing.
    int counters_;
    std::uint64_t expected_breaches_ = 0;
};

}  // namespace braid::test
