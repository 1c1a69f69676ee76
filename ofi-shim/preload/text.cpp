#include "ofi-shim/preload/text.hpp"

#include <dlfcn.h>
#include <unistd.h>

namespace braid::ofi {

void set_variable(std::string_view name, std::string_view value) {
    const auto set = reinterpret_cast<decltype(&setenv)>(dlsym(RTLD_NEXT, "setenv"));
    set(Text(name).c_str(), Text(value).c_str(), 1);
}

void unset_variable(std::string_view name) {
    const auto unset = reinterpret_cast<decltype(&unsetenv)>(dlsym(RTLD_NEXT, "unsetenv"));
    unset(Text(name).c_str());
}

void warn(std::string_view line) {
    if (mentions(variable("BRAID_LOG"), "off") || mentions(variable("BRAID_LOG"), "error")) return;
    Text printable;
    for (const char& byte : line)
        printable << (byte >= ' ' && byte <= '~' ? std::string_view(&byte, 1) : "?");
    dprintf(STDERR_FILENO, "braid[%d] warn: %s\n", getpid(), printable.c_str());
}

}  // namespace braid::ofi
