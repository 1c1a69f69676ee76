#include "ofi-shim/preload/mca.hpp"

#include <unistd.h>

#include <climits>

namespace braid::ofi {
namespace {

constexpr std::string_view blanks = " \t\r\n";

/// The folder is compiled into Open MPI. It is PREFIX/etc, except in Debian's and Red Hat's packages.
void add_system_files(Text& files) {
    const auto add = [&](std::string_view folder, std::string_view rest) {
        files.add(folder, ",") << rest << "/openmpi-mca-params.conf";
    };
    if (!variable("OPAL_SYSCONFDIR").empty()) return add(variable("OPAL_SYSCONFDIR"), "");
    if (!variable("OPAL_PREFIX").empty()) return add(variable("OPAL_PREFIX"), "/etc");

    char path[PATH_MAX] = {};
    if (readlink("/proc/self/exe", path, sizeof path - 1) <= 0) return;
    std::string_view folder = path;
    folder.remove_suffix(file_name(folder).size());
    if (folder == "/usr/bin/") return add("/etc/openmpi", "");
    if (folder == "/usr/lib64/openmpi/bin/") return add(variable("MPI_SYSCONFIG"), "");
    add(folder, "../etc");
}

/// Those that take precedence come first.
void list_files(const Process& mpirun, Text& files) {
    const std::span<char*> options = mpirun.options();
    for (std::size_t index = 0; index + 1 < options.size(); ++index) {
        if (mentions("tune,am", option_name(options[index]))) files.add(options[index + 1], ",");
    }
    char** const flag = mca_flag(mpirun, "mca_base_param_files");
    const std::string_view chosen = flag != nullptr ? *flag : variable("OMPI_MCA_mca_base_param_files");
    files.add(chosen, ",");
    if (!chosen.empty()) return;
    files.add(variable("HOME"), ",") << "/.openmpi/mca-params.conf";
    add_system_files(files);
}

/// Takes a word off the line, or a text in quotes.
std::string_view take_word(std::string_view& line) {
    line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
    if (!line.starts_with('"') && !line.starts_with('\'')) return take_item(line, blanks);
    const std::string_view quoted = take_item(line, {line.data(), 1});
    if (!line.empty()) line.remove_prefix(1);
    return quoted;
}

/// A line is "NAME = VALUE", or has any number of "--mca NAME VALUE" and "-x VARIABLE". The name of the
/// last kind is "-x".
template <class Visitor>
void parse_line(std::string_view line, Visitor& visit) {
    line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
    if (line.starts_with('#')) return;
    if (!line.starts_with('-')) {
        const std::string_view name = take_item(line, " \t=");
        line.remove_prefix(std::min(line.find_first_not_of(" \t="), line.size()));
        line.remove_suffix(line.size() - (line.find_last_not_of(blanks) + 1));
        return visit(name, line);
    }
    for (auto word = take_word(line); word.starts_with('-'); word = take_word(line)) {
        const std::string_view name = is_mca_option(word) ? take_word(line) : "-x";
        visit(name, take_word(line));
    }
}

template <class Visitor>
void for_each_parameter(const Process& mpirun, Visitor visit) {
    Text files;
    list_files(mpirun, files);
    char* line = nullptr;
    std::size_t capacity = 0;
    std::string_view rest = files.view();
    for (auto path = take_item(rest, ","); !path.empty(); path = take_item(rest, ",")) {
        std::FILE* file = std::fopen(Text(path).c_str(), "re");
        if (file == nullptr) continue;
        while (getline(&line, &capacity, file) > 0) parse_line(line, visit);
        std::fclose(file);
    }
    std::free(line);
}

}  // namespace

char** mca_flag(const Process& mpirun, std::string_view name) {
    const std::span<char*> options = mpirun.options();
    for (std::size_t index = 0; index + 2 < options.size(); ++index) {
        if (is_mca_option(options[index]) && options[index + 1] == name) return &options[index + 2];
    }
    return nullptr;
}

bool read_mca_files(const Process& mpirun, std::string_view name, Text& value) {
    bool found = false;
    for_each_parameter(mpirun, [&](std::string_view each_name, std::string_view each_value) {
        if (found || each_name != name) return;
        value << each_value;
        found = true;
    });
    return found;
}

void read_mca_exports(const Process& mpirun, Text& list) {
    for_each_parameter(mpirun, [&](std::string_view name, std::string_view value) {
        if (name == "-x") list.add(value, ";");
    });
}

}  // namespace braid::ofi
