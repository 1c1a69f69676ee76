// The public types as text: to_string(), operator<<, std::format, and fmt if that is included first.
//
// All are templates, so that a program's own overload or formatter for one of these types still wins.
#pragma once

#include <iosfwd>
#include <string>
#include <version>
#ifdef __cpp_lib_format
#include <format>
#endif

#include <braid/endpoint.hpp>
#include <braid/log.hpp>

namespace braid {
namespace printing {

struct BRAID_API Text {
    // The enumerator's name, which is static.
    static const char* of(Status status) noexcept;
    static const char* of(Operation operation) noexcept;
    static const char* of(Level level) noexcept;
    static const char* of(Progress progress) noexcept;
    static const char* of(Threading threading) noexcept;
    static const char* of(MemoryKind kind) noexcept;
    static const char* of(GpuPath path) noexcept;
    static const char* of(LogLevel level) noexcept;
    static const char* of(Datatype type) noexcept;
    static const char* of(AtomicOp op) noexcept;
    static const char* of(ConnectionEvent::Kind kind) noexcept;

    static std::string of(PeerId peer);
    static std::string of(const Address& address);
    static std::string of(const Completion& completion);
    static std::string of(const Failure& failure);

    template <class Other>
    static void of(const Other&) = delete;
};

/// Whose of() gives the text of a type. group.hpp adds its own types.
template <class Type>
struct TextOf : Text {};

template <class Type>
concept Printable = requires(const Type& value) { TextOf<Type>::of(value); };

}  // namespace printing

/// An enumerator's name as a `const char*`, such as "peer_died", or else one line as a std::string.
template <printing::Printable Type>
auto to_string(const Type& value) {
    return printing::TextOf<Type>::of(value);
}

template <class Traits, printing::Printable Type>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const Type& value) {
    return out << printing::TextOf<Type>::of(value);
}

}  // namespace braid

#ifdef __cpp_lib_format
template <braid::printing::Printable Type>
struct std::formatter<Type, char> : std::formatter<std::string_view> {
    auto format(const Type& value, auto& context) const {
        return std::formatter<std::string_view>::format(braid::to_string(value), context);
    }
};
#endif

#ifdef FMT_VERSION
// It takes no width, since fmt's own formatter for strings needs more than <fmt/core.h>.
template <braid::printing::Printable Type>
struct fmt::formatter<Type, char> {
    constexpr auto parse(format_parse_context& context) { return context.begin(); }
    auto format(const Type& value, format_context& context) const {
        return fmt::format_to(context.out(), "{}", braid::to_string(value));
    }
};
#endif
