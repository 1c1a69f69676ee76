// Braid's statuses and exceptions, as libfabric's error numbers.
#pragma once

#include <rdma/fi_errno.h>

#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include <braid/status.hpp>

namespace braid::ofi {

/// Positive, as error entries hold it. Calls return it negated.
int error_number(Status status) noexcept;

/// A set-up call that the shim turns down. The text says why, for the log.
class Refusal : public std::runtime_error {
public:
    Refusal(int number, const std::string& reason) : std::runtime_error(reason), number_(number) {}

    int number() const noexcept { return number_; }

private:
    int number_;
};

/// Throws Refusal unless the condition holds.
void require(bool condition, int number, const char* reason);

/// Inside a catch block: logs the exception and gives the negative number to return for it.
int report_exception() noexcept;

/// Copies as much as fits, always terminated, and returns the size that all of it needs.
std::size_t copy_text(std::string_view text, char* buffer, std::size_t capacity) noexcept;

/// What fi_cq_strerror and fi_eq_strerror return: the text, in the caller's buffer if there is one.
const char* error_text(const char* text, char* buffer, std::size_t capacity) noexcept;

/// Where an error entry's err_data goes: in the caller's buffer if the entry names one, and else in the
/// queue's. `has_size` is false before API 1.5, which has no err_data_size.
template <class Entry>
std::span<char> error_data_buffer(const Entry& entry, bool has_size, std::span<char> of_queue) noexcept {
    // A reused entry still points at the queue's buffer, with the previous error's size.
    const bool has_own =
        has_size && entry.err_data_size > 0 && entry.err_data != nullptr && entry.err_data != of_queue.data();
    return has_own ? std::span(static_cast<char*>(entry.err_data), entry.err_data_size) : of_queue;
}

}  // namespace braid::ofi
