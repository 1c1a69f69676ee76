#include "efa-model/report.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

namespace efa_model {
namespace {

/// A breach on the data path tends to repeat with every packet.
constexpr std::uint64_t most_printed_of_a_kind = 5;

}  // namespace

void Report::follow(const Settings& settings) {
    if (settings.counters_file != counters_path_) share_counters(settings.counters_file);
    if (settings.dump_file == dump_path_) return;
    dump_.reset();
    dump_path_.clear();
    if (settings.dump_file.empty()) return;
    dump_.reset(open(settings.dump_file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
    if (!dump_) fail("open EFA_MODEL_DUMP " + settings.dump_file);
    dump_path_ = settings.dump_file;
}

void Report::share_counters(const std::string& path) {
    Mapped<Values> mapped;
    if (!path.empty()) {
        const File file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644));
        if (!file || (lseek(file.fd(), 0, SEEK_END) == 0 && ftruncate(file.fd(), sizeof(Values)) != 0)) {
            fail("open EFA_MODEL_COUNTERS " + path);
        }
        mapped = map_as<Values>(file.fd());
        if (!mapped) {
            throw std::runtime_error("EFA_MODEL_COUNTERS: " + path +
                                     " holds something else; name a new or empty file");
        }
    }
    shared_ = std::move(mapped);
    values_ = shared_ ? shared_.get() : &own_;
    counters_path_ = path;
}

void Report::count(Counter counter, std::uint64_t amount) {
    (*values_)[static_cast<std::size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
}

void Report::lower(Counter counter, std::uint64_t amount) {
    auto& gauge = (*values_)[static_cast<std::size_t>(counter)];
    std::uint64_t value = gauge;
    while (!gauge.compare_exchange_weak(value, value - std::min(value, amount))) continue;
}

void Report::breach(Counter kind, Place place, const std::string& what) {
    const auto index = static_cast<std::size_t>(kind);
    if (++printed_[index] <= most_printed_of_a_kind) {
        const char* suffix = printed_[index] == most_printed_of_a_kind ? " (more are only counted)" : "";
        complain(std::string(counter_names[index]) + " on host " + std::to_string(place.host) + ", QP " +
                 std::to_string(place.queue_pair) + ": " + what + suffix);
    }
    count(Counter::breaches);
    count(kind);
}

void Report::dump(const char* queue, Place place, const void* descriptor, std::size_t size) {
    if (!dump_) return;
    std::string hex;
    for (std::size_t i = 0; i < size; ++i) {
        const std::uint8_t byte = static_cast<const std::uint8_t*>(descriptor)[i];
        hex += "0123456789abcdef"[byte >> 4];
        hex += "0123456789abcdef"[byte & 15];
    }
    dprintf(dump_.fd(), "%s %u %u %s\n", queue, place.host, place.queue_pair, hex.c_str());
}

}  // namespace efa_model
