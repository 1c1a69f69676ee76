// tagged-instructions PROVIDER send|inject|write SIZE WINDOW ROUNDS: the workload that count-instructions
// runs under callgrind. Two endpoints on the EFA model take turns with WINDOW tagged messages, or writes, of
// SIZE bytes.
//
// Callgrind counts inside the counted_* functions only. The waits for the device lie outside them, so that
// polls find their work done; any that still find nothing are counted too, and reported.

#include <dlfcn.h>
#include <fmt/core.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t max_window = 64;
constexpr std::uint64_t tag = 0x1234;

enum class Call : std::uint8_t { send, inject, write };

struct Workload {
    Call call = Call::send;
    std::size_t size = 0;
    std::size_t window = 0;
};

void check(long result, const char* call) {
    if (result < 0) throw std::runtime_error(fmt::format("{}: {}", call, fi_strerror(-result)));
}

/// What MPI asks for, with every mode that makes a provider's work lighter.
fi_info* find_provider(const char* name, Call call) {
    fi_info* hints = fi_allocinfo();
    hints->caps = call == Call::write ? FI_RMA : FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(name);
    fi_info* info = nullptr;
    const int result = fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, &info);
    fi_freeinfo(hints);
    check(result, "fi_getinfo");
    return info;
}

struct Side {
    Side(fi_info* info, const Workload& its_workload)
        : workload(its_workload), words(workload.size / 8 * workload.window) {
        fi_cq_attr queue_attributes{.format = FI_CQ_FORMAT_TAGGED};
        fi_av_attr table_attributes{.type = FI_AV_TABLE};
        check(fi_fabric(info->fabric_attr, &fabric, nullptr), "fi_fabric");
        check(fi_domain(fabric, info, &domain, nullptr), "fi_domain");
        check(fi_cq_open(domain, &queue_attributes, &queue, nullptr), "fi_cq_open");
        check(fi_av_open(domain, &table_attributes, &table, nullptr), "fi_av_open");
        check(fi_endpoint(domain, info, &endpoint, nullptr), "fi_endpoint");
        check(fi_ep_bind(endpoint, &table->fid, 0), "fi_ep_bind");
        check(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
        check(fi_enable(endpoint), "fi_enable");
        const std::uint64_t access =
            workload.call == Call::write ? FI_WRITE | FI_REMOTE_WRITE : FI_SEND | FI_RECV;
        check(fi_mr_reg(domain, words.data(), 8 * words.size(), access, 0, 0, 0, &region, nullptr),
              "fi_mr_reg");
        descriptor = fi_mr_desc(region);
        if ((info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0)
            base = reinterpret_cast<std::uintptr_t>(words.data());
    }
    Side(const Side&) = delete;
    Side& operator=(const Side&) = delete;
    ~Side() {
        for (fid* object :
             {&endpoint->fid, &region->fid, &table->fid, &queue->fid, &domain->fid, &fabric->fid}) {
            fi_close(object);
        }
    }

    void meet(const Side& other) {
        std::array<char, 64> name{};
        std::size_t length = name.size();
        check(fi_getname(&other.endpoint->fid, name.data(), &length), "fi_getname");
        check(fi_av_insert(table, name.data(), 1, &peer, 0, nullptr), "fi_av_insert");
        peer_base = other.base;
        peer_key = fi_mr_key(other.region);
    }

    std::uint64_t* buffer(std::size_t slot) { return &words[slot * workload.size / 8]; }
    std::uint64_t& last_word(std::size_t slot) { return buffer(slot)[workload.size / 8 - 1]; }

    ssize_t receive(std::size_t slot) {
        return fi_trecv(endpoint, buffer(slot), workload.size, descriptor, FI_ADDR_UNSPEC, tag, 0,
                        &contexts[slot]);
    }
    ssize_t send(std::size_t slot) {
        const std::size_t size = workload.size;
        if (workload.call == Call::send)
            return fi_tsend(endpoint, buffer(slot), size, descriptor, peer, tag, &contexts[slot]);
        if (workload.call == Call::inject) return fi_tinject(endpoint, buffer(slot), size, peer, tag);
        return fi_write(endpoint, buffer(slot), size, descriptor, peer, peer_base + slot * size, peer_key,
                        &contexts[slot]);
    }
    ssize_t poll() { return fi_cq_read(queue, entries.data(), entries.size()); }

    Workload workload;
    std::vector<std::uint64_t> words;
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_cq* queue = nullptr;
    fid_av* table = nullptr;
    fid_ep* endpoint = nullptr;
    fid_mr* region = nullptr;
    void* descriptor = nullptr;
    fi_addr_t peer = FI_ADDR_UNSPEC;
    std::uint64_t base = 0;
    std::uint64_t peer_base = 0;
    std::uint64_t peer_key = 0;
    std::array<fi_context2, max_window> contexts{};
    std::array<fi_cq_tagged_entry, max_window> entries{};
};

}  // namespace

// Called through pointers, so that they stay functions under these names.
extern "C" {

ssize_t counted_receive(Side& side, std::size_t slot) {
    return side.receive(slot);
}

ssize_t counted_send(Side& side, std::size_t slot) {
    return side.send(slot);
}

ssize_t counted_poll(Side& side) {
    return side.poll();
}
}

namespace {

struct Calls {
    ssize_t (*volatile receive)(Side&, std::size_t);
    ssize_t (*volatile send)(Side&, std::size_t);
    ssize_t (*volatile poll)(Side&);
};

std::uint64_t model_counter(const char* name) {
    static auto* const read =
        reinterpret_cast<std::uint64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "efa_model_counter"));
    if (read == nullptr)
        throw std::runtime_error("this runs on the EFA model; use benchmarks/count-instructions");
    return read(name);
}

