#include "tools/json.hpp"

#include <nlohmann/json.hpp>

namespace braid::tools {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

template <class T>
Json or_null(const T& value, const T& unknown) {
    return value == unknown ? Json() : Json(value);
}

std::string document(const char* command, const Json& fields) {
    Json whole = {
        {"format_version", json_format_version}, {"command", command}, {"braid_version", version()}};
    whole.update(fields);
    // Interface names and settings can hold any bytes.
    return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json describe(const Device& device) {
    return {{"name", device.name},
            {"chosen", device.chosen},
            {"usable", device.usable},
            {"reason", or_null(device.reason, {})},
            {"address", or_null(device.address, {})},
            {"pci_address", or_null(device.pci_address, {})},
            {"numa_node", or_null(device.numa_node, -1)},
            {"bits_per_second", or_null(device.bits_per_second, {})},
            {"mtu", or_null(device.mtu, {})},
            {"detail", or_null(device.detail, {})}};
}

Json describe(const perf::Result& result) {
    Json row = {{"test", result.test->name},
                {"size", result.size},
                {"iterations", result.iterations},
                {"seconds", result.seconds}};
    if (const auto& latency = result.latency) {
        row["latency_us"] = {{"min", latency->least},
                             {"median", latency->median},
                             {"p99", or_null(latency->p99)},
                             {"p99.9", or_null(latency->p999)},
                             {"max", latency->most}};
    } else {
        row["window"] = result.window;
        row["per_second"] = result.per_second();
        row["bytes_per_second"] = result.bytes_per_second();
    }
    return row;
}

Json describe(const perf::Traffic& link) {
    return {{"device", std::string(link.device)},    {"packets_sent", link.packets_sent},
            {"bytes_sent", link.bytes_sent},         {"packets_received", link.packets_received},
            {"bytes_received", link.bytes_received}, {"packets_resent", link.packets_resent},
            {"rdma_bytes", link.rdma_bytes}};
}

template <class T>
Json describe_each(const std::vector<T>& items) {
    Json list = Json::array();
    for (const T& item : items) list.push_back(describe(item));
    return list;
}

}  // namespace

std::string to_json(const HostInfo& host) {
    const Json settings = {{"devices", or_null(host.settings.devices, {})},
                           {"peer_timeout_ms", host.settings.peer_timeout.count()},
                           {"progress", host.settings.progress == Progress::manual ? "manual" : "auto"},
                           {"has_job_key", !host.settings.job_key.empty()}};
    const Json limits = {{"transfer_bytes", max_transfer_size},
                         {"inject_bytes", max_inject_size},
                         {"atomic_bytes", max_atomic_size},
                         {"parts", max_parts},
                         {"locked_memory_bytes", or_null(host.locked_memory)}};
    return document("info",
                    {{"devices", describe_each(host.devices)}, {"settings", settings}, {"limits", limits}});
}

std::string to_json(const PerfReport& report) {
    const Json links = {{"client", describe_each(report.client_links)},
                        {"server", describe_each(report.server_links)}};
    return document(
        "perf",
        {{"transport", report.transport}, {"results", describe_each(report.results)}, {"links", links}});
}

std::string to_json(const std::vector<ModelCounter>& counters) {
    Json values;
    for (const auto& [name, value] : counters) values[name] = value;
    return document("efa-model", {{"counters", values}});
}

}  // namespace braid::tools
