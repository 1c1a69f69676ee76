#include "tests/efa-model/nic.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <system_error>
#include <thread>

#include "tests/support/efa_model.hpp"
#include "tests/support/rig.hpp"

namespace braid::test {
namespace {

constexpr std::uint32_t queue_key = 0x1234567;

template <class T>
T* checked(T* result, const char* call) {
    if (!result) throw std::system_error(errno, std::generic_category(), call);
    return result;
}

void checked(int error, const char* call) {
    if (error != 0) throw std::system_error(error, std::generic_category(), call);
}

template <class Condition>
void await(Condition condition, const std::string& what) {
    for (const auto deadline = Clock::now() + patience(); !condition();) {
        if (Clock::now() > deadline) throw std::runtime_error("gave up waiting for " + what);
        std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
}

}  // namespace

ibv_context* open_device(const NicOptions& options) {
    auto settings = options.settings;
    settings["HOST"] = std::to_string(options.host);
    for (const auto& [name, value] : settings) setenv(("EFA_MODEL_" + name).c_str(), value.c_str(), 1);
    ibv_context* context = nullptr;
    ibv_device** devices = ibv_get_device_list(nullptr);
    for (ibv_device** device = devices; device && *device; ++device) {
        if (std::strcmp(ibv_get_device_name(*device), options.device) == 0)
            context = ibv_open_device(*device);
    }
    if (devices) ibv_free_device_list(devices);
    for (const auto& [name, value] : settings) unsetenv(("EFA_MODEL_" + name).c_str());
    return context;
}

Nic::Nic(const NicOptions& options) : memory(options.memory), options_(options) {
    context = checked(open_device(options), "ibv_open_device");
    domain = checked(ibv_alloc_pd(context), "ibv_alloc_pd");
    if (options.channel) channel = checked(ibv_create_comp_channel(context), "ibv_create_comp_channel");
    queue = checked(ibv_create_cq(context, options.completions, nullptr, channel, 0), "ibv_create_cq");

    // Asks for every right that the device offers.
    for (const int remote : {IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE, +IBV_ACCESS_REMOTE_READ, 0}) {
        if (!region)
            region = ibv_reg_mr(domain, memory.data(), memory.size(), IBV_ACCESS_LOCAL_WRITE | remote);
    }
    checked(region, "ibv_reg_mr");
    create_queue_pair();
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) enter(state);
}

void Nic::create_queue_pair() {
    ibv_qp_init_attr_ex wanted{};
    wanted.send_cq = wanted.recv_cq = queue;
    wanted.cap = {options_.depth, options_.depth, 2, 2, options_.inline_size};
    wanted.qp_type = options_.datagram ? IBV_QPT_UD : IBV_QPT_DRIVER;
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.pd = domain;
    wanted.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if (options_.datagram) {
        queue_pair = checked(ibv_create_qp_ex(context, &wanted), "ibv_create_qp_ex");
        return;
    }

    efadv_device_attr offered{};
    checked(efadv_query_device(context, &offered, sizeof offered), "efadv_query_device");
    constexpr std::uint32_t can_write = 1 << 3;
    if (offered.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ)
        wanted.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
    if (offered.device_caps & can_write) {
        wanted.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    }
    // Newer headers name a field of flags after the type, where older ones have reserved bytes.
    efadv_qp_init_attr srd{.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    std::memcpy(&srd.driver_qp_type + 1, &options_.queue_pair_flags, sizeof(std::uint16_t));
    queue_pair = checked(efadv_create_qp_ex(context, &wanted, &srd, sizeof srd), "efadv_create_qp_ex");
}

Nic::~Nic() {
    if (queue_pair) ibv_destroy_qp(queue_pair);
    for (ibv_ah* handle : handles_) ibv_destroy_ah(handle);
    if (region) ibv_dereg_mr(region);
    if (queue) ibv_destroy_cq(queue);
    if (channel) ibv_destroy_comp_channel(channel);
    ibv_dealloc_pd(domain);
    ibv_close_device(context);
}

void Nic::enter(ibv_qp_state state) const {
    ibv_qp_attr attributes{
        .qp_state = state, .qkey = queue_key, .port_num = 1, .rnr_retry = options_.rnr_retry};
    int mask = IBV_QP_STATE;
    if (state == IBV_QPS_INIT) mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    if (state == IBV_QPS_RTS) mask |= IBV_QP_SQ_PSN | (options_.datagram ? 0 : IBV_QP_RNR_RETRY);
    checked(ibv_modify_qp(queue_pair, &attributes, mask), "ibv_modify_qp");
}

Card Nic::card() const {
    Card card{{}, queue_pair->qp_num, queue_key, region->rkey, slice(0, 0).addr};
    checked(ibv_query_gid(context, 1, 0, &card.gid), "ibv_query_gid");
    return card;
}

ibv_ah* Nic::create_handle(const ibv_gid& gid) const {
    ibv_ah_attr attributes{.grh = {.dgid = gid}, .is_global = 1, .port_num = 1};
    return ibv_create_ah(domain, &attributes);
}

Peer Nic::meet(const Card& card) {
    handles_.push_back(checked(create_handle(card.gid), "ibv_create_ah"));
    return {card, handles_.back()};
}

void Nic::forget(const Peer& peer) {
    std::erase(handles_, peer.handle);
    checked(ibv_destroy_ah(peer.handle), "ibv_destroy_ah");
}

std::span<std::byte> Nic::bytes(std::size_t offset, std::size_t length) const {
    return memory.bytes().subspan(offset, length);
}

ibv_sge Nic::slice(std::size_t offset, std::size_t length) const {
    const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
    return {address + offset, static_cast<std::uint32_t>(length), region->lkey};
}

void Nic::receive(std::vector<ibv_sge> parts, std::uint64_t id) const {
    ibv_recv_wr request{.wr_id = id, .sg_list = parts.data(), .num_sge = static_cast<int>(parts.size())};
    ibv_recv_wr* refused = nullptr;
    checked(ibv_post_recv(queue_pair, &request, &refused), "ibv_post_recv");
}

ibv_qp_ex* Nic::start(std::uint64_t id) const {
    ibv_qp_ex* extended = ibv_qp_to_qp_ex(queue_pair);
    ibv_wr_start(extended);
    extended->wr_id = id;
    extended->wr_flags = IBV_SEND_SIGNALED;
    return extended;
}

void Nic::finish(const Peer& to) const {
    ibv_qp_ex* extended = ibv_qp_to_qp_ex(queue_pair);
    ibv_wr_set_ud_addr(extended, to.handle, to.queue_pair, to.queue_key);
    checked(ibv_wr_complete(extended), "ibv_wr_complete");
}

void Nic::send(const Peer& to, std::vector<ibv_sge> parts, std::uint64_t id) const {
    ibv_qp_ex* extended = start(id);
    ibv_wr_send(extended);
    ibv_wr_set_sge_list(extended, parts.size(), parts.data());
    finish(to);
}

void Nic::read(const Peer& from, ibv_sge sink, std::uint64_t offset) const {
    ibv_qp_ex* extended = start();
    ibv_wr_rdma_read(extended, from.remote_key, from.address + offset);
    ibv_wr_set_sge_list(extended, 1, &sink);
    finish(from);
}

void Nic::write(const Peer& to, ibv_sge source, std::uint64_t offset,
                std::optional<std::uint32_t> immediate) const {
    ibv_qp_ex* extended = start();
    if (immediate) {
        ibv_wr_rdma_write_imm(extended, to.remote_key, to.address + offset, *immediate);
    } else {
        ibv_wr_rdma_write(extended, to.remote_key, to.address + offset);
    }
    ibv_wr_set_sge_list(extended, 1, &source);
    finish(to);
}

ibv_wc Nic::next() const {
    ibv_wc completion{};
    await([&] { return ibv_poll_cq(queue, 1, &completion) == 1; }, "a completion");
    return completion;
}

bool Nic::has_completion() const {
    ibv_wc completion{};
    return ibv_poll_cq(queue, 1, &completion) != 0;
}

ModelTest::ModelTest()
    : raw_counter_(braid::test::model_function<std::uint64_t(const char*)>("efa_model_counter")),
      counters_(memfd_create("counters", MFD_CLOEXEC)) {
    static int tests = 0;
    const std::string self = std::to_string(getpid());
    setenv("EFA_MODEL_FABRIC", ("test-" + self + "-" + std::to_string(++tests)).c_str(), 1);
    setenv("EFA_MODEL_COUNTERS", ("/proc/" + self + "/fd/" + std::to_string(counters_)).c_str(), 1);
}

ModelTest::~ModelTest() {
    EXPECT_EQ(raw_counter_("breaches"), expected_breaches_);
    // Makes the model close the file, whose name the next test will use again.
    unsetenv("EFA_MODEL_COUNTERS");
    raw_counter_("breaches");
    close(counters_);
}

std::uint64_t ModelTest::counter(const char* name) {
    return model_counter(name);
}

void ModelTest::await_counter(const char* name, std::uint64_t value) {
    await([&] { return counter(name) >= value; }, name);
}

void ModelTest::expect_breach(const char* kind) {
    await_counter(kind);
    ++expected_breaches_;
}

}  // namespace braid::test
