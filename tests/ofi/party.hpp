// One end of FI_EP_MSG connections.
#pragma once

#include "tests/ofi/station.hpp"

namespace braid::test {

struct Event {
    std::uint32_t kind = 0;
    int error = 0;
    fid* object = nullptr;
    Info info;
    std::string data;
};

inline void ask_for_connections(fi_info& hints) {
    if (std::getenv("RIG_NETNS_0") == nullptr)
        throw std::runtime_error("these tests listen on the best interface: run them under tests/rigs/netns");
    hints.ep_attr->type = FI_EP_MSG;
}

/// A station with an event queue. Its `ep` is the latest connection.
class Party : public Station {
public:
    Party() : Station({.caps = FI_MSG | FI_TAGGED | FI_RMA, .adjust_hints = ask_for_connections}) {
        fi_eq_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
        must(fi_eq_open(fabric, &attributes, &eq, nullptr));
        adopt(&eq->fid);
    }

    /// Returns its address.
    std::string listen(int backlog = 0) {
        must(fi_passive_ep(fabric, info.get(), &listener, nullptr));
        adopt(&listener->fid);
        must(fi_pep_bind(listener, &eq->fid, 0));
        if (backlog != 0) must(fi_control(&listener->fid, FI_BACKLOG, &backlog));
        must(fi_listen(listener));
        return name_of(reinterpret_cast<fid_ep*>(listener));
    }

    void open(fi_info* description) {
        must(fi_endpoint(domain, description, &ep, nullptr));
        adopt(&ep->fid);
        must(fi_ep_bind(ep, &eq->fid, 0));
        must(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
        if (shared != nullptr) must(fi_ep_bind(ep, &shared->fid, 0));
        must(fi_enable(ep));
    }

    void dial(const std::string& address, const std::string& data = {}) {
        open(info.get());
        must(fi_connect(ep, address.data(), data.data(), data.size()));
    }

    /// Only the event queue is read, as programs do while they connect.
    Event event() {
        alignas(fi_eq_cm_entry) char space[1024];
        Event event;
        const auto wait = static_cast<int>(patience().count());
        const ssize_t size = fi_eq_sread(eq, &event.kind, space, sizeof space, wait, 0);
        if (size == -FI_EAVAIL) {
            fi_eq_err_entry failure{};
            must(fi_eq_readerr(eq, &failure, 0) - ssize_t{sizeof failure});
            return {.error = failure.err,
                    .object = failure.fid,
                    .data = std::string(static_cast<char*>(failure.err_data), failure.err_data_size)};
        }
        must(std::min<ssize_t>(size, 0));
        const auto& entry = *reinterpret_cast<fi_eq_cm_entry*>(space);
        event.object = entry.fid;
        event.info.reset(entry.info);
        event.data.assign(space + sizeof entry, space + size);
        return event;
    }

    Event expect(std::uint32_t kind, Where where = Where::current()) {
        Event next = event();
        must(-next.error, where);
        EXPECT_EQ(next.kind, kind) << "line " << where.line();
        return next;
    }

    void accept() {
        open(expect(FI_CONNREQ).info.get());
        must(fi_accept(ep, nullptr, 0));
        EXPECT_EQ(expect(FI_CONNECTED).object, &ep->fid);
    }

    void connect(const std::string& address) {
        dial(address);
        EXPECT_EQ(expect(FI_CONNECTED).object, &ep->fid);
    }

    void share_receives() {
        must(fi_srx_context(domain, info->rx_attr, &shared, nullptr));
        adopt(&shared->fid);
    }

    bool has_no_event() {
        std::uint32_t kind = 0;
        fi_eq_cm_entry entry{};
        return fi_eq_read(eq, &kind, &entry, sizeof entry, 0) == -FI_EAGAIN;
    }

    fid_eq* eq = nullptr;
    fid_pep* listener = nullptr;
    fid_ep* shared = nullptr;
};

/// For host 0: accepts host 1, and is killed when that notifies it.
inline void accept_and_die(Host& host) {
    Party party;
    host.tell(1, party.listen());
    party.accept();
    host.await(1);
    host.kill(0);
}

using PartyBody = std::function<void(Host&, Party&)>;

}  // namespace braid::test
