// The types that Endpoint sends and receives as they lie in memory.
#pragma once

#include <array>
#include <type_traits>

#include <braid/types.hpp>

namespace braid {

enum class Claim : std::uintptr_t;
struct PostOptions;
struct ReceiveOptions;

namespace value_traits {

template <class Type, class... Others>
concept OneOf = (std::is_same_v<Type, Others> || ...);

template <class Type, class... Others>
concept ConvertsTo = ((std::is_convertible_v<Type, Others> || std::is_convertible_v<Type&, Others>) || ...);

/// Pointers, iterators, views and references: their own bytes are not what the caller means.
template <class Type>
concept Refers = requires(Type& value) { *value; } || requires(Type& value) { value.begin(); } ||
                 std::is_pointer_v<Type> || std::is_null_pointer_v<Type> || std::is_member_pointer_v<Type> ||
                 !std::is_same_v<std::unwrap_reference_t<Type>, Type>;

template <class Type>
inline constexpr bool is_plain = std::is_trivially_copyable_v<Type> && !Refers<Type>;
template <class Element, std::size_t Size>
inline constexpr bool is_plain<std::array<Element, Size>> = is_plain<std::remove_cv_t<Element>>;
/// An array of char may be a string, whose length is not its size.
template <class Element, std::size_t Size>
inline constexpr bool is_plain<Element[Size]> = is_plain<Element> && !OneOf<Element, char, char8_t>;

/// What the same calls take with another meaning.
template <class Type>
concept Reserved = OneOf<Type, Claim, PostOptions, ReceiveOptions> ||
                   ConvertsTo<Type, Bytes, ConstBytes, std::span<const Bytes>, std::span<const ConstBytes>>;

}  // namespace value_traits

/// Trivially copyable, and no pointer, view or list of parts. A pointer inside a struct goes unnoticed.
template <class Type>
concept PlainValue =
    value_traits::is_plain<std::remove_cvref_t<Type>> && !value_traits::Reserved<std::remove_cvref_t<Type>>;

}  // namespace braid
