// The facts are those of platform-aws.cpp in aws-ofi-nccl 1.21.
#include "ofi-shim/preload/nccl.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "ofi-shim/preload/text.hpp"

namespace braid::ofi {
namespace {

/// Whether the plugin takes this host for an instance of that type.
bool is_instance(std::string_view type) {
    if (const char* forced = std::getenv("OFI_NCCL_FORCE_PRODUCT_NAME")) return forced == type;
    const int file = open("/sys/devices/virtual/dmi/id/product_name", O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    char text[64];
    const ssize_t size = read(file, text, sizeof text);
    close(file);
    std::string_view lines(text, std::max<ssize_t>(size, 0));
    return take_item(lines, "\n") == type;
}

}  // namespace

void steer_nccl() {
    if (std::getenv("NCCL_PROTO") == nullptr && is_instance("p5en.48xlarge"))
        set_variable("NCCL_PROTO", "simple");
}

}  // namespace braid::ofi
