// Regions of dmabufs.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/efa-model/nic.hpp"
#include "tests/gpu-model/cuda.hpp"

namespace braid::test {
namespace {

using cuda::mib;
using Dmabufs = ModelTest;
using Gpus = ModelTest;
// libefa 44 cannot write, so this suite runs only on the newest.
using Writes = ModelTest;

constexpr int all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
constexpr std::uint64_t iova = std::uint64_t{1} << 50;
/// A page of any host.
constexpr std::size_t page = 65536;

using Region = std::unique_ptr<ibv_mr, int (*)(ibv_mr*)>;

Region register_dmabuf(const Nic& nic, int fd, std::uint64_t offset, std::size_t length) {
    return {ibv_reg_dmabuf_mr(nic.domain, offset, length, iova + offset % page, fd, all_rights),
            ibv_dereg_mr};
}

Card card_for(const Nic& nic, const Region& region) {
    Card card = nic.card();
    card.remote_key = region->rkey;
    card.address = iova;
    return card;
}

/// Another vendor's device memory: a file that is mapped nowhere.
struct MemoryFile {
    explicit MemoryFile(std::size_t size) { EXPECT_EQ(ftruncate(fd, size), 0); }
    ~MemoryFile() { close(fd); }

    void put(off_t offset, const Buffer& bytes) const {
        EXPECT_EQ(pwrite(fd, bytes.data(), bytes.size(), offset), std::ssize(bytes));
    }
    Buffer get(off_t offset, std::size_t size) const {
        Buffer bytes(size);
        EXPECT_EQ(pread(fd, bytes.data(), size, offset), std::ssize(bytes));
        return bytes;
    }

