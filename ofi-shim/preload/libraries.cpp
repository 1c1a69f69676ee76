#include "ofi-shim/preload/libraries.hpp"

#include <link.h>

#include <cstring>
#include <span>

#include "ofi-shim/preload/text.hpp"

namespace braid::ofi {
namespace {

template <class Predicate>
bool any_object(Predicate matches) {
    const auto visit = [](dl_phdr_info* object, std::size_t, void* predicate) -> int {
        return (*static_cast<Predicate*>(predicate))(*object);
    };
    return dl_iterate_phdr(visit, &matches) != 0;
}

/// The names of an object's dynamic symbols.
std::string_view string_table(const dl_phdr_info& object) {
    std::uintptr_t address = 0;
    std::size_t size = 0;
    for (const ElfW(Phdr) & segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
        if (segment.p_type != PT_DYNAMIC) continue;
        const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(object.dlpi_addr + segment.p_vaddr);
        for (; entry->d_tag != DT_NULL; ++entry) {
            if (entry->d_tag == DT_STRTAB) address = entry->d_un.d_ptr;
            if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
        }
    }
    // The loader does not relocate a dynamic section that is read-only, such as the vDSO's.
    if (address < object.dlpi_addr) address += object.dlpi_addr;
    return {reinterpret_cast<const char*>(address), size};
}

}  // namespace

const char* find_library(std::string_view prefix) {
    const char* path = nullptr;
    any_object([&](const dl_phdr_info& object) {
        if (file_name(object.dlpi_name).starts_with(prefix)) path = object.dlpi_name;
        return path != nullptr;
    });
    return path;
}

bool refers_to(std::string_view symbol) {
    return any_object([&](const dl_phdr_info& object) {
        const std::string_view name = file_name(object.dlpi_name);
        if (name.starts_with("libmpi.") || name.starts_with("libmpi_")) return false;
        return string_table(object).find(symbol) != std::string_view::npos;
    });
}

bool program_has_text(std::string_view text) {
    return any_object([&](const dl_phdr_info& object) {
        const auto has_text = [&](const ElfW(Phdr) & segment) {
            if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R) return false;
            const auto* start = reinterpret_cast<const char*>(object.dlpi_addr + segment.p_vaddr);
            return memmem(start, segment.p_filesz, text.data(), text.size()) != nullptr;
        };
        return *object.dlpi_name == '\0' &&
               std::ranges::any_of(std::span(object.dlpi_phdr, object.dlpi_phnum), has_text);
    });
}

}  // namespace braid::ofi
