#include "ofi-shim/shared_context.hpp"

#include "ofi-shim/option_value.hpp"
#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

using Shared = SharedReceiveContext;

ssize_t receive_message(Shared& shared, const fi_msg* message, std::uint64_t flags) {
    if ((flags & peek_flags) != 0) return -FI_EBADFLAGS;
    const fi_msg_tagged untagged{.msg_iov = message->msg_iov,
                                 .iov_count = message->iov_count,
                                 .addr = message->addr,
                                 .context = message->context};
    return shared.post(untagged, false, flags);
}

ssize_t receive_parts(Shared& shared, const iovec* list, void** desc, std::size_t count, fi_addr_t from,
                      void* context) {
    const fi_msg message{list, desc, count, from, context};
    return receive_message(shared, &message, shared.default_flags);
}

ssize_t receive(Shared& shared, void* buffer, std::size_t length, void* desc, fi_addr_t from, void* context) {
    const iovec part{buffer, length};
    return receive_parts(shared, &part, &desc, 1, from, context);
}

ssize_t tagged_receive_message(Shared& shared, const fi_msg_tagged* message, std::uint64_t flags) {
    return shared.post(*message, true, flags);
}

ssize_t tagged_receive_parts(Shared& shared, const iovec* list, void** desc, std::size_t count,
                             fi_addr_t from, std::uint64_t tag, std::uint64_t ignore, void* context) {
    return shared.post({list, desc, count, from, tag, ignore, context}, true,
                       shared.default_flags & ~FI_MULTI_RECV);
}

ssize_t tagged_receive(Shared& shared, void* buffer, std::size_t length, void* desc, fi_addr_t from,
                       std::uint64_t tag, std::uint64_t ignore, void* context) {
    const iovec part{buffer, length};
    return tagged_receive_parts(shared, &part, &desc, 1, from, tag, ignore, context);
}

ssize_t cancel(Shared& shared, void* context) noexcept {
    return shared.core.cancel(context) == Status::out_of_memory ? -FI_ENOMEM : 0;
}

fi_ops_ep context_ops{
    .size = sizeof(fi_ops_ep),
    .cancel = call<&cancel>,
    .getopt = call<&Shared::get_option>,
    .setopt = call<&Shared::set_option>,
    .tx_ctx = unsupported,
    .rx_ctx = unsupported,
    .rx_size_left = unsupported,
    .tx_size_left = unsupported,
};

/// fi_ops_msg or fi_ops_tagged, which have the same slots.
template <class Table, auto Receive, auto ReceiveParts, auto ReceiveMessage>
Table receive_only_ops{
    .size = sizeof(Table),
    .recv = call<Receive>,
    .recvv = call<ReceiveParts>,
    .recvmsg = call<ReceiveMessage>,
    .send = unsupported,
    .sendv = unsupported,
    .sendmsg = unsupported,
    .inject = unsupported,
    .senddata = unsupported,
    .injectdata = unsupported,
};

}  // namespace

SharedTransmitContext::SharedTransmitContext(Domain& parent, void* context)
    : Object(FI_CLASS_STX_CTX, context), domain(parent) {}

SharedReceiveContext::SharedReceiveContext(Domain& parent, const fi_rx_attr* attributes, void* context)
    : Object(FI_CLASS_SRX_CTX, context),
      domain(parent),
      core(parent.core),
      default_flags(attributes != nullptr ? attributes->op_flags & ~peek_flags : 0),
      caps_(attributes != nullptr ? attributes->caps : 0) {
    install_unsupported_tables(*this);
    ops = &context_ops;
    msg = &receive_only_ops<fi_ops_msg, &receive, &receive_parts, &receive_message>;
    tagged =
        &receive_only_ops<fi_ops_tagged, &tagged_receive, &tagged_receive_parts, &tagged_receive_message>;
}

int SharedReceiveContext::control(int command, void* /*argument*/) {
    return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

int SharedReceiveContext::get_option(int level, int name, void* value, std::size_t* length) const {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
    return write_option<std::size_t>(min_multi_receive_, value, length);
}

int SharedReceiveContext::set_option(int level, int name, const void* value, std::size_t length) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
    min_multi_receive_ = read_option<std::size_t>(value, length);
    return 0;
}

void SharedReceiveContext::add(Endpoint& member) {
    const std::lock_guard lock(mutex_);
    members_.push_back(&member);
    is_selective_ = std::ranges::all_of(members_, [](Endpoint* each) { return each->receive.is_quiet(0); });
}

void SharedReceiveContext::remove(Endpoint& member) {
    const std::lock_guard lock(mutex_);
    std::erase(members_, &member);
    std::erase_if(claims_, [&](const auto& claim) { return claim.second == &member; });
}

ssize_t SharedReceiveContext::post(const fi_msg_tagged& message, bool is_tagged, std::uint64_t flags) {
    require((caps_ & FI_DIRECTED_RECV) == 0 || message.addr == FI_ADDR_UNSPEC, FI_EOPNOTSUPP,
            "a shared receive context takes no directed receives; post them on an endpoint");
    const ReceiveOptions options{.tag = is_tagged ? std::optional(message.tag) : std::nullopt,
                                 .ignore = message.ignore,
                                 .context = message.context,
                                 .quiet = is_selective_ && (flags & FI_COMPLETION) == 0};
    if ((flags & peek_flags) != 0) return look(message, options, flags);

    const bool is_many = (flags & FI_MULTI_RECV) != 0;
    if (message.iov_count > max_parts || (is_many && message.iov_count != 1)) return -FI_EINVAL;
    std::array<Bytes, max_parts> parts;
    std::ranges::transform(std::span(message.msg_iov, message.iov_count), parts.begin(),
                           [](const iovec& part) { return bytes_of(part.iov_base, part.iov_len); });
    return -error_number(is_many ? core.receive_many(parts[0], min_multi_receive_, options)
                                 : core.receive({parts.data(), message.iov_count}, options));
}

/// Messages wait at their endpoints, so each is asked in turn. A miss is reported by the last.
ssize_t SharedReceiveContext::look(const fi_msg_tagged& message, const ReceiveOptions& options,
                                   std::uint64_t flags) {
    const std::lock_guard lock(mutex_);
    if ((flags & FI_PEEK) == 0) {
        const auto claim = claims_.find(message.context);
        if (claim == claims_.end()) return -FI_EINVAL;
        const ssize_t result = peek_or_claim(*claim->second, message, options, flags);
        if (result == 0) claims_.erase(claim);
        return result;
    }
    if (members_.empty()) return -FI_EOPBADSTATE;
    const auto has_message = [&](Endpoint* member) { return member->core->peek(options).has_value(); };
    const auto member = std::ranges::find_if(members_, has_message);
    if (member == members_.end()) return -error_number(complete_miss(*members_.back(), options));
    if ((flags & (FI_CLAIM | FI_DISCARD)) == FI_CLAIM) claims_[message.context] = *member;
    return peek_or_claim(**member, message, options, flags);
}

int open_shared_transmit_context(Domain& domain, fi_tx_attr* /*attributes*/, fid_stx** handle,
                                 void* context) {
    require(handle != nullptr, FI_EINVAL, "a null argument to fi_stx_context");
    *handle = new SharedTransmitContext(domain, context);
    return 0;
}

int open_shared_receive_context(Domain& domain, fi_rx_attr* attributes, fid_ep** handle, void* context) {
    require(handle != nullptr, FI_EINVAL, "a null argument to fi_srx_context");
    *handle = new SharedReceiveContext(domain, attributes, context);
    return 0;
}

}  // namespace braid::ofi
