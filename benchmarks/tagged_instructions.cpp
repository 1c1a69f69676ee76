// tagged-instructions PROVIDER send|inject WINDOW ROUNDS: the workload that count-instructions runs under
// callgrind. Two endpoints on the EFA model take turns to send each other WINDOW tagged messages of 8 bytes.
//
// Callgrind counts inside the counted_* functions only. The waits for the device lie outside them, so that
// polls find their work done; any that still find nothing are counted too, and reported.

#include <dlfcn.h>
#include <fmt/core.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t max_window = 64;
constexpr std::uint64_t tag = 0x1234;

void check(long result, const char* call) {
    if (result < 0) throw std::runtime_error(fmt::format("{}: {}", call, fi_strerror(-result)));
}

/// What MPI asks for, with every mode that makes a provider's work lighter.
fi_info* find_provider(const char* name) {
    fi_info* hints = fi_allocinfo();
    hints->caps = FI_TAGGED;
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
    explicit Side(fi_info* info) {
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
        check(fi_mr_reg(domain, words.data(), sizeof words, FI_SEND | FI_RECV, 0, 0, 0, &region, nullptr),
              "fi_mr_reg");
        descriptor = fi_mr_desc(region);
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
    }

    ssize_t receive(std::size_t slot) {
        return fi_trecv(endpoint, &words[slot], 8, descriptor, FI_ADDR_UNSPEC, tag, 0, &contexts[slot]);
    }
    ssize_t send(std::size_t slot, bool injects) {
        if (injects) return fi_tinject(endpoint, &words[slot], 8, peer, tag);
        return fi_tsend(endpoint, &words[slot], 8, descriptor, peer, tag, &contexts[slot]);
    }
    ssize_t poll() { return fi_cq_read(queue, entries.data(), entries.size()); }

    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_cq* queue = nullptr;
    fid_av* table = nullptr;
    fid_ep* endpoint = nullptr;
    fid_mr* region = nullptr;
    void* descriptor = nullptr;
    fi_addr_t peer = FI_ADDR_UNSPEC;
    std::array<std::uint64_t, max_window> words{};
    std::array<fi_context2, max_window> contexts{};
    std::array<fi_cq_tagged_entry, max_window> entries{};
};

}  // namespace

// Called through pointers, so that they stay functions under these names.
extern "C" {

ssize_t counted_receive(Side& side, std::size_t slot) {
    return side.receive(slot);
}

ssize_t counted_send(Side& side, std::size_t slot, bool injects) {
    return side.send(slot, injects);
}

ssize_t counted_poll(Side& side) {
    return side.poll();
}
}

namespace {

struct Calls {
    ssize_t (*volatile receive)(Side&, std::size_t);
    ssize_t (*volatile send)(Side&, std::size_t, bool);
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
    Exchange(const Calls& calls, bool injects, std::size_t window)
        : calls_(calls), injects_(injects), window_(window) {}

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
        for (std::size_t slot = 0; slot < window_; ++slot) check(calls_.receive(to, slot), "fi_trecv");

        std::size_t unsent = window_;
        std::size_t unreceived = window_;
        std::size_t unconfirmed = injects_ ? 0 : window_;
        while (unreceived + unconfirmed > 0) {
            if (Clock::now() > deadline) throw std::runtime_error("a message did not arrive");
            while (unsent > 0 && try_send(from, window_ - unsent)) --unsent;
            await_device(packets_before + window_);
            unreceived -= poll(to);
            // A provider that is stuck needs both sides polled.
            if (unreceived + unconfirmed > 0) unconfirmed -= poll(from);
        }
        for (std::size_t slot = 0; slot < window_; ++slot) {
            if (to.words[slot] != messages_ + slot + 1) throw std::runtime_error("a message came out wrong");
        }
        messages_ += window_;
    }

    bool try_send(Side& from, std::size_t slot) const {
        from.words[slot] = messages_ + slot + 1;
        const ssize_t result = calls_.send(from, slot, injects_);
        if (result != -FI_EAGAIN) check(result, "fi_tsend");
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
    bool injects_;
    std::size_t window_;
    std::uint64_t messages_ = 0;
    std::uint64_t empty_polls_ = 0;
};

void measure(const char* provider, bool injects, std::size_t window, std::size_t rounds) {
    fi_info* info = find_provider(provider);
    Side first(info);
    Side second(info);
    fi_freeinfo(info);
    first.meet(second);
    second.meet(first);

    // Handshakes, lazy binding and the growth of pools are not counted.
    const Calls uncounted{
        [](Side& side, std::size_t slot) { return side.receive(slot); },
        [](Side& side, std::size_t slot, bool inject) { return side.send(slot, inject); },
        [](Side& side) { return side.poll(); },
    };
    Exchange(uncounted, injects, window).run(first, second, 50);

    const Calls counted{counted_receive, counted_send, counted_poll};
    const std::uint64_t packets_before = model_counter("receives");
    Exchange exchange(counted, injects, window);
    exchange.run(first, second, rounds);
    fmt::print("messages {} packets {} empty_polls {} libfabric {}.{}\n", exchange.messages(),
               model_counter("receives") - packets_before, exchange.empty_polls(), FI_MAJOR(fi_version()),
               FI_MINOR(fi_version()));
}

}  // namespace

int main(int argc, char** argv) try {
    const std::string call = argc == 5 ? argv[2] : "";
    const std::size_t window = argc == 5 ? std::strtoul(argv[3], nullptr, 10) : 0;
    if ((call != "send" && call != "inject") || window < 1 || window > max_window) {
        throw std::runtime_error("usage: tagged-instructions PROVIDER send|inject WINDOW(1 to 64) ROUNDS");
    }
    measure(argv[1], call == "inject", window, std::strtoul(argv[4], nullptr, 10));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "tagged-instructions: %s\n", error.what());
    return 1;
}
