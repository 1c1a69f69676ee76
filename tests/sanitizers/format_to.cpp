// Clang and GCC give different names to the template behind fmt::format_to, so the copy in libfmt is of no
// use to the sanitized product. This makes one under Clang's name.

#include <fmt/format.h>

void instantiate_format_to(fmt::appender out) {
    fmt::format_to(out, "{}", 0);
}
