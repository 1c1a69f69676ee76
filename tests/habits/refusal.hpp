#pragma once

#include <gtest/gtest.h>

#include <functional>

#include <braid/status.hpp>

namespace braid::test {

/// Whether the call throws an Error with that status, and with those words in its message.
inline testing::AssertionResult is_refused(const std::function<void()>& call, Status status,
                                           std::string_view words) {
    try {
        call();
    } catch (const Error& error) {
        const bool has_words = std::string_view(error.what()).find(words) != std::string_view::npos;
        if (error.status() == status && has_words) return testing::AssertionSuccess();
        return testing::AssertionFailure() << describe(error.status()) << ": " << error.what();
    }
    return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace braid::test
