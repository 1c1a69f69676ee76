#include "ofi-shim/attributes.hpp"

#include <algorithm>
#include <string>

#include <braid/endpoint.hpp>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/errors.hpp"
#include "ofi-shim/gpu_options.hpp"
#include "ofi-shim/provider_traits.hpp"

namespace braid::ofi {
namespace {

constexpr std::uint64_t message_kinds = FI_MSG | FI_TAGGED;
constexpr std::uint64_t memory_kinds = FI_RMA | FI_ATOMIC;
constexpr std::uint64_t message_directions = FI_SEND | FI_RECV;
constexpr std::uint64_t memory_targets = FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr std::uint64_t memory_directions = FI_READ | FI_WRITE | memory_targets;
constexpr std::uint64_t reach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr std::uint64_t domain_caps = reach | FI_SHARED_AV | FI_AV_USER_ID;
constexpr std::uint64_t newer_caps = abi::tagged_directed_recv | abi::tagged_multi_recv;
constexpr std::uint64_t transmit_caps =
    message_kinds | memory_kinds | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_NAMED_RX_CTX | FI_HMEM;
constexpr std::uint64_t receive_caps = message_kinds | memory_kinds | FI_RECV | memory_targets |
                                       FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR |
                                       FI_RMA_EVENT | FI_HMEM;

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

void expect_within(std::uint64_t hint, std::uint64_t offered, fi_type type, const char* field,
                   const char* scope = "") {
    const std::uint64_t lacking = hint & ~offered;
    if (lacking == 0) return;
    char names[512] = "";
    fi_tostr_r(names, sizeof names, &lacking, type);
    throw Refusal(FI_ENODATA, std::string(field) + " asks for " +
                                  (names[0] != '\0' ? names : "unknown bits") + ", which Braid lacks" +
                                  scope);
}

/// Names the endpoint type in a refusal, since FI_EP_RDM may offer what this type lacks.
const char* scope_of(fi_ep_type type) {
    if (type == FI_EP_RDM) return "";
    return type == FI_EP_MSG ? " on FI_EP_MSG" : " on FI_EP_DGRAM";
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

std::uint64_t offered_caps(fi_ep_type type, std::uint32_t version) {
    std::uint64_t offered = transmit_caps | receive_caps | domain_caps;
    if (version >= FI_VERSION(2, 0)) offered |= newer_caps;
    if (type == FI_EP_MSG) offered &= ~(FI_NAMED_RX_CTX | FI_SHARED_AV | FI_SOURCE_ERR);
    if (type == FI_EP_DGRAM) {
        offered &= ~(FI_NAMED_RX_CTX | memory_kinds | memory_directions | FI_RMA_EVENT | FI_FENCE);
    }
    return offered;
}

/// A program that is refused FI_HMEM asks again without it, and then copies device memory by itself.
void expect_device_memory_fits(const fi_info& hints, std::uint64_t caps) {
    expect((or_open(hints.domain_attr).mr_mode & FI_MR_HMEM) != 0,
           "caps asks for FI_HMEM, and mr_mode lacks FI_MR_HMEM: Braid knows GPU memory only by its region");
    expect((caps & FI_ATOMIC) == 0,
           "caps asks for FI_HMEM with FI_ATOMIC, and Braid has no atomics on GPU memory");
    // MPI would go on to register other vendors' memory with no dmabuf.
    expect(!is_parallel_runtime(hints) || is_cuda_loaded(),
           "caps asks for FI_HMEM, and this MPI has not loaded the CUDA driver");
}

std::uint64_t choose_caps(const fi_info& hints, fi_ep_type type, std::uint32_t version) {
    std::uint64_t offered = offered_caps(type, version);
    std::uint64_t caps = hints.caps | or_open(hints.tx_attr).caps | or_open(hints.rx_attr).caps |
                         or_open(hints.domain_attr).caps;
    if ((caps & FI_HMEM) != 0) {
        expect_device_memory_fits(hints, caps);
        offered &= ~FI_ATOMIC;
    }
    const bool shares_receives = or_open(hints.ep_attr).rx_ctx_cnt == FI_SHARED_CONTEXT;
    expect(!shares_receives || (caps & offered & (FI_DIRECTED_RECV | abi::tagged_directed_recv)) == 0,
           "caps asks for directed receives, and those of a shared context are from any peer");
    expect_within(caps, offered, FI_TYPE_CAPS, "caps", scope_of(type));

    // FI_SOURCE_ERR, FI_SHARED_AV, FI_AV_USER_ID, FI_NAMED_RX_CTX and FI_HMEM change what a program does, so
    // they come only when asked for.
    if ((caps & (message_kinds | memory_kinds)) == 0) caps |= (message_kinds | memory_kinds) & offered;
    if (hints.caps == 0 && type != FI_EP_MSG) caps |= FI_SOURCE | (shares_receives ? 0 : FI_DIRECTED_RECV);
    if ((caps & message_kinds) != 0 && (caps & message_directions) == 0) caps |= message_directions;
    if ((caps & memory_kinds) != 0 && (caps & memory_directions) == 0) caps |= memory_directions;
    if ((caps & FI_RECV) != 0) caps |= FI_MULTI_RECV;
    if ((caps & memory_targets) != 0) caps |= FI_RMA_EVENT;
    expect((caps & FI_SOURCE_ERR) == 0 || (caps & FI_SOURCE) != 0,
           "caps has FI_SOURCE_ERR without FI_SOURCE");
    return caps | (offered & FI_FENCE) | reach;
}

/// What the transmit and the receive side have in common.
template <class Attributes>
void describe_side(const Attributes& hint, fi_ep_type type, std::size_t default_depth, Attributes& out) {
    expect((hint.op_flags & unsupported_levels) == 0,
           "op_flags asks for FI_MATCH_COMPLETE or FI_COMMIT_COMPLETE, which Braid lacks");
    expect_within(hint.op_flags, default_flags, FI_TYPE_OP_FLAGS, "op_flags");
    out.msg_order = type != FI_EP_DGRAM ? orders : 0;
    expect_within(hint.msg_order, out.msg_order, FI_TYPE_MSG_ORDER, "msg_order", scope_of(type));
    expect(hint.comp_order == 0, "comp_order asks for ordered completions, which Braid lacks");
    out.op_flags = hint.op_flags;
    out.size = hint.size != 0 ? hint.size : default_depth;
    out.iov_limit = grant(hint.iov_limit, max_parts, "iov_limit");
}

void describe_transmit(const fi_tx_attr& hint, fi_ep_type type, std::uint64_t caps, fi_tx_attr& out) {
    grant(hint.size, max_transmit_depth, "tx_attr->size");
    describe_side(hint, type, EndpointOptions().transmit_depth, out);
    out.caps = caps & transmit_caps;
    out.inject_size = grant(hint.inject_size, max_inject_size, "tx_attr->inject_size");
    out.rma_iov_limit = grant(hint.rma_iov_limit, type != FI_EP_DGRAM ? 1 : 0, "tx_attr->rma_iov_limit");
}

void describe_receive(const fi_rx_attr& hint, fi_ep_type type, std::uint64_t caps, fi_rx_attr& out) {
    grant(hint.size, max_receive_depth, "rx_attr->size");
    describe_side(hint, type, default_receive_depth, out);
    out.caps = caps & (receive_caps | newer_caps);
}

/// Only an unconnected, reliable endpoint is scalable.
std::size_t most_contexts(fi_ep_type type) {
    return type == FI_EP_RDM ? max_contexts : 1;
}

std::size_t context_count(std::size_t hint, fi_ep_type type, const char* field) {
    if (hint != FI_SHARED_CONTEXT) grant(hint, most_contexts(type), field);
    return std::max<std::size_t>(hint, 1);
}

void describe_endpoint(const fi_ep_attr& hint, fi_ep_type type, bool impersonating, fi_ep_attr& out) {
    constexpr std::uint32_t own_protocol = AddressFormat::native;
    constexpr std::uint64_t any_tag_layout = 0xaaaa'aaaa'aaaa'aaaa;

    expect(type == FI_EP_RDM || type == FI_EP_MSG || type == FI_EP_DGRAM,
           "ep_attr->type is none of FI_EP_RDM, FI_EP_MSG and FI_EP_DGRAM");
    // Under another provider's name, accept any protocol: programs use it to identify that provider.
    expect(impersonating || hint.protocol == FI_PROTO_UNSPEC || hint.protocol == own_protocol,
           "ep_attr->protocol is another provider's");
    out.type = type;
    out.protocol = hint.protocol != FI_PROTO_UNSPEC ? hint.protocol : own_protocol;
    out.protocol_version = impersonating ? std::max(hint.protocol_version, 1U)
                                         : grant(hint.protocol_version, 1, "ep_attr->protocol_version");
    out.max_msg_size = grant(hint.max_msg_size, max_transfer_size, "ep_attr->max_msg_size");
    const std::size_t ordered_size = type != FI_EP_DGRAM ? max_atomic_size : 0;
    out.max_order_raw_size = grant(hint.max_order_raw_size, ordered_size, "ep_attr->max_order_raw_size");
    out.max_order_war_size = grant(hint.max_order_war_size, ordered_size, "ep_attr->max_order_war_size");
    out.max_order_waw_size = grant(hint.max_order_waw_size, ordered_size, "ep_attr->max_order_waw_size");
    out.mem_tag_format = hint.mem_tag_format != 0 ? hint.mem_tag_format : any_tag_layout;
    out.tx_ctx_cnt = context_count(hint.tx_ctx_cnt, type, "ep_attr->tx_ctx_cnt");
    out.rx_ctx_cnt = context_count(hint.rx_ctx_cnt, type, "ep_attr->rx_ctx_cnt");
    echo_auth_key(hint, out);
}

/// Braid needs no mode, and takes FI_MR_ALLOCATED to register with the NIC only once. Some programs offer
/// the addressing modes and then ignore the answer, so each name answers as that provider does.
int choose_mr_mode(int offered, const Request& request) {
    if (offered == abi::mr_basic || offered == abi::mr_scalable) return offered;
    if (request.version < FI_VERSION(1, 5)) return abi::mr_scalable;
    return offered & traits_of(request.provider).mr_mode;
}

fi_progress default_data_progress(const Request& request) {
    // aws-ofi-nccl is written for efa-direct, whose progress is automatic. Under manual progress its
    // release 1.21 can give a receive to a write although an eager message has it.
    const bool is_for_gpus =
        (or_open(request.hints).caps & FI_HMEM) != 0 && same_name(request.provider, "efa");
    if (is_for_gpus && Settings::from_environment().progress == Progress::automatic) return FI_PROGRESS_AUTO;
    // FI_PROGRESS_AUTO turns on prompt progress, which uses part of a core. So the default is manual.
    return FI_PROGRESS_MANUAL;
}

void describe_domain(const fi_domain_attr& hint, const Request& request, fi_ep_type type,
                     fi_domain_attr& out) {
    expect(hint.data_progress != FI_PROGRESS_AUTO ||
               Settings::from_environment().progress == Progress::automatic,
           "domain_attr->data_progress is FI_PROGRESS_AUTO, and BRAID_PROGRESS is manual");
    out.domain = hint.domain;
    out.threading = hint.threading != FI_THREAD_UNSPEC ? hint.threading : FI_THREAD_SAFE;
    out.control_progress =
        hint.control_progress != FI_PROGRESS_UNSPEC ? hint.control_progress : FI_PROGRESS_AUTO;
    out.data_progress =
        hint.data_progress != FI_PROGRESS_UNSPEC ? hint.data_progress : default_data_progress(request);
    out.resource_mgmt = hint.resource_mgmt != FI_RM_UNSPEC ? hint.resource_mgmt : FI_RM_ENABLED;
    out.av_type = hint.av_type;  // Unspecified stays so, which means that either will do.
    out.mr_mode = choose_mr_mode(hint.mr_mode, request);
    grant(hint.mr_key_size, sizeof(std::uint64_t), "domain_attr->mr_key_size");
    out.mr_key_size = std::max(hint.mr_key_size, traits_of(request.provider).key_size);
    out.cq_data_size = grant(hint.cq_data_size, sizeof(std::uint64_t), "domain_attr->cq_data_size");
    out.cq_cnt = std::max(hint.cq_cnt, many_objects);
    out.ep_cnt = std::max(hint.ep_cnt, many_objects);
    out.tx_ctx_cnt = std::max(hint.tx_ctx_cnt, many_objects);
    out.rx_ctx_cnt = std::max(hint.rx_ctx_cnt, many_objects);
    out.cntr_cnt = std::max(hint.cntr_cnt, many_objects);
    out.mr_cnt = std::max(hint.mr_cnt, many_objects);
    out.max_ep_tx_ctx = grant(hint.max_ep_tx_ctx, most_contexts(type), "domain_attr->max_ep_tx_ctx");
    out.max_ep_rx_ctx = grant(hint.max_ep_rx_ctx, most_contexts(type), "domain_attr->max_ep_rx_ctx");
    out.max_ep_stx_ctx = grant(hint.max_ep_stx_ctx, many_objects, "domain_attr->max_ep_stx_ctx");
    out.max_ep_srx_ctx = grant(hint.max_ep_srx_ctx, many_objects, "domain_attr->max_ep_srx_ctx");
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

}  // namespace

Info describe_attributes(const Request& request, fi_ep_type type) {
    const fi_info& hints = or_open(request.hints);
    // Only the loaded library knows how large these structs are.
    Info info(fi_allocinfo());
    if (!info) throw std::bad_alloc();

    describe_endpoint(or_open(hints.ep_attr), type, request.provider != own_name, *info->ep_attr);
    info->caps = choose_caps(hints, type, request.version);
    describe_transmit(or_open(hints.tx_attr), type, info->caps, *info->tx_attr);
    describe_receive(or_open(hints.rx_attr), type, info->caps, *info->rx_attr);

    describe_domain(or_open(hints.domain_attr), request, type, *info->domain_attr);
    describe_newer_fields(hints.domain_attr, request.version, *info->domain_attr);
    info->domain_attr->caps = info->caps & domain_caps;
    if ((info->caps & FI_HMEM) != 0) info->domain_attr->mr_mode |= FI_MR_HMEM;
    describe_fabric(or_open(hints.fabric_attr), request, *info->fabric_attr);
    if (type == FI_EP_MSG) info->handle = hints.handle;

    // MPICH asks with no hints and takes the first entry that has the most of what it wants. It tunes itself
    // for other providers by their names, so their entries promise less order than Braid's own.
    if (request.hints == nullptr && request.is_beside_own_name) {
        info->tx_attr->msg_order &= FI_ORDER_SAS;
        info->rx_attr->msg_order &= FI_ORDER_SAS;
    }
    return info;
}

void bound_by_mtu(const fi_info& hints, std::size_t mtu, fi_info& out) {
    out.ep_attr->max_msg_size = grant(or_open(hints.ep_attr).max_msg_size, mtu, "ep_attr->max_msg_size");
    out.tx_attr->inject_size = grant(or_open(hints.tx_attr).inject_size,
                                     std::min(mtu, out.tx_attr->inject_size), "tx_attr->inject_size");
}

}  // namespace braid::ofi
