#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace braid::driver {

/// A fixture that puts an empty folder in the place of /sys.
class Sysfs : public testing::Test {
protected:
    Sysfs() { setenv("SYSFS_PATH", root.c_str(), 1); }
    ~Sysfs() override {
        unsetenv("SYSFS_PATH");
        std::filesystem::remove_all(root);
    }

    void write(const std::string& name, const std::string& text) const {
        create_directories((root / name).parent_path());
        std::ofstream(root / name) << text << '\n';
    }

    std::filesystem::path root = testing::TempDir() + "sysfs-" + std::to_string(getpid());
};

}  // namespace braid::driver
