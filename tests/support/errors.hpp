// Checks of the Error that a call throws.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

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

/// The message of the Error that the call throws; a test failure if it throws none, or another status.
inline std::string error_of(Status status, const std::function<void()>& call) {
    try {
        call();
    } catch (const Error& error) {
        EXPECT_EQ(error.status(), status) << error.what();
        return error.what();
    }
    ADD_FAILURE() << "no error";
    return "";
}

/// Whether the text contains each of the phrases.
inline testing::AssertionResult mentions(const std::string& text, const std::vector<std::string>& phrases) {
    for (const std::string& phrase : phrases) {
        if (text.find(phrase) != std::string::npos) continue;
        return testing::AssertionFailure() << '"' << text << "\" lacks \"" << phrase << '"';
    }
    return testing::AssertionSuccess();
}

inline testing::AssertionResult mentions(const Error& error, const std::string& phrase) {
    return mentions(std::string(error.what()), std::vector{phrase});
}

}  // namespace braid::test
