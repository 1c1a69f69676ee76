#include "tests/ofi/replacing.hpp"

#include <dlfcn.h>

#include <cstring>
#include <sstream>

namespace braid::test {
namespace {

/// The preload only sets variables, so loading it before libfabric starts is enough.
class Preload : public testing::Environment {
    void SetUp() override {
        setenv("BRAID_REPLACE", "efa,verbs,tcp,net,sockets,udp", 1);
        setenv("FI_PROVIDER", "^shm", 1);
        ASSERT_NE(dlopen(PRELOAD, RTLD_NOW), nullptr) << dlerror();
    }
};
const testing::Environment* const preload = testing::AddGlobalTestEnvironment(new Preload);

}  // namespace

void run_unset(const std::function<void()>& body) {
    run_alone([&] {
        unsetenv("BRAID_DEVICES");
        body();
    });
}

Plan under(const char* provider, std::uint32_t format, const char* domain) {
    return {.adjust_hints = [=](fi_info& hints) {
        std::free(std::exchange(hints.fabric_attr->prov_name, strdup(provider)));
        hints.addr_format = format;
        if (domain != nullptr) hints.domain_attr->name = strdup(domain);
    }};
}

Info ask(const Plan& plan, const char* node, const char* service) {
    const Info hints = braid_hints();
    plan.adjust_hints(*hints);
    return get_info(hints.get(), node, service, node != nullptr || service != nullptr ? FI_SOURCE : 0);
}

std::string text_of(const Station& station, const void* address) {
    char text[128];
    std::size_t length = sizeof text;
    const std::string_view whole = fi_av_straddr(station.av, address, text, &length);
    const std::string_view rest = whole.substr(whole.find("://") + 3);
    return std::string(rest.substr(0, rest.find('/')));
}

std::string new_endpoint(Station& station) {
    return text_of(station, name_of(station.open_endpoint()).data());
}

std::string ip_under(const Plan& plan) {
    Station station(plan);
    const std::string address = new_endpoint(station);
    return address.substr(0, address.rfind(':'));
}

std::string refusal(const Plan& plan) {
    return log_of([&] { EXPECT_FALSE(ask(plan)); });
}

std::string devices_under(const Plan& plan) {
    setenv("BRAID_LOG", "info", 1);
    std::istringstream log(log_of([&] { Station(plan).open_endpoint(); }));
    std::string devices;
    std::string previous;
    for (std::string word; log >> word; previous = word) {
        if (word == "sent") devices += (devices.empty() ? "" : ",") + previous;
    }
    return devices;
}

}  // namespace braid::test