    const int fd = memfd_create("dmabuf", MFD_CLOEXEC);
};

TEST_F(Dmabufs, CarryMessagesAfterTheirDescriptorIsClosed) {
    Nic nic;
    const Peer self = nic.meet(nic.card());
    const MemoryFile file(mib);
    const int fd = dup(file.fd);
    const Region region = register_dmabuf(nic, fd, page + 100, 8000);
    ASSERT_TRUE(region);
    close(fd);

    file.put(page + 100, pattern(1000, 1));
    fill_pattern(nic.bytes(0, 24), 1, 1000);
    nic.receive({{iova + 5000, 1024, region->lkey}});
    nic.send(self, {{iova + 100, 1000, region->lkey}, nic.slice(0, 24)});
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_TRUE(has_pattern(file.get(page + 5000, 1024), 1));
    EXPECT_EQ(counter("device_bytes"), 1024u);
    EXPECT_EQ(counter("dmabuf_registrations"), 1u);

    nic.read(self, nic.slice(0, 8), 100);
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_EQ(counter("device_bytes"), 1024u) << "host memory does not count";
}

TEST_F(Dmabufs, AreReadAndWrittenByAnotherProcess) {
    for (const char* pin : {"0", "1048576"}) {
        run_hosts(2, [&](Host& host) {
            Nic nic({.host = host.index(), .settings = {{"PIN", pin}}});
            const MemoryFile file(2 * mib);
            const Region region = register_dmabuf(nic, file.fd, 0, 2 * mib);
            ASSERT_TRUE(region);
            file.put(0, pattern(mib, host.index()));
            nic.receive({{iova + mib, 1000, region->lkey}});
            const Peer peer = nic.meet(host.exchange(card_for(nic, region))[1 - host.index()]);
            host.barrier();
            if (host.index() == 1) {
                host.await(0);
                EXPECT_TRUE(has_pattern(file.get(mib, 1000), 0));
                return;
            }
            nic.read(peer, nic.slice(0, mib));
            EXPECT_EQ(nic.outcome(), 0u);
            EXPECT_TRUE(has_pattern(nic.bytes(0, mib), 1));
            nic.read(peer, {iova + mib, mib, region->lkey});
            EXPECT_EQ(nic.outcome(), 0u);
            EXPECT_TRUE(has_pattern(file.get(mib, mib), 1));
            nic.send(peer, {{iova, 1000, region->lkey}});
            EXPECT_EQ(nic.outcome(), 0u);
            nic.read(peer, nic.slice(0, 2), 2 * mib - 1);
            EXPECT_EQ(nic.outcome(), bad_remote_key);
            host.notify(1);
        });
    }
    EXPECT_EQ(counter("device_bytes"), 2 * (2 * mib + 1000));
}

TEST_F(Writes, ReachADmabuf) {
    Nic nic;
    const MemoryFile file(mib);
    const Region region = register_dmabuf(nic, file.fd, 0, mib);
    fill_pattern(nic.bytes(0, mib - 1), 1);
    nic.write(nic.meet(card_for(nic, region)), nic.slice(0, mib - 1), 1);
    EXPECT_EQ(nic.outcome(), 0u);
    EXPECT_TRUE(has_pattern(file.get(1, mib - 1), 1));
}

TEST_F(Dmabufs, OfAKilledProcessFailWithNoBreach) {
    run_hosts(2, [](Host& host) {
        Nic nic({.host = host.index()});
        const MemoryFile file(mib);
        const Region region = register_dmabuf(nic, file.fd, 0, mib);
        const Peer peer = nic.meet(host.exchange(card_for(nic, region))[1 - host.index()]);
        host.barrier();
        if (host.index() == 1) return host.await(0);
        nic.read(peer, nic.slice(0, 8));
        EXPECT_EQ(nic.outcome(), 0u);
        host.kill(1);
        nic.read(peer, nic.slice(0, 8));
        EXPECT_EQ(nic.outcome(), bad_queue_pair);
    });
}

TEST_F(Dmabufs, AreRefusedAsTheKernelRefusesThem) {
    const Nic nic({.settings = {{"LIMITS", "memlock=" + std::to_string(mib + page)}}});
    const MemoryFile file(mib);
    const auto error_of = [](const Nic& on, int fd, std::uint64_t offset, std::size_t length,
                             int rights = 0) {
        ibv_mr* region = ibv_reg_dmabuf_mr(on.domain, offset, length, 0, fd, rights);
        return region ? ibv_dereg_mr(region) : errno;
    };
    EXPECT_EQ(error_of(nic, file.fd, 0, mib), 0) << "memlock does not apply";
    EXPECT_EQ(error_of(nic, -1, 0, 0), EBADF);
    EXPECT_EQ(error_of(nic, nic.context->async_fd, 0, 8), EINVAL);
    EXPECT_EQ(error_of(nic, file.fd, 100, 8), EINVAL);
    EXPECT_EQ(error_of(nic, file.fd, 0, 0), EINVAL);
    EXPECT_EQ(error_of(nic, file.fd, page, mib), EINVAL);
    EXPECT_EQ(error_of(nic, file.fd, page, SIZE_MAX), EINVAL);
    EXPECT_EQ(error_of(nic, file.fd, 0, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    for (const char* off : {"no-dmabuf", "dmabuf = OFF"}) {
        EXPECT_EQ(error_of(Nic({.settings = {{"CAPS", off}}}), -1, 0, 0), EOPNOTSUPP);
    }
    EXPECT_EQ(counter("live_registrations"), 1u);
}

TEST_F(Gpus, TheirMemoryIsReachedOnlyByADmabufWhichOutlivesIt) {
    cuda::on_gpu([] {
        Nic nic;
        const cuda::Address memory = cuda::allocate(4 * mib);
        EXPECT_EQ(ibv_reg_mr(nic.domain, reinterpret_cast<void*>(memory), mib, 0), nullptr);
        EXPECT_EQ(errno, EFAULT);

        int fd = -1;
        cuda::must(cuda::cuMemGetHandleForAddressRange(&fd, memory + mib, mib, 1, 0));
        EXPECT_FALSE(register_dmabuf(nic, fd, page, mib));
        const Region region = register_dmabuf(nic, fd, page, page);
        ASSERT_TRUE(region);
        close(fd);
        cuda::upload(memory + mib + page, page, 1);
        cuda::must(cuda::cuMemFree(memory));
        ASSERT_EQ(cuda::allocate(4 * mib), memory);
        cuda::upload(memory + mib + page, page, 2);

        nic.read(nic.meet(card_for(nic, region)), nic.slice(0, page));
        EXPECT_EQ(nic.outcome(), 0u);
        EXPECT_TRUE(has_pattern(nic.bytes(0, page), 1));
    });
}

}  // namespace
}  // namespace braid::test
