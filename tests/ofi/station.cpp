#include "tests/ofi/station.hpp"

#include <sched.h>

#include <cstring>
#include <stdexcept>

namespace braid::test {
namespace {

[[noreturn]] void fail(const std::string& what, Where where) {
    throw std::runtime_error(std::string(where.file_name()) + ":" + std::to_string(where.line()) + ": " +
                             what);
}

}  // namespace

Info braid_hints() {
    Info hints(fi_allocinfo());
    hints->fabric_attr->prov_name = strdup("braid");
    return hints;
}

Info get_info(const fi_info* hints, const char* node, const char* service, std::uint64_t flags) {
    setenv("FI_PROVIDER_PATH", PROVIDER_DIRECTORY, 0);
    setenv("FI_PROVIDER", "braid", 0);
    fi_info* found = nullptr;
    const int result = fi_getinfo(fi_version(), node, service, flags, hints, &found);
    if (result != -FI_ENODATA) must(result);
    return Info(result == 0 ? found : nullptr);
}

void must(ssize_t result, Where where) {
    if (result != 0) fail(std::to_string(result) + ", " + fi_strerror(-result), where);
}

void set_peer_timeout(std::chrono::milliseconds timeout) {
    setenv("BRAID_PEER_TIMEOUT_MS", std::to_string(scaled(timeout).count()).c_str(), 1);
}

void run_alone(const std::function<void()>& body) {
    run_hosts(1, [&](Host&) { body(); });
}

Station::Station(const Plan& plan) : plan_(plan) {
    const Info hints = braid_hints();
    hints->caps = plan.caps;
    hints->ep_attr->type = FI_EP_RDM;
    if (plan.adjust_hints) plan.adjust_hints(*hints);
    info = get_info(hints.get());
    if (!info) fail("the provider declined", Where::current());

    must(fi_fabric(info->fabric_attr, &fabric, nullptr));
    must(fi_domain(fabric, info.get(), &domain, nullptr));
    fi_av_attr av_attributes{};
    must(fi_av_open(domain, &av_attributes, &av, nullptr));
    opened_ = {&fabric->fid, &domain->fid, &av->fid};
    if (plan.wait == FI_WAIT_SET) {
        fi_wait_attr attributes{.wait_obj = FI_WAIT_FD};
        must(fi_wait_open(fabric, &attributes, &wait_set));
        opened_.push_back(&wait_set->fid);
    }
    fi_cq_attr queue_attributes{.format = plan.format, .wait_obj = plan.wait, .wait_set = wait_set};
    must(fi_cq_open(domain, &queue_attributes, &cq, &cq));
    fi_cntr_attr counter_attributes{.wait_obj = plan.wait, .wait_set = wait_set};
    must(fi_cntr_open(domain, &counter_attributes, &counter, &counter));
    opened_.insert(opened_.end(), {&cq->fid, &counter->fid});
}

Station::Station(Host& host, const Plan& plan) : Station(plan) {
    ep = open_endpoint();
    host_ = &host;
    // Without the progress thread, a host that waits for another must still answer it.
    host.while_waiting([this] { fi_cq_read(cq, nullptr, 0); });
    if (!plan.introduce) return;
    for (const std::string& name : host.exchange(name_of(ep))) insert(name);
    host.barrier();
}

Station::~Station() {
    if (host_ != nullptr && std::uncaught_exceptions() == 0) {
        host_->barrier();
        host_->while_waiting({});
    }
    while (!opened_.empty()) close(opened_.back());
}

fid_ep* Station::open_endpoint() {
    fid_ep* endpoint = nullptr;
    must(fi_endpoint(domain, info.get(), &endpoint, nullptr));
    opened_.push_back(&endpoint->fid);
    must(fi_ep_bind(endpoint, &av->fid, 0));
    must(fi_ep_bind(endpoint, &cq->fid,
                    FI_TRANSMIT | FI_RECV | (plan_.selective ? FI_SELECTIVE_COMPLETION : 0)));
    if (plan_.counted != 0) must(fi_ep_bind(endpoint, &counter->fid, plan_.counted));
    if (plan_.before_enable) plan_.before_enable(endpoint);
    must(fi_enable(endpoint));
    return endpoint;
}

void Station::close(fid* object) {
    std::erase(opened_, object);
    EXPECT_EQ(fi_close(object), 0);
}

fid_mr* Station::expose(std::span<std::byte> memory, std::uint64_t key, std::uint64_t access) {
    fid_mr* region = nullptr;
    must(fi_mr_reg(domain, memory.data(), memory.size(), access, 0, key, 0, &region, nullptr));
    opened_.push_back(&region->fid);
    return region;
}

fi_addr_t Station::insert(const std::string& name) {
    const char* text = name.c_str();
    const void* array = info->addr_format == FI_ADDR_STR ? static_cast<const void*>(&text) : text;
    fi_addr_t handle = FI_ADDR_NOTAVAIL;
    must(fi_av_insert(av, array, 1, &handle, 0, nullptr) - 1);
    return handle;
}

Entry Station::next(Where where) {
    Entry entry{};
    const auto take = [&] {
        const ssize_t result = fi_cq_readfrom(cq, &entry, 1, &entry.source);
        if (result == -FI_EAGAIN) return false;
        must((result == -FI_EAVAIL ? fi_cq_readerr(cq, &entry, 0) : result) - 1, where);
        return true;
    };
    const Clock::time_point deadline = Clock::now() + patience();
    while (!take()) {
        if (Clock::now() > deadline) fail("no completion came", where);
        sched_yield();
    }
    return entry;
}

Entry Station::complete(int count, Where where) {
    Entry entry{};
    for (int index = 0; index < count; ++index) {
        entry = next(where);
        if (entry.err != 0) fail(fi_cq_strerror(cq, entry.prov_errno, entry.err_data, nullptr, 0), where);
    }
    return entry;
}

bool Station::queue_is_empty() const {
    fi_cq_tagged_entry entry{};
    return fi_cq_read(cq, &entry, 1) == -FI_EAGAIN;
}

void Station::post(const std::function<ssize_t()>& call, Where where) const {
    ssize_t result = 0;
    until([&] { return (result = call()) != -FI_EAGAIN; }, where);
    must(result, where);
}

void Station::until(const std::function<bool()>& condition, Where where) const {
    const Clock::time_point deadline = Clock::now() + patience();
    while (!condition()) {
        if (Clock::now() > deadline) fail("it never happened", where);
        fi_cq_read(cq, nullptr, 0);
        sched_yield();
    }
}

void Station::send_pattern(fi_addr_t to, std::size_t size, std::uint64_t tag, Where where) {
    const Buffer message = pattern(size, tag);
    post([&] { return fi_tsend(ep, message.data(), size, nullptr, to, tag, nullptr); }, where);
    complete(1, where);
}

void Station::receive_pattern(std::size_t size, std::uint64_t tag, Where where) {
    Buffer buffer(size);
    must(fi_trecv(ep, buffer.data(), size, nullptr, FI_ADDR_UNSPEC, tag, 0, nullptr), where);
    EXPECT_EQ(complete(1, where).len, size);
    EXPECT_TRUE(has_pattern(buffer, tag));
}

std::string name_of(fid_ep* endpoint) {
    std::size_t length = 0;
    must(fi_getname(&endpoint->fid, nullptr, &length) + FI_ETOOSMALL);
    std::string name(length, '\0');
    must(fi_getname(&endpoint->fid, name.data(), &length));
    return name;
}

void run_pair(const Plan& plan, const StationBody& first, const StationBody& second) {
    run_hosts(2, [&](Host& host) {
        Station station(host, plan);
        (host.index() == 0 ? first : second)(host, station);
        // No operation may complete twice.
        EXPECT_TRUE(station.queue_is_empty());
    });
}

}  // namespace braid::test
