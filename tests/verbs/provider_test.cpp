// What the link asks of libibverbs, and how it takes answers that Soft-RoCE never gives. The linker sends the
// link's calls through the __wrap_ functions here.

#include <algorithm>
#include <map>
#include <set>

#include "driver/rdma.hpp"
#include "tests/link/rig.hpp"
#include "tests/support/log.hpp"
#include "verbs/context.hpp"
#include "verbs/link_port.hpp"
#include "verbs/queues.hpp"

namespace {

struct Spy {
    std::map<const ibv_ah*, ibv_global_route> handles;
    std::vector<ibv_global_route> connections;  ///< Of RC queue pairs.
    std::vector<unsigned> registration_flags;
    std::function<int(const ibv_ah_attr&)> refuse_handle = [](const ibv_ah_attr&) {
        return 0;
    };  ///< An errno.
    int handles_refused = 0;
    bool has_fatal_event = false;
    bool refuses_to_start = false;  ///< A queue pair can only be reset.

    decltype(ibv_context_ops::post_send) post_send = nullptr;
    std::map<std::uint32_t, std::set<std::uint32_t>> labels_by_queue_pair;  ///< Of UD sends.

    ibv_td thread_domain{};
    ibv_pd parent_domain{};
    std::vector<std::string> freed;
} spy;

}  // namespace

extern "C" {

decltype(ibv_create_ah) __real_ibv_create_ah;
ibv_ah* __wrap_ibv_create_ah(ibv_pd* domain, ibv_ah_attr* attributes) {
    if (const int error = spy.refuse_handle(*attributes)) {
        ++spy.handles_refused;
        errno = error;
        return nullptr;
    }
    ibv_ah* handle = __real_ibv_create_ah(domain, attributes);
    if (handle != nullptr) spy.handles[handle] = attributes->grh;
    return handle;
}

decltype(ibv_modify_qp) __real_ibv_modify_qp;
int __wrap_ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int fields) {
    if (spy.refuses_to_start && attributes->qp_state != IBV_QPS_RESET) return ENOMEM;
    if ((fields & IBV_QP_AV) != 0) spy.connections.push_back(attributes->ah_attr.grh);
    return __real_ibv_modify_qp(pair, attributes, fields);
}

decltype(ibv_reg_mr_iova2) __real_ibv_reg_mr_iova2;
ibv_mr* __wrap_ibv_reg_mr_iova2(ibv_pd* domain, void* start, size_t size, uint64_t address, unsigned flags) {
    spy.registration_flags.push_back(flags);
    return __real_ibv_reg_mr_iova2(domain, start, size, address, flags);
}

decltype(ibv_get_async_event) __real_ibv_get_async_event;
int __wrap_ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    if (!std::exchange(spy.has_fatal_event, false)) return __real_ibv_get_async_event(context, event);
    event->event_type = IBV_EVENT_DEVICE_FATAL;
    return 0;
}

decltype(ibv_dealloc_pd) __real_ibv_dealloc_pd;
int __wrap_ibv_dealloc_pd(ibv_pd* domain) {
    if (domain != &spy.parent_domain) return __real_ibv_dealloc_pd(domain);
    spy.freed.emplace_back("parent domain");
    return 0;
}
}

namespace braid::driver::rig {
namespace {

using namespace braid::verbs;
using testing::IsSubstring;

class Provider : public LinkPair {
protected:
    void SetUp() override { spy = {}; }
    void TearDown() override { spy.refuse_handle = Spy{}.refuse_handle; }

    static Adapter adapter() { return require_adapter(Kind::verbs, "rxe0"); }

    Status start_read(Side& reader, Side& target) {
        const Window window = target.link->rdma()->expose(target.route, {source}, Access::read).value();
        return reader.link->rdma()->read(reader.route, {sink}, {window.key, window.address}, 1);
    }

    void read(Side& reader, Side& target) {
        ASSERT_EQ(start_read(reader, target), Status::ok);
        ASSERT_TRUE(poll_until([&] { return !reader.copied.empty(); }));
        EXPECT_TRUE(reader.copied[0].succeeded);
    }

