// Strings and variables for the preload, which has no C++ runtime.
#pragma once

#include <cstdio>
#include <string_view>

#include "ofi-shim/names.hpp"

namespace braid::ofi {

/// A string that grows.
class Text {
public:
    Text() : stream_(open_memstream(&text_, &size_)) {}
    explicit Text(std::string_view first) : Text() { *this << first; }
    Text(const Text&) = delete;
    Text& operator=(const Text&) = delete;
    ~Text() {
        if (stream_ != nullptr) std::fclose(stream_);
        std::free(text_);
    }

    Text& operator<<(std::string_view part) {
        if (stream_ != nullptr && !part.empty()) std::fwrite(part.data(), 1, part.size(), stream_);
        return *this;
    }
    /// Appends to a list.
    Text& add(std::string_view item, std::string_view separator) {
        return *this << (view().empty() || item.empty() ? "" : separator) << item;
    }
    const char* c_str() { return stream_ != nullptr && std::fflush(stream_) == 0 ? text_ : ""; }
    std::string_view view() { return c_str(); }

private:
    char* text_ = nullptr;
    std::size_t size_ = 0;
    std::FILE* stream_;
};

/// These call the C library's functions. Bash has its own, which lose changes that are made before its main.
void set_variable(std::string_view name, std::string_view value);
void unset_variable(std::string_view name);

/// "NAME" of "NAME=VALUE".
inline std::string_view name_in(std::string_view assignment) {
    return {assignment.data(), std::min(assignment.find('='), assignment.size())};
}

inline std::string_view file_name(std::string_view path) {
    path.remove_prefix(path.rfind('/') + 1);
    return path;
}

/// Writes a line as Braid's log does, unless BRAID_LOG is off or error.
void warn(std::string_view line);

}  // namespace braid::ofi
