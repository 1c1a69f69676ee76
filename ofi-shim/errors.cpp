#include "ofi-shim/errors.hpp"

#include <new>

#include <braid/log.hpp>

namespace braid::ofi {

int error_number(Status status) noexcept {
    switch (status) {
    case Status::ok: return FI_SUCCESS;
    case Status::again: return FI_EAGAIN;
    case Status::timed_out:
    case Status::expired:
    case Status::peer_timed_out: return FI_ETIMEDOUT;
    case Status::interrupted: return FI_EINTR;
    case Status::cancelled:
    case Status::peer_cancelled: return FI_ECANCELED;
    case Status::truncated: return FI_ETRUNC;
    case Status::no_message: return FI_ENOMSG;
    case Status::unknown_sender: return FI_EADDRNOTAVAIL;
    case Status::too_large: return FI_EMSGSIZE;
    case Status::invalid_argument:
    case Status::unknown_peer: return FI_EINVAL;
    case Status::unsupported: return FI_EOPNOTSUPP;
    case Status::out_of_memory: return FI_ENOMEM;
    case Status::bad_key:
    case Status::job_key_mismatch: return FI_EKEYREJECTED;
    case Status::out_of_bounds:
    case Status::access_denied: return FI_EACCES;
    case Status::key_in_use: return FI_ENOKEY;
    case Status::peer_closed: return FI_ESHUTDOWN;
    case Status::peer_died: return FI_ECONNABORTED;
    case Status::peer_restarted:
    case Status::peer_reset: return FI_ECONNRESET;
    case Status::unreachable: return FI_EHOSTUNREACH;
    case Status::protocol_error: return FI_EREMOTEIO;
    case Status::device_error: return FI_EIO;
    case Status::address_in_use: return FI_EADDRINUSE;
    case Status::closed: return FI_EOPBADSTATE;
    case Status::bad_memory: return FI_EFAULT;
    case Status::operation_failed: return FI_EAVAIL;
    }
    return FI_EOTHER;
}

void require(bool condition, int number, const char* reason) {
    if (!condition) throw Refusal(number, reason);
}

int report_exception() noexcept {
    try {
        throw;
    } catch (const Refusal& refusal) {
        // Programs probe for optional features, so their absence is no cause for a warning.
        log(refusal.number() == FI_ENOSYS ? LogLevel::info : LogLevel::warn, refusal.what());
        return -refusal.number();
    } catch (const Error& error) {
        // Programs also try keys until they find a free one.
        log(error.status() == Status::key_in_use ? LogLevel::info : LogLevel::warn, error.what());
        return -error_number(error.status());
    } catch (const std::bad_alloc&) {
        return -FI_ENOMEM;
    } catch (const std::exception& error) {
        log(LogLevel::error, error.what());
        return -FI_EOTHER;
    }
}

std::size_t copy_text(std::string_view text, char* buffer, std::size_t capacity) noexcept {
    if (buffer != nullptr && capacity > 0) buffer[text.copy(buffer, capacity - 1)] = '\0';
    return text.size() + 1;
}

const char* error_text(const char* text, char* buffer, std::size_t capacity) noexcept {
    if (buffer == nullptr || capacity == 0) return text;
    copy_text(text, buffer, capacity);
    return buffer;
}

}  // namespace braid::ofi