/// Until `count` packets have arrived in all, or it is plain that the provider sent fewer.
void await_device(std::uint64_t count) {
    const Clock::time_point deadline = Clock::now() + 20ms;
    do {
        std::this_thread::sleep_for(200us);
    } while (model_counter("receives") < count && Clock::now() < deadline);
}

class Exchange {
public:
    Exchange(const Calls& calls, const Workload& workload)
        : calls_(calls), call_(workload.call), window_(workload.window), is_small_(workload.size == 8) {}

    void run(Side& first, Side& second, std::size_t rounds) {
        for (std::size_t round = 0; round < rounds; ++round) {
            turn(first, second);
            turn(second, first);
        }
    }

    std::uint64_t messages() const { return messages_; }
    std::uint64_t empty_polls() const { return empty_polls_; }

private:
    void turn(Side& from, Side& to) {
        const Clock::time_point deadline = Clock::now() + 60s;
        const std::uint64_t packets_before = model_counter("receives");
        std::size_t unsent = window_;
        std::size_t unreceived = call_ == Call::write ? 0 : window_;
        std::size_t unconfirmed = call_ == Call::inject ? 0 : window_;
        for (std::size_t slot = 0; slot < unreceived; ++slot) check(calls_.receive(to, slot), "fi_trecv");

        while (unreceived + unconfirmed > 0) {
            if (Clock::now() > deadline) throw std::runtime_error("a message did not arrive");
            while (unsent > 0 && try_send(from, window_ - unsent)) --unsent;
            await_device(is_small_ ? packets_before + window_ : UINT64_MAX);
            if (call_ == Call::write) unconfirmed -= poll(from);
            if (unreceived + unconfirmed > 0) unreceived -= poll(to);
            // A provider that is stuck needs both sides polled.
            if (unreceived + unconfirmed > 0) unconfirmed -= poll(from);
        }
        for (std::size_t slot = 0; slot < window_; ++slot) {
            if (to.last_word(slot) != messages_ + slot + 1)
                throw std::runtime_error("a message came out wrong");
        }
        messages_ += window_;
    }

    bool try_send(Side& from, std::size_t slot) const {
        from.last_word(slot) = messages_ + slot + 1;
        const ssize_t result = calls_.send(from, slot);
        if (result != -FI_EAGAIN) check(result, "a post");
        return result == 0;
    }

    std::size_t poll(Side& side) {
        const ssize_t result = calls_.poll(side);
        if (result == -FI_EAGAIN) {
            ++empty_polls_;
            return 0;
        }
        check(result, "fi_cq_read");
        return result;
    }

    const Calls& calls_;
    Call call_;
    std::size_t window_;
    bool is_small_;
    std::uint64_t messages_ = 0;
    std::uint64_t empty_polls_ = 0;
};

void measure(const char* provider, const Workload& workload, std::size_t rounds) {
    fi_info* info = find_provider(provider, workload.call);
    Side first(info, workload);
    Side second(info, workload);
    fi_freeinfo(info);
    first.meet(second);
    second.meet(first);

    // Handshakes, lazy binding and the growth of pools are not counted.
    const Calls uncounted{
        [](Side& side, std::size_t slot) { return side.receive(slot); },
        [](Side& side, std::size_t slot) { return side.send(slot); },
        [](Side& side) { return side.poll(); },
    };
    Exchange(uncounted, workload).run(first, second, std::min<std::size_t>(rounds, 50));

    const Calls counted{counted_receive, counted_send, counted_poll};
    const std::uint64_t packets_before = model_counter("receives");
    Exchange exchange(counted, workload);
    exchange.run(first, second, rounds);
    fmt::print("messages {} packets {} empty_polls {} libfabric {}.{}\n", exchange.messages(),
               model_counter("receives") - packets_before, exchange.empty_polls(), FI_MAJOR(fi_version()),
               FI_MINOR(fi_version()));
}

}  // namespace

int main(int argc, char** argv) try {
    const std::array<std::string, 3> calls{"send", "inject", "write"};
    const auto number = [&](int index) { return argc == 6 ? std::strtoul(argv[index], nullptr, 10) : 0; };
    const auto* const call = std::ranges::find(calls, argc == 6 ? argv[2] : "");
    const Workload workload{static_cast<Call>(call - calls.begin()), number(3), number(4)};
    const bool fits =
        workload.size >= 8 && workload.size % 8 == 0 && workload.window >= 1 && workload.window <= max_window;
    if (call == calls.end() || !fits) {
        throw std::runtime_error(
            "usage: tagged-instructions PROVIDER send|inject|write SIZE(a multiple of 8) WINDOW(1 to 64) "
            "ROUNDS");
    }
    measure(argv[1], workload, number(5));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "tagged-instructions: %s\n", error.what());
    return 1;
}
