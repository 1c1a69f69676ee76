// Answering probes. An answer needs no session and leaves none, is never larger than its question, and is
// never answered in turn. Without the job key, all that can be learned is that the keys or versions differ.

#include "datapath/session/probes.hpp"

#include "datapath/session/sessions.hpp"
#include "driver/selection.hpp"

namespace braid::session {

static_assert(driver::max_links <= wire::max_probe_links);

std::uint64_t probe_proof(const Identity& identity, const wire::ProbeHead& head,
                          const wire::ProbeBody& body) {
    std::array<std::byte, sizeof head + sizeof body> bytes{};
    wire::Writer writer(bytes);
    writer.put<wire::ProbeHead>(head);
    writer.put<wire::ProbeBody>(body);
    return identity.proof(ConstBytes(bytes).first(bytes.size() - sizeof body.proof));
}

ConstBytes probe_padding(std::size_t size) {
    static std::array<std::byte, driver::max_mtu> zeros{};  // Not const, so it takes no room in the library.
    return ConstBytes(zeros).first(size);
}

void Sessions::on_probe(Port& port, ConstBytes bytes) {
    wire::Reader reader(bytes);
    const auto question = reader.get<wire::ProbeHead>();
    const auto credentials = reader.get<wire::ProbeBody>();
    const bool is_foreign = question.version != wire::protocol_version;
    if (question.kind != wire::ProbeKind::question || question.reply_to.family != port.family() ||
        (!is_foreign && bytes.size() < min_probe_size)) {
        ++port.statistics.dropped_malformed;
        return;
    }

    // Making a route may take a NIC many round trips' time, which is not the network's doing.
    clock_.start_batch();
    const Time arrival = clock_.now();
    driver::Route route = 0;
    if (port.link->connect(question.reply_to, UINT32_MAX, route) != Status::ok) {
        ++port.statistics.dropped_stray;
        return;
    }
    clock_.start_batch();
    const Duration hold = std::min(clock_.now() - arrival, Duration(UINT32_MAX));

    std::array<std::byte, min_probe_size> space{};
    wire::Writer writer(space);
    const wire::ProbeHead head{.kind = is_foreign ? wire::ProbeKind::other_version : wire::ProbeKind::answer,
                               .id = question.id,
                               .path = question.path};
    writer.put<wire::ProbeHead>(head);
    ConstBytes padding;
    if (is_foreign) {
        ++port.statistics.dropped_version;
    } else if (credentials.proof != probe_proof(identity_, question, credentials)) {
        ++port.statistics.dropped_stray;
        writer.put<wire::ProbeBody>({.status = Status::job_key_mismatch});
    } else {
        wire::ProbeBody body{.incarnation = address().incarnation,
                             .host = address().host,
                             .hold_ns = static_cast<std::uint32_t>(hold.count()),
                             .status = listening_ ? Status::ok : Status::peer_closed,
                             .links = static_cast<std::uint8_t>(ports_.size())};
        body.proof = probe_proof(identity_, head, body);
        writer.put<wire::ProbeBody>(body);
        write_rails(writer);
        padding =
            probe_padding(std::min<std::size_t>(bytes.size(), port.traits.mtu) - writer.written().size());
    }

    const driver::Outgoing answer{.head = writer.written(),
                                  .body = padding,
                                  .path = static_cast<std::uint8_t>(question.path % port.traits.paths)};
    send_on(port, route, {&answer, 1});
    port.link->disconnect(route);
}

}  // namespace braid::session
