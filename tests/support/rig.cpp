#include "tests/support/rig.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string>
#include <system_error>

#include "driver/descriptor.hpp"

namespace braid::test {
namespace {

const char* variable(const std::string& prefix, int place) {
    const char* value = std::getenv((prefix + std::to_string(place)).c_str());
    return value != nullptr && *value != '\0' ? value : nullptr;
}

int count_places() {
    int count = 0;
    while (variable("RIG_DEVICES_", count) || variable("RIG_NETNS_", count) || variable("RIG_ENV_", count)) {
        ++count;
    }
    return std::max(count, 1);
}

void enter_namespace(const std::string& name) {
    const std::string path = name.starts_with('/') ? name : "/run/netns/" + name;
    const Descriptor space(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!space || ::setns(space.get(), CLONE_NEWNET) != 0) {
        throw std::system_error(errno, std::generic_category(), "entering " + path);
    }
    // As `ip netns exec` does: /sys/class/net shows the namespace of whoever mounted it.
    if (::unshare(CLONE_NEWNS) != 0 || ::mount("", "/", "none", MS_SLAVE | MS_REC, nullptr) != 0) {
        throw std::system_error(errno, std::generic_category(), "making private mounts for " + path);
    }
    ::umount2("/sys", MNT_DETACH);
    if (::mount("sysfs", "/sys", "sysfs", MS_RDONLY, nullptr) != 0) {
        throw std::system_error(errno, std::generic_category(), "mounting /sys for " + path);
    }
}

void set_variables(const std::string& pairs) {
    std::istringstream words(pairs);
    for (std::string pair; words >> pair;) {
        const std::size_t equals = pair.find('=');
        if (equals == std::string::npos) throw std::invalid_argument("RIG_ENV needs NAME=VALUE, not " + pair);
        ::setenv(pair.substr(0, equals).c_str(), pair.substr(equals + 1).c_str(), 1);
    }
}

}  // namespace

void enter_rig(int place) {
    place %= count_places();
    // A rig may have more places than namespaces, and no host may be left on the machine's own network.
    int namespaces = 0;
    while (variable("RIG_NETNS_", namespaces) != nullptr) ++namespaces;
    const char* name = variable("RIG_NETNS_", place);
    if (name == nullptr && namespaces > 0) name = variable("RIG_NETNS_", place % namespaces);
    if (name != nullptr) enter_namespace(name);
    if (const char* devices = variable("RIG_DEVICES_", place)) ::setenv("BRAID_DEVICES", devices, 1);
    if (const char* pairs = variable("RIG_ENV_", place)) set_variables(pairs);
    const char* devices = std::getenv("BRAID_DEVICES");
    if (devices == nullptr || *devices == '\0') ::setenv("BRAID_DEVICES", "udp:lo", 1);
}

std::chrono::milliseconds scaled(std::chrono::milliseconds limit) {
    const char* text = std::getenv("RIG_SLOW");
    const double factor = text != nullptr ? std::max(std::strtod(text, nullptr), 1.0) : 1.0;
    return std::chrono::duration_cast<std::chrono::milliseconds>(limit * factor);
}

std::chrono::milliseconds patience() {
    return scaled(std::chrono::seconds(30));
}

}  // namespace braid::test
