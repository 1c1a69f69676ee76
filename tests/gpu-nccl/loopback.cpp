// aws-ofi-nccl takes its node id from the address of an interface, and does not start if the only one is
// loopback. This hides that flag from the plugin alone, so that the check's namespace needs no other
// interface.

#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <cstdlib>
#include <cstring>

namespace {

bool is_in_plugin(const void* code) {
    const char* plugin = std::getenv("NCCL_NET_PLUGIN");
    Dl_info module{};
    return plugin != nullptr && dladdr(code, &module) != 0 && std::strcmp(module.dli_fname, plugin) == 0;
}

}  // namespace

extern "C" int getifaddrs(ifaddrs** list) noexcept {
    const auto real = reinterpret_cast<int (*)(ifaddrs**)>(dlsym(RTLD_NEXT, "getifaddrs"));
    const int result = real(list);
    if (result != 0 || !is_in_plugin(__builtin_return_address(0))) return result;
    for (ifaddrs* entry = *list; entry != nullptr; entry = entry->ifa_next) entry->ifa_flags &= ~IFF_LOOPBACK;
    return 0;
}
