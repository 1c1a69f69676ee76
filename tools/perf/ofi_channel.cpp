#include "tools/perf/ofi_channel.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>

#include <array>
#include <cstring>
#include <thread>

namespace braid::tools::perf {
namespace {

using Clock = std::chrono::steady_clock;

/// Providers do not linger at close, so this leaves time to resend the last message or its ack.
constexpr std::chrono::milliseconds linger{100};

/// libfabric is loaded on demand, so that LD_LIBRARY_PATH can choose a release. All but these few of its
/// functions are inline.
template <class Function>
Function* load(const char* name) {
    static void* library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_GLOBAL);
    void* address = library ? dlsym(library, name) : nullptr;
    if (!address) throw std::runtime_error("cannot load libfabric.so.1; install it, or set LD_LIBRARY_PATH");
    return reinterpret_cast<Function*>(address);
}

std::runtime_error failure(const char* call, ssize_t result) {
    const char* cause = load<decltype(fi_strerror)>("fi_strerror")(static_cast<int>(-result));
    return std::runtime_error(fmt::format("libfabric: {}: {}", call, cause));
}

void check(const char* call, ssize_t result) {
    if (result < 0) throw failure(call, result);
}

struct Close {
    template <class Object>
    void operator()(Object* object) const {
        fi_close(&object->fid);
    }
};
template <class Object>
using Owned = std::unique_ptr<Object, Close>;

/// An out-parameter whose result goes to `owner` at the end of the statement.
template <class Object>
class Into {
public:
    explicit Into(Owned<Object>& owner) : owner_(owner) {}
    ~Into() { owner_.reset(object_); }
    operator Object**() { return &object_; }

private:
    Owned<Object>& owner_;
    Object* object_ = nullptr;
};

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

Info copy_of(const fi_info* info) {
    return {load<decltype(fi_dupinfo)>("fi_dupinfo")(info), load<decltype(fi_freeinfo)>("fi_freeinfo")};
}

Info find_provider(const OfiChoice& choice, const std::string& domain) {
    const Info hints = copy_of(nullptr);
    hints->caps = FI_TAGGED | (choice.needs_rma ? FI_RMA : 0) | (choice.needs_atomics ? FI_ATOMIC : 0);
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(choice.provider);

    fi_info* first = nullptr;
    load<decltype(fi_getinfo)>("fi_getinfo")(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &first);
    const Info found(first, hints.get_deleter());
    if (!found) {
        throw std::runtime_error(fmt::format(
            "libfabric has no provider '{}' with tagged messages{}{}; see fi_info -l", choice.provider,
            choice.needs_rma ? " and RMA" : "", choice.needs_atomics ? " and atomics" : ""));
    }

    // Unless one is named: loopback on one host, and anything else between two.
    std::string domains;
    for (const fi_info* info = first; info; info = info->next) {
        const std::string name = info->domain_attr->name ? info->domain_attr->name : "";
        if (domain.empty() ? (name == "lo") == choice.on_one_host : name == domain) return copy_of(info);
        if ((domains + ",").find(" " + name + ",") == std::string::npos) {
            domains += (domains.empty() ? " " : ", ") + name;
        }
    }
    if (domain.empty()) return copy_of(first);
    throw std::runtime_error(
        fmt::format("{} has no domain '{}'; it has{}", choice.provider, domain, domains));
}

class Provider : public OfiChannel {
public:
    Provider(Info info, std::chrono::milliseconds timeout) : info_(std::move(info)), timeout_(timeout) {
        const auto open_fabric = load<decltype(fi_fabric)>("fi_fabric");
        fi_av_attr table{.type = info_->domain_attr->av_type};
        fi_cq_attr queue{.size = 2 * max_window, .format = FI_CQ_FORMAT_MSG};
        check("fi_fabric", open_fabric(info_->fabric_attr, Into(fabric_), nullptr));
        check("fi_domain", fi_domain(fabric_.get(), info_.get(), Into(domain_), nullptr));
        check("fi_av_open", fi_av_open(domain_.get(), &table, Into(table_), nullptr));
        check("fi_cq_open", fi_cq_open(domain_.get(), &queue, Into(queue_), nullptr));
        check("fi_endpoint", fi_endpoint(domain_.get(), info_.get(), Into(endpoint_), nullptr));
        check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &table_->fid, 0));
        check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV));
        check("fi_enable", fi_enable(endpoint_.get()));
    }

    ~Provider() override {
        // While an exception unwinds, the buffers of operations under way are gone.
        if (!endpoint_ || std::uncaught_exceptions() > 0) return;
        for (const auto end = Clock::now() + linger; Clock::now() < end;) {
            fi_cq_read(queue_.get(), batch_.data(), batch_.size());
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
    }

    void meet(Channel& introduction) override {
        std::array<char, 256> name{};
        std::size_t length = name.size();
        check("fi_getname", fi_getname(&endpoint_->fid, name.data(), &length));
        introduction.tell(name);
        name = introduction.hear<decltype(name)>();
        name.back() = '\0';
        const int inserted = fi_av_insert(table_.get(), name.data(), 1, &peer_, 0, nullptr);
        check("fi_av_insert", inserted == 0 ? -FI_EADDRNOTAVAIL : inserted);
    }

    std::string describe() const override {
        const std::uint32_t release = load<decltype(fi_version)>("fi_version")();
        return fmt::format("libfabric {}.{}, {} on {}", FI_MAJOR(release), FI_MINOR(release),
                           info_->fabric_attr->prov_name, info_->domain_attr->name);
    }

    void send(Lane lane, ConstBytes message, Request& request) override {
        request.pending = true;
        post("fi_tsend", [&] {
            return fi_tsend(endpoint_.get(), message.data(), message.size(), nullptr, peer_, tag_of(lane),
                            &request);
        });
    }

    void send_alone(Lane lane, ConstBytes message, Request& request) override {
        if (message.size() > std::min(largest_copied, info_->tx_attr->inject_size))
            return send(lane, message, request);
        post("fi_tinject", [&] {
            return fi_tinject(endpoint_.get(), message.data(), message.size(), peer_, tag_of(lane));
        });
    }

    void receive(Lane lane, Bytes buffer, Request& request) override {
        request.pending = true;
        post("fi_trecv", [&] {
            return fi_trecv(endpoint_.get(), buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC,
                            tag_of(lane), 0, &request);
        });
    }

    void wait(Request& request) override {
        while (request.pending) collect();
    }

    Place expose(Bytes memory) override {
        region_.reset();
        if (memory.empty()) return {};
        check("fi_mr_reg",
              fi_mr_reg(domain_.get(), memory.data(), memory.size(), FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                        ++last_key_, 0, Into(region_), nullptr));
        const bool by_address = info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
        return {fi_mr_key(region_.get()), by_address ? reinterpret_cast<std::uintptr_t>(memory.data()) : 0};
    }

    void write(ConstBytes source, Place target, Request& request) override {
        request.pending = true;
        const iovec local{const_cast<std::byte*>(source.data()), source.size()};
        const fi_rma_iov remote{target.offset, source.size(), target.key};
        const fi_msg_rma message{&local, nullptr, 1, peer_, &remote, 1, &request};
        post("fi_writemsg",
             [&] { return fi_writemsg(endpoint_.get(), &message, FI_COMPLETION | FI_DELIVERY_COMPLETE); });
    }

    void read(Bytes sink, Place source, Request& request) override {
        request.pending = true;
        post("fi_read", [&] {
            return fi_read(endpoint_.get(), sink.data(), sink.size(), nullptr, peer_, source.offset,
                           source.key, &request);
        });
    }

    void atomic(AtomicKind kind, AtomicWords& words, Place target, Request& request) override {
        request.pending = true;
        if (kind == AtomicKind::fetch_add) {
            return post("fi_fetch_atomic", [&] {
                return fi_fetch_atomic(endpoint_.get(), &words.operand, 1, nullptr, &words.fetched, nullptr,
                                       peer_, target.offset, target.key, FI_UINT64, FI_SUM, &request);
            });
        }
        post("fi_compare_atomic", [&] {
            return fi_compare_atomic(endpoint_.get(), &words.operand, 1, nullptr, &words.compare, nullptr,
                                     &words.fetched, nullptr, peer_, target.offset, target.key, FI_UINT64,
                                     FI_CSWAP, &request);
        });
    }

    std::vector<LinkStatistics> links() const override { return {}; }

private:
    static std::uint64_t tag_of(Lane lane) { return static_cast<std::uint64_t>(lane); }

    template <class Attempt>
    void post(const char* call, Attempt attempt) {
        ssize_t result = attempt();
        for (; result == -FI_EAGAIN; result = attempt()) collect();
        if (result < 0) fail(failure(call, result));
        idle_polls_ = 0;
    }

    void collect() {
        const ssize_t count = fi_cq_read(queue_.get(), batch_.data(), batch_.size());
        if (count == -FI_EAGAIN || count == 0) return idle();
        if (count < 0) {
            fi_cq_err_entry entry{};
            const bool has_entry = count == -FI_EAVAIL && fi_cq_readerr(queue_.get(), &entry, 0) == 1;
            fail(failure("an operation failed", has_entry ? -entry.err : count));
        }
        for (const fi_cq_msg_entry& entry : std::span(batch_).first(count)) {
            *static_cast<Request*>(entry.op_context) = {.pending = false, .length = entry.len};
        }
        idle_polls_ = 0;
    }

    void idle() {
        if (++idle_polls_ < polls_before_yielding) return;
        if (idle_polls_ == polls_before_yielding) idle_since_ = Clock::now();
        if (timeout_.count() > 0 && Clock::now() - idle_since_ > timeout_) {
            fail(std::runtime_error(
                fmt::format("libfabric: nothing came from the peer for {} ms (BRAID_PEER_TIMEOUT_MS)",
                            timeout_.count())));
        }
        sched_yield();
    }

    [[noreturn]] void fail(const std::runtime_error& error) {
        endpoint_.reset();
        region_.reset();
        throw error;
    }

    const Info info_;
    const std::chrono::milliseconds timeout_;
    Owned<fid_fabric> fabric_;
    Owned<fid_domain> domain_;
    Owned<fid_av> table_;
    Owned<fid_cq> queue_;
    Owned<fid_mr> region_;
    Owned<fid_ep> endpoint_;
    fi_addr_t peer_ = FI_ADDR_UNSPEC;
    std::uint64_t last_key_ = 0;
    std::uint64_t idle_polls_ = 0;
    Clock::time_point idle_since_;
    std::array<fi_cq_msg_entry, 64> batch_{};
};

}  // namespace

std::unique_ptr<OfiChannel> OfiChannel::open(const OfiChoice& choice, const std::string& domain,
                                             std::chrono::milliseconds timeout) {
    return std::make_unique<Provider>(find_provider(choice, domain), timeout);
}

}  // namespace braid::tools::perf
