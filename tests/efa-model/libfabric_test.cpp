// libfabric's own efa provider, which we did not write, moves checked data between two hosts of the model.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>

#include <cstring>

#include "tests/efa-model/nic.hpp"
#include "tests/support/hosts.hpp"

namespace braid::test {
namespace {

constexpr std::size_t largest = 3 << 20;

void check(ssize_t result) {
    if (result < 0) throw std::runtime_error(fi_strerror(static_cast<int>(-result)));
}

/// An endpoint of the efa provider, with one peer and one registered buffer.
class Station {
public:
    explicit Station(Host& host) : memory(2 * largest) {
        setenv("EFA_MODEL_HOST", std::to_string(host.index()).c_str(), 1);
        find_provider();
        fi_av_attr table_attributes{};
        fi_cq_attr queue_attributes{.format = FI_CQ_FORMAT_TAGGED};
        check(fi_fabric(info_->fabric_attr, &fabric_, nullptr));
        check(fi_domain(fabric_, info_, &domain_, nullptr));
        check(fi_av_open(domain_, &table_attributes, &table_, nullptr));
        check(fi_cq_open(domain_, &queue_attributes, &queue_, nullptr));
        check(fi_endpoint(domain_, info_, &endpoint, nullptr));
        check(fi_ep_bind(endpoint, &table_->fid, 0));
        check(fi_ep_bind(endpoint, &queue_->fid, FI_SEND | FI_RECV));
        check(fi_enable(endpoint));
        const auto rights = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
        check(fi_mr_reg(domain_, memory.data(), memory.size(), rights, 0, 0, 0, &region_, nullptr));
        local = fi_mr_desc(region_);

        Name own{.key = fi_mr_key(region_), .memory = reinterpret_cast<std::uintptr_t>(memory.data())};
        std::size_t length = sizeof own.address;
        check(fi_getname(&endpoint->fid, own.address, &length));
        remote = host.exchange(own)[1 - host.index()];
        check(fi_av_insert(table_, remote.address, 1, &peer, 0, nullptr));
        host.while_waiting([this] { fi_cq_read(queue_, nullptr, 0); });
        host.barrier();
    }

    Station(const Station&) = delete;
    Station& operator=(const Station&) = delete;

    ~Station() {
        for (fid* object :
             {&endpoint->fid, &region_->fid, &queue_->fid, &table_->fid, &domain_->fid, &fabric_->fid}) {
            EXPECT_EQ(fi_close(object), 0);
        }
        fi_freeinfo(info_);
    }

    /// Posts, and waits for the completion.
    template <class Post>
    void complete(Post post) {
        ssize_t result = post();
        for (; result == -FI_EAGAIN; result = post()) fi_cq_read(queue_, nullptr, 0);
        check(result);
        fi_cq_tagged_entry entry{};
        while ((result = fi_cq_read(queue_, &entry, 1)) == -FI_EAGAIN) sched_yield();
        check(result);
    }

    struct Name {
        char address[64];
        std::uint64_t key;
        std::uint64_t memory;
    };

    Mapping memory;
    fid_ep* endpoint = nullptr;
    void* local = nullptr;
    fi_addr_t peer = 0;
    Name remote{};

private:
    void find_provider() {
        fi_info* hints = fi_allocinfo();
        hints->caps = FI_TAGGED | FI_RMA;
        hints->ep_attr->type = FI_EP_RDM;
        hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
        hints->fabric_attr->prov_name = strdup("efa");
        const int result = fi_getinfo(FI_VERSION(1, 18), nullptr, nullptr, 0, hints, &info_);
        fi_freeinfo(hints);
        check(result);
    }

