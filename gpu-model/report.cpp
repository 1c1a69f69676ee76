#include "gpu-model/report.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "gpu-model/system.hpp"

namespace gpu_model {
namespace {

/// A breach on the data path tends to repeat with every message.
constexpr std::uint64_t most_printed_of_a_kind = 5;

/// Null, with a complaint, unless the file is empty or has this size.
void* map_counters(const std::string& path, off_t size) {
    const File file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644));
    const off_t found = file ? lseek(file.fd(), 0, SEEK_END) : -1;
    if (found > 0 && found != size) {
        complain("GPU_MODEL_COUNTERS: " + path + " holds something else; name a new or empty file");
        return nullptr;
    }
    if (found >= 0 && ftruncate(file.fd(), size) == 0) {
        void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd(), 0);
        if (address != MAP_FAILED) return address;
    }
    complain("cannot open GPU_MODEL_COUNTERS " + path + ": " + std::strerror(errno));
    return nullptr;
}

}  // namespace

Report::Report() {
    const char* path = std::getenv("GPU_MODEL_COUNTERS");
    if (path && *path) totals_ = static_cast<Values*>(map_counters(path, sizeof(Values)));
}

Report::~Report() {
    if (totals_) munmap(totals_, sizeof(Values));
}

void Report::count(Counter counter, std::uint64_t amount) {
    const auto index = static_cast<std::size_t>(counter);
    own_[index] += amount;
    if (totals_) (*totals_)[index] += amount;
}

void Report::breach(Counter kind, const std::string& what) {
    count(Counter::breaches);
    count(kind);
    if (value(kind) > most_printed_of_a_kind) return;
    const char* suffix = value(kind) == most_printed_of_a_kind ? " (more are only counted)" : "";
    complain(std::string(counter_names[static_cast<std::size_t>(kind)]) + ": " + what + suffix);
}

std::uint64_t Report::total(Counter counter) const {
    return totals_ ? (*totals_)[static_cast<std::size_t>(counter)].load() : UINT64_MAX;
}

}  // namespace gpu_model
