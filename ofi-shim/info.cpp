#include "ofi-shim/info.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <string>

#include <braid/endpoint.hpp>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/errors.hpp"
#include "ofi-shim/location.hpp"
#include "ofi-shim/names.hpp"
#include "ofi-shim/nic.hpp"

namespace braid::ofi {
namespace {

constexpr std::uint64_t message_kinds = FI_MSG | FI_TAGGED;
constexpr std::uint64_t memory_kinds = FI_RMA | FI_ATOMIC;
constexpr std::uint64_t message_directions = FI_SEND | FI_RECV;
constexpr std::uint64_t memory_targets = FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr std::uint64_t memory_directions = FI_READ | FI_WRITE | memory_targets;
constexpr std::uint64_t reach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr std::uint64_t domain_caps = reach | FI_SHARED_AV;
constexpr std::uint64_t newer_caps = abi::tagged_directed_recv | abi::tagged_multi_recv;
constexpr std::uint64_t transmit_caps =
    message_kinds | memory_kinds | FI_SEND | FI_READ | FI_WRITE | FI_FENCE;
constexpr std::uint64_t receive_caps = message_kinds | memory_kinds | FI_RECV | memory_targets |
                                       FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR |
                                       FI_RMA_EVENT;

constexpr std::uint64_t orders =
    FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
constexpr std::uint64_t default_flags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE |
                                        FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MULTI_RECV;

/// Receive queues grow as needed and objects cost only memory, but libfabric wants numbers.
constexpr std::size_t max_receive_depth = 1 << 24;
constexpr std::size_t default_receive_depth = 1 << 16;
constexpr std::size_t many_objects = 1 << 16;

void expect(bool condition, const char* reason) {
    require(condition, FI_ENODATA, reason);
}

/// Grants `limit`, if that is as much as the hint asks for.
std::size_t grant(std::size_t hint, std::size_t limit, const char* field) {
    if (hint <= limit) return limit;
    throw Refusal(FI_ENODATA, std::string(field) + " is " + std::to_string(hint) + ", and Braid's limit is " +
                                  std::to_string(limit));
}

void expect_within(std::uint64_t hint, std::uint64_t offered, fi_type type, const char* field) {
    const std::uint64_t lacking = hint & ~offered;
    if (lacking == 0) return;
    char names[512] = "";
    fi_tostr_r(names, sizeof names, &lacking, type);
    throw Refusal(FI_ENODATA, std::string(field) + " asks for " +
                                  (names[0] != '\0' ? names : "unknown bits") + ", which Braid lacks");
}

/// A copy for fi_freeinfo to free. Text gets its terminator.
template <class T>
T* duplicate(std::string_view bytes) {
    void* copy = std::calloc(bytes.size() + 1, 1);
    if (copy == nullptr) throw std::bad_alloc();
    bytes.copy(static_cast<char*>(copy), bytes.size());
    return static_cast<T*>(copy);
}

/// Endpoint and domain attributes hold the job key in the same two fields.
template <class Attributes>
void echo_auth_key(const Attributes& hint, Attributes& out) {
    expect(hint.auth_key_size != abi::av_auth_key,
           "FI_AV_AUTH_KEY is asked for; Braid has one key an endpoint");
    if (hint.auth_key == nullptr || hint.auth_key_size == 0) return;
    out.auth_key =
        duplicate<std::uint8_t>({reinterpret_cast<const char*>(hint.auth_key), hint.auth_key_size});
    out.auth_key_size = hint.auth_key_size;
}

/// A missing part of the hints leaves everything open, as one full of zeros does.
template <class Attributes>
const Attributes& or_open(const Attributes* hint) {
    static const Attributes open{};
    return hint != nullptr ? *hint : open;
}

std::uint64_t choose_caps(const fi_info& hints, std::uint32_t version) {
    std::uint64_t offered = transmit_caps | receive_caps | domain_caps;
    if (version >= FI_VERSION(2, 0)) offered |= newer_caps;
    std::uint64_t caps = hints.caps | or_open(hints.tx_attr).caps | or_open(hints.rx_attr).caps |
                         or_open(hints.domain_attr).caps;
    expect((caps & FI_HMEM) == 0, "caps asks for FI_HMEM (GPU memory), which Braid lacks");
    expect_within(caps, offered, FI_TYPE_CAPS, "caps");

    // FI_SOURCE_ERR and FI_SHARED_AV change what a program must do, so they come only when asked for.
    if ((caps & (message_kinds | memory_kinds)) == 0) caps |= message_kinds | memory_kinds;
    if (hints.caps == 0) caps |= FI_DIRECTED_RECV | FI_SOURCE;
    if ((caps & message_kinds) != 0 && (caps & message_directions) == 0) caps |= message_directions;
    if ((caps & memory_kinds) != 0 && (caps & memory_directions) == 0) caps |= memory_directions;
    if ((caps & FI_RECV) != 0) caps |= FI_MULTI_RECV;
    if ((caps & memory_targets) != 0) caps |= FI_RMA_EVENT;
    expect((caps & FI_SOURCE_ERR) == 0 || (caps & FI_SOURCE) != 0,
           "caps has FI_SOURCE_ERR without FI_SOURCE");
    return caps | FI_FENCE | reach;
}

/// What the transmit and the receive side have in common.
template <class Attributes>
void describe_side(const Attributes& hint, std::size_t default_depth, Attributes& out) {
    expect((hint.op_flags & unsupported_levels) == 0,
           "op_flags asks for FI_MATCH_COMPLETE or FI_COMMIT_COMPLETE, which Braid lacks");
    expect_within(hint.op_flags, default_flags, FI_TYPE_OP_FLAGS, "op_flags");
    expect_within(hint.msg_order, orders, FI_TYPE_MSG_ORDER, "msg_order");
    expect(hint.comp_order == 0, "comp_order asks for ordered completions, which Braid lacks");
    out.op_flags = hint.op_flags;
    out.msg_order = orders;
    out.size = hint.size != 0 ? hint.size : default_depth;
    out.iov_limit = grant(hint.iov_limit, max_parts, "iov_limit");
}

void describe_transmit(const fi_tx_attr& hint, std::uint64_t caps, fi_tx_attr& out) {
    grant(hint.size, max_transmit_depth, "tx_attr->size");
    describe_side(hint, EndpointOptions().transmit_depth, out);
    out.caps = caps & transmit_caps;
    out.inject_size = grant(hint.inject_size, max_inject_size, "tx_attr->inject_size");
    out.rma_iov_limit = grant(hint.rma_iov_limit, 1, "tx_attr->rma_iov_limit");
}

void describe_receive(const fi_rx_attr& hint, std::uint64_t caps, fi_rx_attr& out) {
    grant(hint.size, max_receive_depth, "rx_attr->size");
    describe_side(hint, default_receive_depth, out);
    out.caps = caps & (receive_caps | newer_caps);
}

void describe_endpoint(const fi_ep_attr& hint, bool impersonating, fi_ep_attr& out) {
    constexpr std::uint32_t own_protocol = AddressFormat::native;
    constexpr std::uint64_t any_tag_layout = 0xaaaa'aaaa'aaaa'aaaa;

    expect(hint.type != FI_EP_MSG,
           "ep_attr->type is FI_EP_MSG (connected endpoints); Braid has FI_EP_RDM only");
    expect(hint.type == FI_EP_UNSPEC || hint.type == FI_EP_RDM,
           "ep_attr->type is not FI_EP_RDM, Braid's only type");
    // Under another provider's name the protocol is part of the name.
    expect(impersonating || hint.protocol == FI_PROTO_UNSPEC || hint.protocol == own_protocol,
           "ep_attr->protocol is another provider's");
    out.type = FI_EP_RDM;
    out.protocol = hint.protocol != FI_PROTO_UNSPEC ? hint.protocol : own_protocol;
    out.protocol_version = impersonating ? std::max(hint.protocol_version, 1U)
                                         : grant(hint.protocol_version, 1, "ep_attr->protocol_version");
    out.max_msg_size = grant(hint.max_msg_size, max_transfer_size, "ep_attr->max_msg_size");
    out.max_order_raw_size = grant(hint.max_order_raw_size, max_atomic_size, "ep_attr->max_order_raw_size");
    out.max_order_war_size = grant(hint.max_order_war_size, max_atomic_size, "ep_attr->max_order_war_size");
    out.max_order_waw_size = grant(hint.max_order_waw_size, max_atomic_size, "ep_attr->max_order_waw_size");
    out.mem_tag_format = hint.mem_tag_format != 0 ? hint.mem_tag_format : any_tag_layout;
    expect(hint.tx_ctx_cnt <= 1 && hint.rx_ctx_cnt <= 1,
           "ep_attr asks for scalable endpoints or shared contexts, which Braid lacks");
    out.tx_ctx_cnt = out.rx_ctx_cnt = 1;
    echo_auth_key(hint, out);
}

/// Braid needs no mode, and takes FI_MR_ALLOCATED to register with the NIC only once. Some programs offer
/// the addressing modes and then ignore the answer, so each name answers as that provider does.
int choose_mr_mode(int offered, const Request& request) {
    if (offered == abi::mr_basic || offered == abi::mr_scalable) return offered;
    if (request.version < FI_VERSION(1, 5)) return abi::mr_scalable;
    const bool like_a_nic = mentions("efa,verbs", request.provider);
    return offered & (FI_MR_ALLOCATED | (like_a_nic ? FI_MR_VIRT_ADDR | FI_MR_PROV_KEY : 0));
}

void describe_domain(const fi_domain_attr& hint, const Settings& settings, fi_domain_attr& out) {
    expect(hint.data_progress != FI_PROGRESS_AUTO || settings.progress == Progress::automatic,
           "domain_attr->data_progress is FI_PROGRESS_AUTO, and BRAID_PROGRESS is manual");
    out.domain = hint.domain;
    out.threading = hint.threading != FI_THREAD_UNSPEC ? hint.threading : FI_THREAD_SAFE;
    out.control_progress =
        hint.control_progress != FI_PROGRESS_UNSPEC ? hint.control_progress : FI_PROGRESS_AUTO;
    // The progress thread takes milliseconds to take over, so programs that can poll are told to.
    out.data_progress = hint.data_progress != FI_PROGRESS_UNSPEC ? hint.data_progress : FI_PROGRESS_MANUAL;
    out.resource_mgmt = hint.resource_mgmt != FI_RM_UNSPEC ? hint.resource_mgmt : FI_RM_ENABLED;
    out.av_type = hint.av_type;  // Unspecified stays so, which means that either will do.
    out.mr_key_size = grant(hint.mr_key_size, sizeof(std::uint64_t), "domain_attr->mr_key_size");
    out.cq_data_size = grant(hint.cq_data_size, sizeof(std::uint64_t), "domain_attr->cq_data_size");
    out.cq_cnt = std::max(hint.cq_cnt, many_objects);
    out.ep_cnt = std::max(hint.ep_cnt, many_objects);
    out.tx_ctx_cnt = std::max(hint.tx_ctx_cnt, many_objects);
    out.rx_ctx_cnt = std::max(hint.rx_ctx_cnt, many_objects);
    out.cntr_cnt = std::max(hint.cntr_cnt, many_objects);
    out.mr_cnt = std::max(hint.mr_cnt, many_objects);
    out.max_ep_tx_ctx = grant(hint.max_ep_tx_ctx, 1, "domain_attr->max_ep_tx_ctx");
    out.max_ep_rx_ctx = grant(hint.max_ep_rx_ctx, 1, "domain_attr->max_ep_rx_ctx");
    out.max_ep_stx_ctx = grant(hint.max_ep_stx_ctx, 0, "domain_attr->max_ep_stx_ctx");
    out.max_ep_srx_ctx = grant(hint.max_ep_srx_ctx, 0, "domain_attr->max_ep_srx_ctx");
    out.mr_iov_limit = grant(hint.mr_iov_limit, 1, "domain_attr->mr_iov_limit");
    out.max_err_data = std::max(hint.max_err_data, max_error_data);
    echo_auth_key(hint, out);
}

/// A hint has these fields if the caller's API does, and the answer if the loaded library does.
void describe_newer_fields(fi_domain_attr* hint, std::uint32_t version, fi_domain_attr& out) {
    if (hint != nullptr && version >= FI_VERSION(1, 20)) {
        grant(abi::tail_of(*hint).max_ep_auth_key, 1, "domain_attr->max_ep_auth_key");
    }
    if (hint != nullptr && version >= FI_VERSION(2, 0)) {
        grant(abi::tail_of(*hint).max_group_id, 0, "domain_attr->max_group_id");
    }
    if (fi_version() >= FI_VERSION(1, 20)) abi::tail_of(out).max_ep_auth_key = 1;
    if (fi_version() >= FI_VERSION(2, 5)) {
        abi::tail_of(out).max_cntr_value = abi::tail_of(out).max_err_cntr_value = UINT64_MAX;
    }
}

void describe_fabric(const fi_fabric_attr& hint, const Request& request, fi_fabric_attr& out) {
    const bool named = hint.name != nullptr;
    expect(!named || request.provider != own_name || hint.name == own_name,
           "fabric_attr->name is not \"braid\"");
    out.fabric = hint.fabric;
    out.name = duplicate<char>(named ? hint.name : request.provider);
    // libfabric appends the name that is registered to whatever is here.
    if (request.layered) out.prov_name = duplicate<char>(request.provider);
}

std::uint32_t choose_format(std::uint32_t hint, std::string_view provider) {
    if (hint == FI_FORMAT_UNSPEC || hint == AddressFormat::native) return AddressFormat::native;
    // EFA's addresses are opaque to programs, so Braid's own can stand in for them.
    const bool opaque = hint == FI_ADDR_EFA && same_name(provider, "efa");
    expect(opaque || hint == FI_ADDR_STR || AddressFormat(hint).is_socket(),
           "addr_format is not one of Braid's: its own, FI_SOCKADDR, _IN, _IN6, _IP and FI_ADDR_STR");
    return hint;
}

std::optional<Address> hinted_address(AddressFormat format, const void* encoded, std::size_t length) {
    if (encoded == nullptr) return std::nullopt;
    try {
        const Address address = format.decode(encoded, length);
        return address != Address() ? std::optional(address) : std::nullopt;
    } catch (const Error& error) {
        throw Refusal(FI_ENODATA, std::string("src_addr or dest_addr: ") + error.what());
    }
}

Location wanted_location(const Request& request, const fi_info& hints, AddressFormat format) {
    const bool named = request.node != nullptr || request.service != nullptr;
    const bool names_source = (request.flags & FI_SOURCE) != 0;
    const auto resolved = [&] {
        return resolve(request.node, request.service, request.flags, format.family());
    };

    Location wanted;
    wanted.source =
        named && names_source ? resolved() : hinted_address(format, hints.src_addr, hints.src_addrlen);
    wanted.destination =
        named && !names_source ? resolved() : hinted_address(format, hints.dest_addr, hints.dest_addrlen);
    if (const char* domain = or_open(hints.domain_attr).name) wanted.domain = domain;
    return wanted;
}

void describe_location(const Location& place, fi_info& out) {
    if (AddressFormat(out.addr_format).is_socket()) {
        out.addr_format = socket_of(*place.source).ss_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    }
    const AddressFormat format(out.addr_format);
    const std::string source = format.encode(place.source.value_or(Address()));
    out.src_addr = duplicate<void>(source);
    out.src_addrlen = source.size();
    if (place.destination) {
        const std::string destination = format.encode(*place.destination);
        out.dest_addr = duplicate<void>(destination);
        out.dest_addrlen = destination.size();
    }
    out.domain_attr->name = duplicate<char>(place.domain);
    out.nic = make_nic(place.device);
}

}  // namespace

Info make_info(const Request& request) {
    const fi_info& hints = or_open(request.hints);
    const Settings settings = Settings::from_environment();
    // Only the loaded library knows how large these structs are.
    Info info(fi_allocinfo());
    if (!info) throw std::bad_alloc();

    describe_endpoint(or_open(hints.ep_attr), request.provider != own_name, *info->ep_attr);
    info->caps = choose_caps(hints, request.version);
    describe_transmit(or_open(hints.tx_attr), info->caps, *info->tx_attr);
    describe_receive(or_open(hints.rx_attr), info->caps, *info->rx_attr);

    describe_domain(or_open(hints.domain_attr), settings, *info->domain_attr);
    describe_newer_fields(hints.domain_attr, request.version, *info->domain_attr);
    info->domain_attr->caps = info->caps & domain_caps;
    info->domain_attr->mr_mode = choose_mr_mode(or_open(hints.domain_attr).mr_mode, request);
    describe_fabric(or_open(hints.fabric_attr), request, *info->fabric_attr);

    info->addr_format = choose_format(hints.addr_format, request.provider);
    const AddressFormat format(info->addr_format);
    describe_location(locate(wanted_location(request, hints, format), format, request.provider, settings),
                      *info);
    return info;
}

}  // namespace braid::ofi
