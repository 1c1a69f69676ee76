#include "efa-model/trap.hpp"

#include <fcntl.h>
#include <link.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>

namespace efa_model {
namespace {

struct CodeRange {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
};

CodeRange find_libefa() {
    const auto visit = [](dl_phdr_info* library, std::size_t, void* result) {
        if (!std::strstr(library->dlpi_name, "libefa")) return 0;
        for (int i = 0; i < library->dlpi_phnum; ++i) {
            const auto& segment = library->dlpi_phdr[i];
            if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
            const std::uintptr_t begin = library->dlpi_addr + segment.p_vaddr;
            *static_cast<CodeRange*>(result) = {begin, begin + segment.p_memsz};
        }
        return 1;
    };
    CodeRange range;
    dl_iterate_phdr(visit, &range);
    return range;
}

uffdio_range range_of(void* page) {
    return {reinterpret_cast<std::uintptr_t>(page), page_size()};
}

}  // namespace

void DoorbellTrap::start() {
    started_ = true;
    // valgrind runs one thread at a time, so the device thread could never release a caught one.
    if (under_valgrind()) return;
    faults_.reset(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
    uffdio_api api{.api = UFFD_API, .features = UFFD_FEATURE_THREAD_ID | UFFD_FEATURE_WP_HUGETLBFS_SHMEM};
    if (ioctl(faults_.fd(), UFFDIO_API, &api) != 0) faults_.reset();
}

bool DoorbellTrap::adopt(void* page) {
    if (!started_) start();
    const CodeRange libefa = find_libefa();
    libefa_begin_ = libefa.begin;
    libefa_end_ = libefa.end;
    uffdio_register request{.range = range_of(page), .mode = UFFDIO_REGISTER_MODE_WP};
    return faults_ && ioctl(faults_.fd(), UFFDIO_REGISTER, &request) == 0;
}

void DoorbellTrap::set_guard(void* page, bool on) const {
    uffdio_writeprotect request{.range = range_of(page), .mode = on ? UFFDIO_WRITEPROTECT_MODE_WP : 0};
    ioctl(faults_.fd(), UFFDIO_WRITEPROTECT, &request);
}

std::optional<DoorbellTrap::Write> DoorbellTrap::next_write() const {
    uffd_msg message{};
    if (!faults_ || read(faults_.fd(), &message, sizeof message) != sizeof message) return std::nullopt;
    const auto& fault = message.arg.pagefault;
    return Write{reinterpret_cast<void*>(fault.address), static_cast<int>(fault.feat.ptid)};
}

Counter DoorbellTrap::author_in(int thread) const {
    const std::string path = "/proc/self/task/" + std::to_string(thread) + "/syscall";
    const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    // A thread that sleeps in a fault shows "-1", its stack pointer and its program counter. One that is
    // still on its way to sleep shows "running".
    for (int attempt = 0; file && attempt < 100; ++attempt) {
        char text[128] = {};
        std::uintptr_t counter = 0;
        if (pread(file.fd(), text, sizeof text - 1, 0) <= 0) break;
        if (std::sscanf(text, "-1 %*s %" SCNxPTR, &counter) == 1) {
            const bool in_libefa = counter >= libefa_begin_ && counter < libefa_end_;
            return in_libefa ? Counter::posts_by_libefa : Counter::posts_direct;
        }
        usleep(100);
    }
    return Counter::posts_unobserved;
}

}  // namespace efa_model
