#include "datapath/net/probes.hpp"

namespace braid::net {
namespace {

ConstBytes zeros(std::size_t size) {
    static std::array<std::byte, driver::max_mtu> bytes{};  // Not const, so it takes no room in the library.
    return ConstBytes(bytes).first(size);
}

}  // namespace

std::uint64_t probe_proof(const Identity& identity, const wire::ProbeHead& head,
                          const wire::ProbeBody& body) {
    std::array<std::byte, sizeof head + sizeof body> bytes{};
    wire::Writer writer(bytes);
    writer.put<wire::ProbeHead>(head);
    writer.put<wire::ProbeBody>(body);
    return identity.proof(ConstBytes(bytes).first(bytes.size() - sizeof body.proof));
}

ProbePacket make_question(const Identity& asker, const wire::ProbeHead& head, std::uint64_t incarnation,
                          std::size_t size) {
    wire::ProbeBody body{.incarnation = incarnation};
    body.proof = probe_proof(asker, head, body);
    ProbePacket question;
    wire::Writer writer(question.head_bytes);
    writer.put<wire::ProbeHead>(head);
    writer.put<wire::ProbeBody>(body);
    question.head_size = writer.written().size();
    question.padding = zeros(size - question.head_size);
    return question;
}

std::optional<ProbeQuestion> parse_question(ConstBytes bytes, driver::Family family) {
    wire::Reader reader(bytes);
    const ProbeQuestion question{reader.get<wire::ProbeHead>(), reader.get<wire::ProbeBody>(), bytes.size()};
    const bool is_whole = question.head.version != wire::protocol_version || bytes.size() >= min_probe_size;
    const bool is_well_formed = wire::is_probe(bytes) && is_whole &&
                                question.head.reply_to.family == family &&
                                question.head.kind == wire::ProbeKind::question;
    return is_well_formed ? std::optional(question) : std::nullopt;
}

ProbePacket make_answer(const Identity& identity, const ProbeQuestion& question,
                        const ProbeCircumstances& circumstances, LinkStatistics& statistics) {
    const bool is_foreign = question.head.version != wire::protocol_version;
    const wire::ProbeHead head{.kind = is_foreign ? wire::ProbeKind::other_version : wire::ProbeKind::answer,
                               .id = question.head.id,
                               .path = question.head.path};
    ProbePacket answer;
    wire::Writer writer(answer.head_bytes);
    writer.put<wire::ProbeHead>(head);
    if (is_foreign) {
        ++statistics.dropped_version;
    } else if (question.body.proof != probe_proof(identity, question.head, question.body)) {
        ++statistics.dropped_stray;
        writer.put<wire::ProbeBody>({.status = Status::job_key_mismatch});
    } else {
        const Duration hold = std::min(circumstances.hold, Duration(UINT32_MAX));
        wire::ProbeBody body{.incarnation = identity.address.incarnation,
                             .host = identity.address.host,
                             .hold_ns = static_cast<std::uint32_t>(hold.count()),
                             .status = circumstances.is_accepting ? Status::ok : Status::peer_closed,
                             .links = static_cast<std::uint8_t>(identity.links.size())};
        body.proof = probe_proof(identity, head, body);
        writer.put<wire::ProbeBody>(body);
        writer.append(std::as_bytes(std::span(identity.links)));
        answer.padding =
            zeros(std::min<std::size_t>(question.size, circumstances.mtu) - writer.written().size());
    }
    answer.head_size = writer.written().size();
    return answer;
}

std::optional<driver::Address> sender_of_answer(const Identity& asker, ConstBytes bytes) {
    wire::Reader reader(bytes);
    const auto head = reader.get<wire::ProbeHead>();
    const auto body = reader.get<wire::ProbeBody>();
    const auto home = reader.get<wire::LinkEntry>();
    const driver::Address sender{.home = home.locator, .incarnation = body.incarnation, .host = body.host};
    const bool is_well_formed = reader.ok() && head.kind == wire::ProbeKind::answer &&
                                body.status == Status::ok && body.proof == probe_proof(asker, head, body) &&
                                !sender.is_bare();
    return is_well_formed ? std::optional(sender) : std::nullopt;
}

}  // namespace braid::net