    fi_info* info_ = nullptr;
    fid_fabric* fabric_ = nullptr;
    fid_domain* domain_ = nullptr;
    fid_av* table_ = nullptr;
    fid_cq* queue_ = nullptr;
    fid_mr* region_ = nullptr;
};

void trade_messages(Host& host, Station& station) {
    std::uint64_t tag = 0;
    for (const std::size_t size : {0ul, 1ul, 8ul, 4096ul, 8929ul, 65536ul, 500'000ul, largest}) {
        for (int turn = 0; turn < 4; ++turn, ++tag) {
            const auto message = station.memory.bytes().first(size);
            if (turn % 2 == host.index()) {
                fill_pattern(message, tag);
                station.complete([&] {
                    return fi_tsend(station.endpoint, message.data(), size, station.local, station.peer, tag,
                                    nullptr);
                });
            } else {
                station.complete([&] {
                    return fi_trecv(station.endpoint, message.data(), size, station.local, FI_ADDR_UNSPEC,
                                    tag, 0, nullptr);
                });
                ASSERT_TRUE(has_pattern(message, tag)) << size << " bytes";
            }
        }
    }
}

/// Writes to the upper half of the peer's memory, and reads that back into the lower half of its own.
void write_and_read_back(Station& station) {
    const auto own = station.memory.bytes().first(largest);
    const std::uint64_t target = station.remote.memory + largest;
    fill_pattern(own, 77);
    iovec source{own.data(), largest};
    fi_rma_iov place{target, largest, station.remote.key};
    const fi_msg_rma message{&source, &station.local, 1, station.peer, &place, 1};
    station.complete(
        [&] { return fi_writemsg(station.endpoint, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE); });
    fill_pattern(own, 78);
    station.complete([&] { return fi_readmsg(station.endpoint, &message, FI_COMPLETION); });
    EXPECT_TRUE(has_pattern(own, 77));
}

class Libfabric : public ModelTest {
protected:
    static void run(const std::map<std::string, std::string>& variables) {
        ASSERT_GE(fi_version(), FI_VERSION(2, 6));
        run_hosts(2, [&](Host& host) {
            for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
            Station station(host);
            trade_messages(host, station);
            host.barrier();
            write_and_read_back(station);
            host.barrier();
            EXPECT_TRUE(has_pattern(station.memory.bytes().last(largest), 77));
        });
        EXPECT_GT(counter("srd_sends"), 32u);
    }
};

TEST_F(Libfabric, WithItsOwnRingsAndRdma) {
    run({});
    EXPECT_GT(counter("posts_direct"), 0u);
    EXPECT_EQ(counter("posts_by_libefa"), 0u);
    EXPECT_GE(counter("rdma_read_bytes"), 2 * largest);
    EXPECT_EQ(counter("rdma_write_bytes"), 2 * largest);
}

TEST_F(Libfabric, ThroughLibefa) {
    run({{"FI_EFA_USE_DATA_PATH_DIRECT", "0"}});
    EXPECT_GT(counter("posts_by_libefa"), 0u);
    EXPECT_EQ(counter("posts_direct"), 0u);
}

TEST_F(Libfabric, OnAHostileFabric) {
    run({{"EFA_MODEL_SEED", "1"}, {"EFA_MODEL_FAULTS", "hostile,rnr=400"}});
    EXPECT_GT(counter("reordered"), 0u);
    EXPECT_GT(counter("rnr_errors"), 0u);
}

TEST_F(Libfabric, OnAHostWithThirtyTwoDevicesAndWideDescriptors) {
    run({{"EFA_MODEL_DEVICES", "32"},
         {"EFA_MODEL_NODES", "2"},
         {"EFA_MODEL_GENERATION", "2"},
         {"EFA_MODEL_CAPS", "wide-wqe"}});
    EXPECT_EQ(counter("rdma_write_bytes"), 2 * largest);
}

TEST_F(Libfabric, OnAFirstGenerationDevice) {
    run({{"EFA_MODEL_CAPS", "sub-cqs,no-read,no-write,no-wide-wqe"}});
    EXPECT_EQ(counter("rdma_reads") + counter("rdma_writes"), 0u);
    EXPECT_GT(counter("send_bytes"), 8 * largest);
}

}  // namespace
}  // namespace braid::test