    /// Connects to so many hosts, which the device refuses. Returns the log.
    std::string connect_in_vain(int hosts, int error, Status expected) {
        spy.refuse_handle = [=](const ibv_ah_attr&) { return error; };
        UdAddress address = UdAddress::from_locator(b.traits().locator).value();
        return test::log_of([&] {
            for (int host = 0; host < hosts; ++host) {
                address.gid.raw[15] = 100 + host;
                Route route = 0;
                EXPECT_EQ(a.link->connect(address.to_locator(), owner, route), expected);
            }
        });
    }

    Payload source = pattern(1000, 1);
    Payload sink = Payload(1000);
};

TEST_F(Provider, EachPathAndEachRcQueuePairHasAFlowLabelOfItsOwn) {
    open(devices_of(0) + "+paths=16", devices_of(1));
    ibv_context_ops& operations = Context::share(adapter())->get()->ops;
    spy.post_send =
        std::exchange(operations.post_send, [](ibv_qp* pair, ibv_send_wr* work, ibv_send_wr** bad) {
            spy.labels_by_queue_pair[pair->qp_num].insert(spy.handles.at(work->wr.ud.ah).flow_label);
            return spy.post_send(pair, work, bad);
        });
    for (std::uint8_t path = 0; path < 16; ++path) deliver(a, a.route, b, datagrams(patterns(3, 100), path));
    operations.post_send = spy.post_send;
    read(a, b);
    read(b, a);

    std::vector<std::uint32_t> labels;
    for (const auto& [pair, used] : spy.labels_by_queue_pair)
        labels.insert(labels.end(), used.begin(), used.end());
    for (const ibv_global_route& route : spy.connections) labels.push_back(route.flow_label);
    std::set<std::uint16_t> ports;
    for (const std::uint32_t label : labels) ports.insert(ibv_flow_label_to_udp_sport(label));
    EXPECT_EQ(spy.labels_by_queue_pair.size(), 16U);
    EXPECT_EQ(labels.size(), 16U + 4);
    EXPECT_EQ(ports.size(), labels.size());
    EXPECT_EQ(std::ranges::count(labels, 0U), 0);
}

TEST_F(Provider, TheTrafficClassIsDscp26UnlessSet) {
    open(devices_of(0), devices_of(1) + "+tclass=0");
    read(a, b);
    ASSERT_EQ(spy.connections.size(), 2U);
    EXPECT_EQ(spy.connections[0].traffic_class, 0) << "the responder's";
    EXPECT_EQ(spy.connections[1].traffic_class, 106);
}

TEST_F(Provider, RelaxedOrderingCoversPacketsAndBuffers) {
    for (const bool relaxed : {false, true}) {
        const std::string option = relaxed ? "+relaxed=on" : "+relaxed=off";
        spy.registration_flags.clear();
        open(devices_of(0) + option, devices_of(1) + option);
        read(a, b);
        const auto is_relaxed = [](unsigned flags) { return (flags & IBV_ACCESS_RELAXED_ORDERING) != 0; };
        EXPECT_EQ(std::ranges::count_if(spy.registration_flags, is_relaxed), relaxed ? 4 + 2 : 0);
    }
}

TEST_F(Provider, AGidThatCannotSendIsPassedOver) {
    EXPECT_EQ(HcaPort(adapter(), {}).gid_index(), 1U);
    spy.refuse_handle = [](const ibv_ah_attr& path) { return path.grh.sgid_index == 1 ? ENODEV : 0; };
    EXPECT_EQ(HcaPort(adapter(), {}).gid_index(), 0U);
    EXPECT_EQ(HcaPort(adapter(), {.gid = 1}).gid_index(), 1U);
    spy.refuse_handle = [](const ibv_ah_attr&) { return ENODEV; };
    EXPECT_EQ(HcaPort(adapter(), {}).gid_index(), 1U);
}

TEST_F(Provider, PeersOutOfReachCostOneLineAndOneWaitForEachHost) {
    open(devices_of(0), devices_of(1));
    const std::string log = connect_in_vain(3, ETIMEDOUT, Status::unreachable);
    EXPECT_PRED_FORMAT2(IsSubstring, "verbs:rxe0: cannot reach ::ffff:10.78.0.100", log);
    EXPECT_PRED_FORMAT2(IsSubstring, "BRAID_DEVICES", log);
    EXPECT_EQ(std::ranges::count(log, '\n'), 1);
    EXPECT_EQ(connect_in_vain(3, ETIMEDOUT, Status::unreachable), "");
    EXPECT_EQ(spy.handles_refused, 3);
}

TEST_F(Provider, RunningOutOfAddressHandlesIsNotFinal) {
    open(devices_of(0), devices_of(1));
    const std::string log = connect_in_vain(3, ENOMEM, Status::again);
    EXPECT_PRED_FORMAT2(IsSubstring, "has run out of address handles", log);
    EXPECT_EQ(std::ranges::count(log, '\n'), 1);
}

TEST_F(Provider, ADeadDeviceFailsItsCopiesAtOnceAndEveryLinkLearnsOfIt) {
    open(devices_of(0), devices_of(1));
    PortEvents other_link(*Context::share(adapter()), 1);
    ASSERT_EQ(start_read(a, b), Status::ok);
    spy.has_fatal_event = true;
    const std::string log = test::log_of([&] {
        a.link->arm();
        a.poll();
        EXPECT_EQ(other_link.check(), Health::dead);
    });

    ASSERT_EQ(a.copied.size(), 1U);
    EXPECT_FALSE(a.copied[0].succeeded);
    EXPECT_EQ(start_read(a, b), Status::unreachable);
    EXPECT_PRED_FORMAT2(IsSubstring, "verbs:rxe0: the device has failed or was removed", log);
    EXPECT_EQ(std::ranges::count(log, '\n'), 1);
}

TEST_F(Provider, ABodyThatTheDeviceNeverSendsIsGivenBack) {
    open(devices_of(0), devices_of(1));
    MemoryHandle memory(nullptr, source);
    const Outgoing datagram{.body = source, .memory = &memory};
    ibv_context_ops& operations = Context::share(adapter())->get()->ops;
    spy.post_send =
        std::exchange(operations.post_send, [](ibv_qp*, ibv_send_wr*, ibv_send_wr**) { return 0; });
    EXPECT_EQ(a.link->send(a.route, {&datagram, 1}), 1U);
    operations.post_send = spy.post_send;
    EXPECT_TRUE(poll_until([&] { return !a.link->borrows(a.route); }));
    EXPECT_EQ(a.counter("ud_restarts"), 1U);
}

TEST_F(Provider, AReceiverThatCannotRestartTriesAgain) {
    open(devices_of(0), devices_of(1));
    ibv_context_ops& operations = Context::share(adapter())->get()->ops;
    const auto post_recv =
        std::exchange(operations.post_recv, [](ibv_qp*, ibv_recv_wr*, ibv_recv_wr**) { return ENOMEM; });
    spy.refuses_to_start = true;
    send(b, b.route, datagrams(patterns(50, 100)));  // Enough that their receives are posted again.
    EXPECT_TRUE(poll_until([&] { return a.counter("ud_restarts") > 0; }));
    EXPECT_NE(a.link->arm(), forever);
    operations.post_recv = post_recv;
    spy.refuses_to_start = false;

    const std::uint64_t failed = a.counter("ud_restarts");
    ASSERT_TRUE(poll_until([&] { return a.counter("ud_restarts") > failed; }));
    a.received.clear();
    deliver(b, a, patterns(5, 100));
}

TEST_F(Provider, QueuePairsAreMadeInAThreadDomainIfThereAreAny) {
    const auto context = Context::share(adapter());
    EXPECT_EQ(LinkPort(adapter(), {}).queue_domain(), context->domain());

    spy.thread_domain.context = context->get();
    verbs_context& operations = *verbs_get_ctx(context->get());
    operations.alloc_td = [](ibv_context*, ibv_td_init_attr*) { return &spy.thread_domain; };
    operations.dealloc_td = [](ibv_td*) {
        spy.freed.emplace_back("thread domain");
        return 0;
    };
    operations.alloc_parent_domain = [](ibv_context*, ibv_parent_domain_init_attr* wanted) {
        EXPECT_EQ(wanted->td, &spy.thread_domain);
        return &(spy.parent_domain = *wanted->pd);
    };
    {
        const LinkPort port(adapter(), {});
        const auto completions = make_completion_queue(port, 1, nullptr);
        ibv_qp_cap capacity{.max_send_wr = 1, .max_send_sge = 1};
        EXPECT_EQ(make_queue_pair(port, IBV_QPT_UD, completions.get(), capacity)->pd, &spy.parent_domain);
    }
    EXPECT_EQ(spy.freed, (std::vector<std::string>{"parent domain", "thread domain"}));
}

}  // namespace
}  // namespace braid::driver::rig
